"""Ridge logistic regression on robustly scaled features."""

from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
from numba import njit

from churnwatch.schemas.packing import Saved

_CLIP = 4.0  # standard deviations; no single value can wreck a score
_NEWTON_STEPS = 12


def logit(probability: np.ndarray) -> np.ndarray:
    clipped = np.clip(probability.astype(np.float64), 1e-5, 1 - 1e-5)
    return np.log(clipped / (1 - clipped))


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(log_odds, -30, 30)))


def signed_log(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(values)), values)


@dataclass(frozen=True)
class Logistic:
    centre: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    missing_weights: np.ndarray
    intercept: float

    @classmethod
    def fit(cls, inputs: np.ndarray, label: np.ndarray, penalty: float | np.ndarray) -> Self:
        missing = np.isnan(inputs)
        known = np.maximum((~missing).sum(axis=0), 1)
        centre = np.nansum(inputs, axis=0, dtype=np.float64) / known
        centred = np.where(missing, 0, inputs - centre)
        scale = np.sqrt((centred**2).sum(axis=0) / known) + 1e-6
        gappy = missing.any(axis=0)
        design = np.hstack(
            [np.clip(centred / scale, -_CLIP, _CLIP), missing[:, gappy], np.ones((len(label), 1))]
        )
        penalties = np.broadcast_to(penalty, len(centre))
        solution = _newton(design, label, np.r_[penalties, penalties[gappy], 0.1])
        missing_weights = np.zeros(len(centre))
        missing_weights[gappy] = solution[len(centre) : -1]
        return cls(centre, scale, solution[: len(centre)], missing_weights, float(solution[-1]))

    def log_odds(self, inputs: np.ndarray) -> np.ndarray:
        columns = np.ascontiguousarray(inputs.T, np.float32)
        return _weigh(columns, self.centre, self.scale, self.weights, self.missing_weights) + self.intercept

    def contributions(self, inputs: np.ndarray) -> np.ndarray:
        terms = np.clip((inputs - self.centre) / self.scale, -_CLIP, _CLIP) * self.weights
        return np.where(np.isnan(inputs), self.missing_weights, terms)

    def save(self) -> Saved:
        return asdict(self)


def _newton(design: np.ndarray, label: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    weights = np.zeros(design.shape[1])
    weights[-1] = np.log((label.sum() + 0.5) / (len(label) - label.sum() + 0.5))
    single = design.astype(np.float32)  # the curvature only steers the steps, so it can be rough
    for _ in range(_NEWTON_STEPS):
        probability = sigmoid(design @ weights)
        weighted = single * np.sqrt(probability * (1 - probability), dtype=np.float32)[:, None]
        gradient = design.T @ (label - probability) - penalties * weights
        step = np.linalg.solve(weighted.T @ weighted + np.diag(penalties), gradient)
        largest = np.abs(step).max()
        weights += step / max(1.0, largest)
        if largest < 5e-3:
            break
    return weights


@njit(cache=True)
def _weigh(
    columns: np.ndarray, centre: np.ndarray, scale: np.ndarray, weights: np.ndarray, missing: np.ndarray
) -> np.ndarray:
    """A plain loop, because BLAS rounds a row differently in batches of different sizes."""
    totals = np.zeros(columns.shape[1])
    for at in range(len(columns)):
        middle, factor, weight, absent = centre[at], 1 / scale[at], weights[at], missing[at]
        for row, value in enumerate(columns[at]):
            totals[row] += (
                absent if np.isnan(value) else min(max((value - middle) * factor, -_CLIP), _CLIP) * weight
            )
    return totals
