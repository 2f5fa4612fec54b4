"""Kaplan-Meier conditional on the tenure so far: the curve that any model has to beat."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from churnwatch.models.survival.rows import Rows, read_steps

_MIN_AT_RISK = 30
_MAX_TIMES = 1000


@dataclass(frozen=True)
class TenureCurve:
    """Where too few are left to say, the mean hazard beyond the median churn goes on for ever."""

    times: np.ndarray
    cumulative: np.ndarray
    tail_rate: float

    @classmethod
    def fit(cls, rows: Rows) -> Self:
        """`rows` are in days of tenure, and have at least one churn."""
        times = rows.event_times()
        times = times[::-1][:: len(times) // _MAX_TIMES + 1][::-1]
        events, at_risk = rows.counts(times)
        kept = at_risk >= min(_MIN_AT_RISK, at_risk.max())
        cumulative = np.cumsum(-np.log1p(-events[kept] / (at_risk[kept] + 0.5)))
        middle = np.median(rows.stop[rows.event]) * (1 - 1e-6)
        exposure = np.maximum(rows.stop - np.maximum(rows.start, middle), 0).sum()
        return cls(times[kept], cumulative, float((rows.event & (rows.stop > middle)).sum() / exposure))

    def survival(self, tenure: np.ndarray, days: np.ndarray) -> np.ndarray:
        tenure = np.nan_to_num(tenure).astype(np.float64)[:, None]
        return np.exp(self._hazard_by(tenure) - self._hazard_by(tenure + days))

    def _hazard_by(self, tenure: np.ndarray) -> np.ndarray:
        beyond = np.maximum(tenure - self.times[-1], 0)
        return read_steps(self.times, self.cumulative, tenure, 0.0) + self.tail_rate * beyond
