"""The live features as a matrix for the estimators."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from churnwatch.models.base import CATEGORICAL, Batch
from churnwatch.models.examples import Examples
from churnwatch.models.linear import Logistic, signed_log
from churnwatch.models.survival.cox import fit_cox
from churnwatch.models.survival.rows import Rows
from churnwatch.models.survival.tracker import OWN

_MAX_CATEGORIES = 64
_PRIOR_CUSTOMERS = 20  # a category of this many customers is believed by half


@dataclass(frozen=True)
class Inputs:
    """Numbers go on a log scale. A category becomes the log of its churns over those expected of it."""

    names: list[str]
    categories: dict[str, np.ndarray]  # sorted codes, then the value of each

    @classmethod
    def learn(cls, examples: Examples, rows: Rows) -> Self:
        features, customers = examples.batch.features, examples.frame["key"].to_numpy()
        own = sorted(name for name in features if name.startswith(OWN) and not np.isnan(features[name]).all())
        times = rows.event_times()
        events, at_risk = rows.counts(times)
        expected = np.append(0, np.cumsum(events / at_risk))[rows.slots(times)[1]]
        first_seen = np.zeros(len(rows))
        first_seen[np.unique(customers, return_index=True)[1]] = 1
        names = examples.feature_names + own
        return cls(
            names,
            {
                name: _encode(features[name], rows.event, expected, first_seen)
                for name in names
                if name.removeprefix(OWN).startswith(CATEGORICAL)
            },
        )

    def matrix(self, batch: Batch) -> np.ndarray:
        encoded = {}
        for name in self.categories.keys() & batch.features.keys():
            (codes, values), column = self.categories[name], batch.features[name]
            at = np.minimum(np.searchsorted(codes, column), len(codes) - 1)
            encoded[name] = np.where(codes[at] == column, values[at], 0)
        return signed_log(Batch(batch.features | encoded, batch.size).matrix(self.names))


def _encode(column: np.ndarray, observed: np.ndarray, expected: np.ndarray, first_seen: np.ndarray) -> np.ndarray:
    known = ~np.isnan(column)
    codes, level = np.unique(column[known], return_inverse=True)
    churns, due, customers = (np.bincount(level, part[known]) for part in (observed, expected, first_seen))
    values = np.log((churns + 1) / (due + 1)) * customers / (customers + _PRIOR_CUSTOMERS)
    common = np.sort(np.argsort(-customers, kind="stable")[:_MAX_CATEGORIES])
    common = common[customers[common] >= _PRIOR_CUSTOMERS / 2]
    return np.stack([np.append(codes[common], np.inf), np.append(values[common], 0)]).astype(np.float32)


def standardiser(inputs: np.ndarray) -> Logistic:
    """A score whose `contributions` are the inputs standardised and clipped, and 0 where missing."""
    known = np.maximum((~np.isnan(inputs)).sum(axis=0), 1)
    centre = np.nansum(inputs, axis=0, dtype=np.float64) / known
    scale = np.sqrt(np.nansum((inputs - centre) ** 2, axis=0) / known) + 1e-6
    return Logistic(centre, scale, np.ones(len(centre)), np.zeros(len(centre)), 0.0)


def cox_score(inputs: np.ndarray, rows: Rows, penalty: float) -> Logistic:
    """A Cox model as a linear score: its `log_odds` is the log hazard ratio."""
    unit = standardiser(inputs)
    cox = fit_cox(np.ascontiguousarray(unit.contributions(inputs), np.float32), rows, penalty)
    return Logistic(unit.centre, unit.scale, cox.coefficients, unit.missing_weights, 0.0)
