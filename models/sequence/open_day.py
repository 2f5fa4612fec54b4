"""Add up the events of the day in progress into one daily vector for each customer."""

import numpy as np
import polars as pl

from churnwatch.models.sequence.sequences import NOT_LOGGED, Sequences, compress, offsets_of
from churnwatch.models.sequence.words import STARTS_MESSAGE, ranks_within

MAX_METRICS = 32
MAX_DAILY_WORDS = 512

# A channel is named "kind:subject".
MEAN, REPEATS, COUNT = "mean:", "repeats:", "count:"
RATIO = "ratio:received to sent"
_SENT, _RECEIVED = f"{COUNT}messages", f"{COUNT}received"


class OpenDay:
    """Running totals by customer row. A mean is kept for each metric, with how often it was logged."""

    def __init__(self) -> None:
        self.totals: dict[str, np.ndarray] = {}
        self.touched = np.zeros(0, np.bool_)
        self.word_rows = np.zeros(0, np.int64)
        self.words = np.zeros(0, np.uint32)

    def count(self, subject: str, rows: np.ndarray) -> None:
        self._add(COUNT + subject, rows, np.float32(1))

    def add_metric(self, name: str, rows: np.ndarray, values: np.ndarray) -> None:
        """NaN and infinite values were not logged. Metrics beyond the first `MAX_METRICS` are ignored."""
        if MEAN + name not in self.totals and sum(key.startswith(MEAN) for key in self.totals) >= MAX_METRICS:
            return
        logged = np.isfinite(values)
        # Larger values would be clipped by `compress` anyway, and their sums could overflow.
        self._add(MEAN + name, rows[logged], np.clip(values[logged], -1e30, 1e30).astype(np.float32))
        self._add(REPEATS + name, rows[logged], np.float32(1))

    def add_words(self, tokens: pl.DataFrame, rows: np.ndarray) -> None:
        """Take the output of `tokenise`, and the row of each token's writer."""
        starts = np.diff(tokens["message"].to_numpy().astype(np.int64), prepend=-1) != 0
        words = np.append(self.words, tokens["hash"].to_numpy() | starts * STARTS_MESSAGE)
        rows = np.append(self.word_rows, rows)
        order = np.argsort(rows, kind="stable")
        kept = order[ranks_within(rows[order]) < MAX_DAILY_WORDS]
        self.word_rows, self.words = rows[kept], words[kept]

    def _add(self, channel: str, rows: np.ndarray, amounts: np.ndarray | np.float32) -> None:
        if not len(rows):
            return
        self.touched = grown(self.touched, rows.max() + 1)
        self.touched[rows] = True
        totals = self.totals[channel] = grown(self.totals.get(channel, np.zeros(0, np.float32)), rows.max() + 1)
        np.add.at(totals, rows, amounts)

    def finish(self) -> tuple[np.ndarray, Sequences]:
        """The rows to which something happened, and one step for each. The next day starts empty."""
        rows = np.flatnonzero(self.touched)
        totals = {name: grown(total, len(self.touched))[rows] for name, total in self.totals.items()}
        if _RECEIVED in totals:
            totals[RATIO] = totals.pop(_RECEIVED) / np.maximum(totals.get(_SENT, 0), 1)
        codes = np.empty((len(totals), len(rows)), np.int16)
        for channel, (name, total) in zip(codes, totals.items(), strict=True):
            if name.startswith(MEAN):
                with np.errstate(invalid="ignore"):
                    channel[:] = compress(total / totals[REPEATS + name.removeprefix(MEAN)])
            else:
                # Zero is the usual count, and leaving it out makes it free to store.
                counts = total - 1 if name.startswith(REPEATS) else total
                channel[:] = np.where(counts > 0, compress(counts), NOT_LOGGED)
        word_counts = np.bincount(self.word_rows, minlength=len(self.touched))[rows]
        day = Sequences(
            np.arange(len(rows) + 1),
            np.zeros(len(rows), np.int16),
            tuple(totals),
            codes,
            offsets_of(word_counts),
            self.words,
        )
        self.totals = {name: np.zeros(0, np.float32) for name in self.totals}
        self.touched, self.word_rows, self.words = self.touched[:0], self.word_rows[:0], self.words[:0]
        return rows, day


def grown(array: np.ndarray, size: int, fill: int = 0) -> np.ndarray:
    """`array` with room for at least `size` rows."""
    if len(array) >= size:
        return array
    larger = np.full((max(size, len(array) * 5 // 4), *array.shape[1:]), fill, array.dtype)
    larger[: len(array)] = array
    return larger
