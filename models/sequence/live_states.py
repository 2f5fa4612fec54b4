"""Every customer's LSTM state, kept current at one step a day."""

import numba
import numpy as np

from churnwatch.models.sequence.history import History
from churnwatch.models.sequence.predictor import Predictor, chunks
from churnwatch.models.sequence.sequences import HISTORY_DAYS, NOT_LOGGED, Sequences
from churnwatch.models.table import Table

# Few enough for a step's gates to stay in the processor's cache.
_STEPPED_AT_ONCE = 2048
_RESTARTED_AT_ONCE = 8192
_LONG_AGO = -(10**6)
_HIDDEN, _CELL, _LAST_LOGGED, _LAST_DAY = (
    f"sequence.{name}" for name in ("hidden", "cell", "last_logged", "last_day")
)


class LiveStates:
    """Columns of the customer table. They belong to one predictor: another starts afresh, from the history."""

    def __init__(self, customers: Table) -> None:
        self.customers = customers

    def restart(self, predictor: Predictor, history: History, today: int) -> None:
        for name in (_HIDDEN, _CELL):
            self.customers.add(name, np.float32, shape=(predictor.network.units,))
        self.customers.add(_LAST_LOGGED, np.int16, shape=(len(predictor.days.metrics),))
        self.customers.add(_LAST_DAY, np.int32, _LONG_AGO)
        rows = history.rows()
        for chunk in chunks(len(rows), _RESTARTED_AT_ONCE):
            sequences = history.read(rows[chunk], today)
            self._store(rows[chunk], *predictor.states(sequences))
            self.customers[_LAST_DAY][rows[chunk]] = today - 1 - sequences.silences()

    def step(self, predictor: Predictor, day: int, rows: np.ndarray, steps: Sequences) -> None:
        """Take in the finished `day`: one step for each of `rows`."""
        gaps = self.silences(rows, day)
        for chunk in chunks(len(rows), _STEPPED_AT_ONCE):
            hidden, cell, last_logged = (
                _recall(self.customers[name], rows[chunk], gaps[chunk], fresh)
                for name, fresh in ((_HIDDEN, 0), (_CELL, 0), (_LAST_LOGGED, NOT_LOGGED))
            )
            inputs = predictor.days.resume(steps.part(chunk), gaps[chunk], last_logged)
            predictor.network.step(inputs, hidden, cell)
            self._store(rows[chunk], hidden, cell, last_logged)
        self.customers[_LAST_DAY][rows] = day

    def silences(self, rows: np.ndarray, today: int) -> np.ndarray:
        return np.minimum(today - 1 - self.customers[_LAST_DAY].take(rows), HISTORY_DAYS)

    def hidden(self, rows: np.ndarray, today: int) -> np.ndarray:
        """Unit by customer."""
        return _recall(self.customers[_HIDDEN], rows, self.silences(rows, today), 0)

    def _store(self, rows: np.ndarray, *states: np.ndarray) -> None:
        for name, state in zip((_HIDDEN, _CELL, _LAST_LOGGED), states, strict=True):
            _scatter(self.customers[name], rows, state)


@numba.njit(cache=True)
def _recall(states: np.ndarray, rows: np.ndarray, silences: np.ndarray, fresh: int) -> np.ndarray:
    """Unit by customer. Whoever has been silent for the whole history starts again from `fresh`."""
    recalled = np.empty((states.shape[1], len(rows)), states.dtype)
    # In blocks, so that the reads and the transposed writes both stay in the cache.
    for start in range(0, len(rows), 64):
        for unit in range(states.shape[1]):
            for customer in range(start, min(start + 64, len(rows))):
                remembered = silences[customer] < HISTORY_DAYS
                recalled[unit, customer] = states[rows[customer], unit] if remembered else fresh
    return recalled


@numba.njit(cache=True)
def _scatter(states: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    for customer, row in enumerate(rows):
        for unit in range(states.shape[1]):
            states[row, unit] = values[unit, customer]
