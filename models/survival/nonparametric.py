"""Curves without covariates: Kaplan-Meier, Nelson-Aalen, Simon-Makuch and the smoothed hazard."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from churnwatch.models.survival.rows import Rows, read_steps


@dataclass(frozen=True)
class Curve:
    """A step function with a pointwise confidence interval. It equals `origin` before the first time."""

    times: np.ndarray
    values: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    origin: float

    def at(self, times: ArrayLike) -> np.ndarray:
        return read_steps(self.times, self.values, times, self.origin)


def normal_margin(confidence: float) -> float:
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, not {confidence}")
    return NormalDist().inv_cdf((1 + confidence) / 2)


def kaplan_meier(rows: Rows, confidence: float = 0.95) -> Curve:
    """The product-limit estimate of survival, with Greenwood's variance on the log(-log) scale."""
    times = rows.event_times()
    events, at_risk = rows.counts(times)
    survival = np.cumprod(1 - events / at_risk)
    with np.errstate(divide="ignore", invalid="ignore"):
        error = np.sqrt(np.cumsum(events / at_risk / (at_risk - events))) / -np.log(survival)
    power = np.exp(normal_margin(confidence) * np.where(survival > 0, error, 0))
    return Curve(times, survival, survival**power, survival ** (1 / power), 1.0)


def nelson_aalen(rows: Rows, confidence: float = 0.95) -> Curve:
    """The cumulative hazard, with the binomial variance (days tie heavily) on the log scale."""
    times = rows.event_times()
    events, at_risk = rows.counts(times)
    step = events / at_risk
    hazard = np.cumsum(step)
    factor = np.exp(normal_margin(confidence) * np.sqrt(np.cumsum(step * (1 - step) / at_risk)) / hazard)
    return Curve(times, hazard, hazard / factor, hazard * factor, 0.0)


def split_by(rows: Rows, groups: ArrayLike) -> dict[Any, Rows]:
    """The rows of each cohort or segment."""
    labels, group = np.unique(groups, return_inverse=True)
    if len(group) != len(rows):
        raise ValueError(f"expected a group for each of {len(rows)} rows, not {len(group)}")
    return {label: rows[group == index] for index, label in enumerate(labels.tolist())}


def simon_makuch(rows: Rows, states: ArrayLike, confidence: float = 0.95) -> dict[Any, Curve]:
    """Survival by a state that may change within a spell: a row is at risk in its own state only.

    With a state that never changes, such as a cohort, these are the groups' Kaplan-Meier curves.
    """
    return {state: kaplan_meier(part, confidence) for state, part in split_by(rows, states).items()}


def smoothed_hazard(rows: Rows, bins: int = 120, knots: int = 30, confidence: float = 0.95) -> Curve:
    """Churns per unit of time at risk, as a penalised B-spline on the log scale.

    Counts in equal bins are taken as Poisson. BIC picks the smoothness, and the interval widens with the
    overdispersion that renewal dates cause.
    """
    from scipy.interpolate import BSpline

    if not rows.event.any() or rows.stop.max() <= 0:
        raise ValueError("a hazard needs at least one churn and some time at risk")
    edges = np.linspace(0, rows.stop.max(), bins + 1)
    events = np.histogram(rows.stop[rows.event], edges)[0]
    exposure = np.diff(_time_lived(rows.stop, edges) - _time_lived(np.maximum(rows.start, 0), edges))
    middles = (edges[1:] + edges[:-1]) / 2
    basis = BSpline.design_matrix(middles, np.arange(-3, knots + 4) * edges[-1] / knots, 3).toarray()
    seen = exposure > 1e-9 * exposure.max()
    fits = [
        _fit_spline(basis[seen], events[seen], exposure[seen], weight) for weight in np.logspace(-1, 5, 13)
    ]
    _, coefficients, covariance = min(fits, key=lambda fit: fit[0])
    hazard = np.exp(basis @ coefficients)
    factor = np.exp(normal_margin(confidence) * np.sqrt(((basis @ covariance) * basis).sum(axis=1)))
    return Curve(edges[:-1], hazard, hazard / factor, hazard * factor, 0.0)


def _time_lived(ends: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The sum of min(end, edge) over `ends`, for each edge."""
    ends = np.sort(ends)
    ended = np.searchsorted(ends, edges)
    return np.append(0, np.cumsum(ends))[ended] + edges * (len(ends) - ended)


def _fit_spline(
    basis: np.ndarray, events: np.ndarray, exposure: np.ndarray, smoothness: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """(BIC, coefficients, their covariance), by Newton's method."""
    differences = np.diff(np.eye(basis.shape[1]), axis=0)
    penalty = smoothness * differences.T @ differences
    coefficients = np.full(basis.shape[1], np.log(max(events.sum(), 1) / exposure.sum()))
    for _ in range(50):
        expected = exposure * np.exp(basis @ coefficients)
        information = basis.T * expected @ basis
        covariance = np.linalg.inv(information + penalty)
        step = covariance @ (basis.T @ (events - expected) - penalty @ coefficients)
        coefficients += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-6:
            break
    freedom = np.trace(covariance @ information)
    deviance = 2 * (events @ np.log(np.maximum(events, 1) / expected) - (events - expected).sum())
    dispersion = deviance / max(len(events) - freedom, 1)
    return deviance + np.log(len(events)) * freedom, coefficients, covariance * max(dispersion, 1)
