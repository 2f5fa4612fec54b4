"""Brings features of any unit and tail into the range in which a network learns."""

from dataclasses import dataclass

import numpy as np
from numba import njit

LIMIT = np.float32(6)
SAMPLE = 20_000


@dataclass(frozen=True)
class Scaling:
    """Linear up to a feature's `knee` and logarithmic beyond, then standardised. Missing is the mean."""

    names: list[str]
    knee: np.ndarray
    centre: np.ndarray
    gain: np.ndarray

    @classmethod
    def fit(cls, names: list[str], features: np.ndarray, previous: "Scaling | None" = None) -> "Scaling":
        """Features that `previous` scaled keep their knees, so that its network can be carried over."""
        sample = features[:: len(features) // SAMPLE + 1]
        knee, centre, gain = np.ones((3, len(names)), np.float32) * np.float32([[1], [0], [0]])
        kept = {} if previous is None else {n: at for at, n in enumerate(previous.names) if previous.gain[at]}
        for at, (name, column) in enumerate(zip(names, sample.T, strict=True)):
            values = column[np.isfinite(column)].astype(np.float32)
            if previous is not None and name in kept:
                knee[at] = previous.knee[kept[name]]
            elif values.any():
                knee[at] = max(np.median(np.abs(values[values != 0])) / 2, 1e-12)
            if len(values):
                compressed = _compress_column(values, 1 / knee[at]).astype(np.float64)
                centre[at], spread = compressed.mean(), compressed.std()
                gain[at] = 1 / spread if spread > 1e-4 else 0
        return cls(names, knee, centre, gain)

    def apply(self, features: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty(features.shape, np.float32) if out is None else out
        _scale(np.ascontiguousarray(features, np.float32), 1 / self.knee, self.centre, self.gain, out)
        return out


@njit(cache=True, inline="always")
def _compress(value: np.float32) -> np.float32:
    """sign(x) log2(1 + |x|), straight between powers of two: a float's bits, read as an integer."""
    bits = np.float32(np.float32(1) + abs(value)).view(np.int32)
    return np.copysign(np.float32(np.int32(bits - (127 << 23))) * np.float32(2.0**-23), value)


@njit(cache=True)
def _compress_column(values: np.ndarray, per_knee: np.float32) -> np.ndarray:
    return np.array([_compress(value * per_knee) for value in values])


@njit(cache=True)
def _scale(
    features: np.ndarray, per_knee: np.ndarray, centre: np.ndarray, gain: np.ndarray, out: np.ndarray
) -> None:
    for row in range(features.shape[0]):
        for at in range(features.shape[1]):
            value = features[row, at]
            scaled = (_compress(value * per_knee[at]) - centre[at]) * gain[at]
            scaled = LIMIT if scaled > LIMIT else scaled
            scaled = -LIMIT if scaled < -LIMIT else scaled
            out[row, at] = scaled if value == value else np.float32(0)
