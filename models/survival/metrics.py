"""How good survival predictions are, allowing for censoring.

A higher risk means an earlier churn. A figure that the data cannot define is NaN. Weighted metrics estimate
the censoring from `reference` (the training rows, say), or by default from the rows being scored.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from churnwatch.models.survival.nonparametric import kaplan_meier
from churnwatch.models.survival.rows import Rows, read_steps

_TIED = 1e-8  # risks this close count as equal


def harrell_c(rows: Rows, risk: np.ndarray) -> float:
    """The share of pairs, a churner and a row then at risk that outlasts it, which `risk` puts in order."""
    return _concordance(rows, risk, np.ones(len(rows)))


def uno_c(rows: Rows, risk: np.ndarray, until: float = np.inf, reference: Rows | None = None) -> float:
    """Harrell's C for churns before `until`, each weighted by the inverse squared chance of being seen."""
    return _concordance(rows, risk, _weights(reference or rows, rows.stop) ** 2 * (rows.stop < until))


def dynamic_auc(rows: Rows, risk: np.ndarray, times: ArrayLike, reference: Rows | None = None) -> np.ndarray:
    """At each time, the AUC of those churned by then against those still there.

    `risk` has one column, or one for each time.
    """
    times = np.asarray(times, np.float64)
    risks = np.broadcast_to(risk.reshape(len(rows), -1), (len(rows), len(times)))
    weights = _weights(reference or rows, rows.stop)
    auc = np.full(len(times), np.nan)
    for index, time in enumerate(times):
        cases, controls = rows.event & (rows.stop <= time), np.sort(risks[rows.stop > time, index])
        if weights[cases].any() and len(controls):
            below, not_above = _ranks(controls, risks[cases, index])
            auc[index] = np.average((below + not_above) / 2, weights=weights[cases]) / len(controls)
    return auc


def brier(rows: Rows, survival: np.ndarray, times: ArrayLike, reference: Rows | None = None) -> np.ndarray:
    """At each time, the squared error of its column of `survival`, weighted for censoring (Graf et al.)."""
    times = np.asarray(times, np.float64)
    if survival.shape != (len(rows), len(times)):
        raise ValueError(f"expected survival of shape {(len(rows), len(times))}, not {survival.shape}")
    gone = rows.stop[:, None] <= times
    churners = (rows.event * _weights(reference or rows, rows.stop)) @ (gone * survival**2)
    stayers = _weights(reference or rows, times) * (~gone * (1 - survival) ** 2).sum(axis=0)
    return (churners + stayers) / len(rows)


def integrated_brier(
    rows: Rows, survival: np.ndarray, times: ArrayLike, reference: Rows | None = None
) -> float:
    """The Brier score averaged from the first time to the last, by the trapezoid rule."""
    times = np.asarray(times, np.float64)
    if len(times) < 2 or (np.diff(times) <= 0).any():
        raise ValueError(f"integration needs two or more rising times, not {times.tolist()}")
    return float(np.trapezoid(brier(rows, survival, times, reference), times) / np.ptp(times))


def calibration(rows: Rows, survival: np.ndarray, time: float, groups: int = 10) -> np.ndarray:
    """By quantile group of `survival`: its size, mean prediction and Kaplan-Meier survival at `time`."""
    group = np.searchsorted(np.quantile(survival, np.arange(1, groups) / groups), survival)
    members = (group == index for index in np.unique(group))
    return np.array([(m.sum(), survival[m].mean(), kaplan_meier(rows[m]).at(time)) for m in members])


def permutation_importance(
    risk: Callable[[np.ndarray], np.ndarray],
    covariates: np.ndarray,
    rows: Rows,
    groups: Mapping[str, Sequence[int]],
    repeats: int = 10,
    seed: int = 0,
) -> dict[str, float]:
    """The mean fall in Harrell's C when a named group of columns is shuffled among the rows."""
    random, shuffled = np.random.default_rng(seed), covariates.copy()
    intact, importance = harrell_c(rows, risk(covariates)), {}
    for name, columns in groups.items():
        scores = []
        for _ in range(repeats):
            shuffled[:, columns] = random.permutation(covariates[:, columns])
            scores.append(harrell_c(rows, risk(shuffled)))
        shuffled[:, columns] = covariates[:, columns]
        importance[name] = intact - float(np.mean(scores))
    return importance


def _weights(rows: Rows, at: np.ndarray) -> np.ndarray:
    """One over the chance of being uncensored after `at`; 0 where nobody is. Churn comes first in a tie."""
    times, slot = np.unique(rows.stop, return_inverse=True)
    censored = np.bincount(slot, ~rows.event)
    remaining = len(rows) - np.cumsum(np.bincount(slot)) + censored
    uncensored = read_steps(times, np.cumprod(1 - censored / np.maximum(remaining, 1)), at, 1.0)
    return np.divide(1, uncensored, out=np.zeros_like(uncensored), where=uncensored > 0)


def _ranks(ordered: np.ndarray, risk: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.searchsorted(ordered, risk - _TIED), np.searchsorted(ordered, risk + _TIED, "right")


def _concordance(rows: Rows, risk: np.ndarray, weights: np.ndarray) -> float:
    risk = np.asarray(risk, np.float64)
    if risk.shape != (len(rows),) or not np.isfinite(risk).all():
        raise ValueError(f"expected a finite risk for each of {len(rows)} rows")
    levels, level = np.unique(risk, return_inverse=True)
    first, end = rows.slots(rows.event_times())
    end = end - rows.event  # those who churn together are not compared with each other
    rivals, churners = np.flatnonzero(first < end), np.flatnonzero(rows.event)
    # One sweep over time: at each slot, rivals enter and leave, and then the churners are ranked.
    slot = np.concatenate([first[rivals], end[rivals], end[churners]])
    order = np.argsort(slot, kind="stable")
    row = np.concatenate([rivals, rivals, churners])[order]
    change = np.repeat([1, -1, 0], [len(rivals), len(rivals), len(churners)])[order]
    ordered, pairs = _sweep(row, change, level, *_ranks(levels, risk), weights, len(levels))
    return ordered / pairs if pairs else np.nan


@njit(cache=True)
def _sweep(
    rows: np.ndarray,
    changes: np.ndarray,
    level: np.ndarray,
    below: np.ndarray,
    not_above: np.ndarray,
    weights: np.ndarray,
    levels: int,
) -> tuple[float, float]:
    """Weighted (pairs in order, pairs), with the risk set's levels of risk in a Fenwick tree."""
    tree = np.zeros(levels + 1, np.int64)
    ordered = pairs = 0.0
    at_risk = 0
    for index, row in enumerate(rows):
        if changes[index]:
            at_risk += changes[index]
            node = level[row] + 1
            while node <= levels:
                tree[node] += changes[index]
                node += node & -node
            continue
        pairs += weights[row] * at_risk
        for node in (below[row], not_above[row]):
            while node:
                ordered += weights[row] * tree[node] / 2
                node -= node & -node
    return ordered, pairs
