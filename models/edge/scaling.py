"""Brings features of any unit and tail into the range in which a network learns."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit

_LIMIT = np.float32(6)  # standard deviations
_SAMPLE = 10_000


@dataclass(frozen=True)
class Scaling:
    """Linear up to a feature's `knee` and logarithmic beyond, then standardised. Missing is the mean."""

    names: list[str]
    knee: np.ndarray
    centre: np.ndarray
    gain: np.ndarray

    @classmethod
    def fit(cls, names: list[str], features: np.ndarray, previous: Self | None = None) -> Self:
        """Features that `previous` scaled keep their knees, so that its network can be carried over."""
        knee, (centre, gain) = np.ones(len(names), np.float32), np.zeros((2, len(names)), np.float32)
        kept = (
            {name: previous.knee[at] for at, name in enumerate(previous.names) if previous.gain[at]}
            if previous
            else {}
        )
        for at, column in enumerate(features[:: len(features) // _SAMPLE + 1].T):
            values = column[np.isfinite(column)].astype(np.float32)
            if values.any():
                knee[at] = kept.get(names[at]) or max(np.median(np.abs(values[values != 0])) / 2, 1e-12)
                compressed = _compress_column(values, 1 / knee[at]).astype(np.float64)
                centre[at], spread = compressed.mean(), compressed.std()
                gain[at] = 1 / spread if spread > 1e-4 else 0
        return cls(names, knee, centre, gain)

    def apply(self, features: np.ndarray) -> np.ndarray:
        columns = np.ascontiguousarray(features.T, np.float32)
        scaled = np.empty_like(columns)
        scale_columns(columns, 0, self.knee, self.centre, self.gain, scaled)
        return scaled.T


@njit(cache=True, inline="always")
def _compress(value: np.float32) -> np.float32:
    """sign(x) log2(1 + |x|), straight between powers of two: a float's bits, read as an integer."""
    bits = np.float32(np.float32(1) + abs(value)).view(np.int32)
    return np.copysign(np.float32(np.int32(bits - (127 << 23))) * np.float32(2.0**-23), value)


@njit(cache=True)
def _compress_column(values: np.ndarray, per_knee: np.float32) -> np.ndarray:
    return np.array([_compress(value * per_knee) for value in values])


@njit(cache=True)
def scale_columns(
    columns: np.ndarray, start: int, knee: np.ndarray, centre: np.ndarray, gain: np.ndarray, out: np.ndarray
) -> None:
    """Scales as many examples from `start` on as fit in `out`. Both arrays have a row for each feature."""
    for at in range(len(columns)):
        values, into = columns[at, start : start + out.shape[1]], out[at]
        per_knee, middle, factor = np.float32(1) / knee[at], centre[at], gain[at]
        for row in range(len(values)):
            value = values[row]
            scaled = (_compress(value * per_knee) - middle) * factor
            scaled = _LIMIT if scaled > _LIMIT else scaled
            scaled = -_LIMIT if scaled < -_LIMIT else scaled
            into[row] = scaled if value == value else np.float32(0)
