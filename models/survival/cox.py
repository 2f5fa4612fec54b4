"""Cox regression on counting-process rows, with Efron's ties, a ridge penalty and strata.

Risk sets are never listed. Sums over them are running sums over the event times, and the information
matrix is one weighted product X'WX, so a Newton step costs the same however many event times there are.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from churnwatch.models.survival.nonparametric import normal_margin
from churnwatch.models.survival.rows import Rows, check_covariates, read_steps

_CHUNK_ROWS = 4096  # only this many rows are ever held as float64
_MAX_STEPS = 60


@dataclass(frozen=True)
class Cox:
    coefficients: np.ndarray
    covariance: np.ndarray
    means: np.ndarray
    log_likelihood: float
    baselines: dict[Any, tuple[np.ndarray, np.ndarray]]
    """For each stratum (None without strata): event times, and Breslow's cumulative hazard at the means."""

    def risk(self, covariates: np.ndarray) -> np.ndarray:
        """The log hazard ratio to a customer at the means."""
        return covariates @ self.coefficients - self.means @ self.coefficients

    def cumulative_hazard(self, covariates: np.ndarray, times: ArrayLike, stratum: Any = None) -> np.ndarray:
        if stratum not in self.baselines:
            raise ValueError(f"unknown stratum {stratum!r}: the model was fitted on {list(self.baselines)}")
        return np.outer(np.exp(self.risk(covariates)), read_steps(*self.baselines[stratum], times, 0.0))

    def hazard_ratios(self, confidence: float = 0.95) -> np.ndarray:
        """For each covariate: the ratio for one unit more, and the ends of its Wald interval."""
        margin = normal_margin(confidence) * np.sqrt(np.diag(self.covariance))
        with np.errstate(over="ignore"):
            return np.exp(self.coefficients[:, None] + np.outer(margin, [0, -1, 1]))

    def wald_importance(self, groups: Mapping[str, Sequence[int]]) -> dict[str, float]:
        """Wald's chi-squared less its degrees of freedom, for each named group of columns."""
        importance = {}
        for name, columns in groups.items():
            values, covariance = self.coefficients[list(columns)], self.covariance[np.ix_(columns, columns)]
            importance[name] = float(
                values @ np.linalg.pinv(covariance) @ values - np.linalg.matrix_rank(covariance)
            )
        return importance


def fit_cox(covariates: np.ndarray, rows: Rows, penalty: float = 0.0, strata: ArrayLike | None = None) -> Cox:
    """Maximise the partial log-likelihood less `penalty` / 2 times the squared standardised coefficients.

    A constant column gets the coefficient 0.
    """
    check_covariates(covariates, rows)
    if penalty < 0:
        raise ValueError(f"penalty must be 0 or more, not {penalty}")
    means, deviations = _moments(covariates)
    parts = {label: _Stratum(rows, members) for label, members in _members(rows, strata).items()}
    scale = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
    ridge = np.where(deviations > 0, penalty, 1.0)

    def objective(standardised: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        terms = [part.derivatives(covariates, means, standardised * scale) for part in parts.values()]
        value, gradient, information = (np.sum(term, axis=0) for term in zip(*terms, strict=True))
        return (
            value - ridge @ standardised**2 / 2,
            gradient * scale - ridge * standardised,
            information * np.outer(scale, scale) + np.diag(ridge),
        )

    best = np.zeros(len(means))
    value, gradient, information = objective(best)
    _check_identified(information)
    step = np.linalg.solve(information, gradient)
    for _ in range(_MAX_STEPS):
        if np.abs(step).max(initial=0) < 1e-7:
            baselines = {label: (part.times, part.baseline) for label, part in parts.items()}
            covariance = np.linalg.inv(information) * np.outer(scale, scale)
            return Cox(best * scale, covariance, means, float(value + ridge @ best**2 / 2), baselines)
        trial = objective(best + step)
        if trial[0] >= value - 1e-10 * abs(value):
            best = best + step
            value, gradient, information = trial
            step = np.linalg.lstsq(information, gradient)[0]
        else:
            step = step / 2
        if penalty == 0 and np.abs(best).max() > 15:
            break
    raise ValueError(
        f"the coefficient of column {np.abs(best).argmax()} grows without bound, as it does when a column "
        "separates churners from the rest: drop the column or raise the penalty"
    )


def _members(rows: Rows, strata: ArrayLike | None) -> dict[Any, np.ndarray]:
    if strata is None:
        return {None: np.arange(len(rows))}
    labels, stratum = np.unique(strata, return_inverse=True)
    if len(stratum) != len(rows):
        raise ValueError(f"expected a stratum for each of {len(rows)} rows, not {len(stratum)}")
    return {label: np.flatnonzero(stratum == index) for index, label in enumerate(labels.tolist())}


def _chunks(length: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK_ROWS) for start in range(0, length, _CHUNK_ROWS))


def _moments(covariates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means = covariates.mean(axis=0, dtype=np.float64)
    if not np.isfinite(means).all():
        raise ValueError(f"column {np.flatnonzero(~np.isfinite(means))[0]} has missing or infinite values")
    squares = sum(((covariates[chunk] - means) ** 2).sum(axis=0) for chunk in _chunks(len(covariates)))
    deviations = np.sqrt(squares / max(len(covariates) - 1, 1))
    return means, np.where(deviations > 1e-12 * np.abs(means), deviations, 0)


def _check_identified(information: np.ndarray) -> None:
    values, vectors = np.linalg.eigh(information)
    if len(values) and values[0] < 1e-12 * max(values[-1], 1):
        columns = np.flatnonzero(np.abs(vectors[:, 0]) > 1e-3).tolist()
        raise ValueError(f"columns {columns} are collinear among those at risk: drop one or set a penalty")


class _Stratum:
    def __init__(self, rows: Rows, members: np.ndarray) -> None:
        own = rows[members]
        self.times = own.event_times()
        first, end = own.slots(self.times)
        informative = first < end
        self.members, self.event = members[informative], own.event[informative]
        self.first, self.end = first[informative], end[informative]
        self.ties = own.counts(self.times)[0]
        # Efron: the j-th of d tied events sees the risk set less j/d of each of them.
        self.slot = np.repeat(np.arange(len(self.times)), self.ties)
        self.share = (np.arange(len(self.slot)) - np.searchsorted(self.slot, self.slot)) / self.ties[
            self.slot
        ]
        self.baseline = np.zeros(len(self.times))

    def derivatives(
        self, covariates: np.ndarray, means: np.ndarray, coefficients: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The partial log-likelihood, its gradient and the information. Leaves the baseline to match."""
        weights, at_risk, tied, churned = _sums(
            covariates, means, coefficients, self.members, self.first, self.end, self.event, len(self.times)
        )
        with np.errstate(all="ignore"):  # a step too far gives NaN, and the caller halves it
            inverse = 1 / (at_risk[self.slot, -1] - self.share * tied[self.slot, -1])
            self.baseline = np.cumsum(self.ties / at_risk[:, -1])
            value = churned @ coefficients + np.log(inverse).sum()
            if not np.isfinite(value):
                return np.nan, np.zeros(len(means)), np.eye(len(means))
            at_risk, tied = at_risk[:, :-1], tied[:, :-1]
            hazard, relief = self._by_time(inverse), self._by_time(self.share * inverse)
            cumulative = np.append(0, np.cumsum(hazard))
            exposure = cumulative[self.end] - cumulative[self.first] - self.event * relief[self.end - 1]
            plain, mixed, shared = (self._by_time(self.share**power * inverse**2) for power in range(3))
            cross = at_risk.T * mixed @ tied
            information = cross + cross.T - at_risk.T * plain @ at_risk - tied.T * shared @ tied
            roots = np.sqrt(np.maximum(weights * exposure, 0))
            for chunk in _chunks(len(roots)):
                weighted = _centre_and_weigh(covariates, means, self.members[chunk], roots[chunk])
                information += weighted.T @ weighted
        return value, churned - hazard @ at_risk + relief @ tied, information

    def _by_time(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.slot, values, len(self.times))


@njit(cache=True, fastmath={"reassoc", "contract"})
def _sums(
    covariates: np.ndarray,
    means: np.ndarray,
    coefficients: np.ndarray,
    members: np.ndarray,
    first: np.ndarray,
    end: np.ndarray,
    event: np.ndarray,
    slots: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each row's weight w; by time, the sums of w(x, 1) at risk and churning; the sum of churners' x."""
    width = len(means)
    weights, churned, x = np.empty(len(members)), np.zeros(width), np.ones(width + 1)
    at_risk, tied = np.zeros((slots + 1, width + 1)), np.zeros((slots + 1, width + 1))
    for index, row in enumerate(members):
        risk = 0.0
        for column in range(width):
            x[column] = covariates[row, column] - means[column]
            risk += x[column] * coefficients[column]
        weights[index] = weight = np.exp(risk)
        leaving, entering = at_risk[end[index]], at_risk[first[index]]
        for column in range(width + 1):
            leaving[column] += weight * x[column]
        for column in range(width + 1):
            entering[column] -= weight * x[column]
        if event[index]:
            for column in range(width + 1):
                tied[end[index], column] += weight * x[column]
            for column in range(width):
                churned[column] += x[column]
    # Summing from the last time backwards subtracts nothing unless rows enter late.
    for slot in range(slots - 1, 0, -1):
        at_risk[slot] += at_risk[slot + 1]
    return weights, at_risk[1:], tied[1:], churned


@njit(cache=True)
def _centre_and_weigh(
    covariates: np.ndarray, means: np.ndarray, members: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    weighted = np.empty((len(members), len(means)))
    for index, row in enumerate(members):
        for column in range(len(means)):
            weighted[index, column] = (covariates[row, column] - means[column]) * weights[index]
    return weighted
