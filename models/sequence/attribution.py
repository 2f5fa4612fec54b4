"""Integrated gradients (Sundararajan, Taly and Yan, "Axiomatic Attribution for Deep Networks")."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from churnwatch.models.sequence.recurrence import Recurrence
from churnwatch.models.sequence.sequences import HISTORY_DAYS, Sequences


@dataclass(frozen=True)
class Attributions:
    """Each input's part in the log-odds. A customer's add up to their log-odds less their baseline's."""

    sequences: Sequences
    daily_names: list[str]
    daily: np.ndarray  # input by step
    fixed_names: list[str]  # the levels of a category share its name
    fixed: np.ndarray  # input by customer

    def by_variable(self) -> dict[str, np.ndarray]:
        """For each variable, each customer's total over their days."""
        daily, totals = self.sequences.totals(self.daily), dict[str, np.ndarray]()
        for name, total in zip(self.daily_names + self.fixed_names, [*daily, *self.fixed], strict=True):
            totals[name] = totals.get(name, 0) + total
        return totals

    def by_day(self) -> np.ndarray:
        """Customer by day, starting with yesterday: the total over the daily variables."""
        totals = np.zeros((len(self.sequences), HISTORY_DAYS))
        totals[self.sequences.owners, self.sequences.ages] = self.daily.sum(axis=0)
        return totals


def integrated_gradients(
    network: Recurrence, daily: np.ndarray, lengths: np.ndarray, fixed: np.ndarray, points: int
) -> tuple[np.ndarray, np.ndarray]:
    """The part of the log-odds due to each daily and each fixed input, along the path from all zeros."""
    shares, weights = _quadrature(points)
    daily_path, fixed_path = (np.hstack([share * inputs for share in shares]) for inputs in (daily, fixed))
    by_daily, by_fixed = (
        sum(weight * part for weight, part in zip(weights, np.hsplit(gradients, points), strict=True))
        for gradients in network.gradients(daily_path, np.tile(lengths, points), fixed_path)
    )
    return daily * by_daily, fixed * by_fixed


@cache
def _quadrature(points: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(points)
    return ((nodes + 1) / 2).astype(np.float32), (weights / 2).astype(np.float32)
