"""Every customer's LSTM state, kept current at one step a day."""

import numba
import numpy as np
import polars as pl

from churnwatch.models.sequence.history import History
from churnwatch.models.sequence.open_day import grown
from churnwatch.models.sequence.predictor import Predictor, chunks
from churnwatch.models.sequence.sequences import HISTORY_DAYS, NOT_LOGGED, Sequences

# Few enough for a step's gates to stay in the processor's cache.
_STEPPED_AT_ONCE = 1024
_RESTARTED_AT_ONCE = 8192
_LONG_AGO = -(10**6)


class LiveStates:
    """States belong to one predictor. Another starts afresh, from the history."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.hidden, self.cell = np.zeros((2, 0, predictor.network.units), np.float32)
        self.last_logged = np.zeros((0, len(predictor.days.metrics)), np.int16)
        self.last_day = np.zeros(0, np.int32)

    def restart(self, history: History, today: int) -> None:
        rows = history.rows()
        self._make_room(rows)
        for chunk in chunks(len(rows), _RESTARTED_AT_ONCE):
            sequences = history.read(rows[chunk], today)
            self._store(rows[chunk], *self.predictor.states(sequences))
            self.last_day[rows[chunk]] = today - 1 - sequences.silences()

    def step(self, day: int, rows: np.ndarray, steps: Sequences) -> None:
        """Take in the finished `day`: one step for each of `rows`."""
        self._make_room(rows)
        gaps = self._silences(rows, day)
        last_logged = _recall(self.last_logged, rows, gaps, NOT_LOGGED)
        inputs = self.predictor.days.resume(steps, gaps, last_logged)
        for chunk in chunks(len(rows), _STEPPED_AT_ONCE):
            hidden, cell = (_recall(state, rows[chunk], gaps[chunk], 0) for state in (self.hidden, self.cell))
            self.predictor.network.step(inputs[:, chunk], hidden, cell)
            self._store(rows[chunk], hidden, cell, last_logged[:, chunk])
        self.last_day[rows] = day

    def predict(self, rows: np.ndarray, attributes: pl.DataFrame, today: int) -> np.ndarray:
        self._make_room(rows)
        silences = self._silences(rows, today)
        fixed = self.predictor.attributes.encode(attributes, silences)
        probabilities = np.empty(len(rows), np.float32)
        for chunk in chunks(len(rows), _STEPPED_AT_ONCE):
            hidden = _recall(self.hidden, rows[chunk], silences[chunk], 0)
            probabilities[chunk] = self.predictor.network.probabilities(hidden, fixed[:, chunk])
        return probabilities

    def erase(self, rows: np.ndarray) -> None:
        self._make_room(rows)
        self.hidden[rows] = self.cell[rows] = self.last_logged[rows] = 0
        self.last_day[rows] = _LONG_AGO

    def _silences(self, rows: np.ndarray, today: int) -> np.ndarray:
        return today - 1 - self.last_day[rows]

    def _store(self, rows: np.ndarray, hidden: np.ndarray, cell: np.ndarray, last_logged: np.ndarray) -> None:
        _scatter(self.hidden, rows, hidden)
        _scatter(self.cell, rows, cell)
        _scatter(self.last_logged, rows, last_logged)

    def _make_room(self, rows: np.ndarray) -> None:
        size = rows.max(initial=-1) + 1
        self.hidden, self.cell = grown(self.hidden, size), grown(self.cell, size)
        self.last_logged = grown(self.last_logged, size)
        self.last_day = grown(self.last_day, size, _LONG_AGO)


@numba.njit(cache=True)
def _recall(states: np.ndarray, rows: np.ndarray, silences: np.ndarray, fresh: int) -> np.ndarray:
    """Unit by customer. Whoever has been silent for the whole history starts again from `fresh`."""
    recalled = np.full((len(rows), states.shape[1]), fresh, states.dtype)
    for customer, row in enumerate(rows):
        if silences[customer] < HISTORY_DAYS:
            for unit in range(states.shape[1]):
                recalled[customer, unit] = states[row, unit]
    return np.ascontiguousarray(recalled.T)


@numba.njit(cache=True)
def _scatter(states: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    for customer, row in enumerate(rows):
        for unit in range(states.shape[1]):
            states[row, unit] = values[unit, customer]
