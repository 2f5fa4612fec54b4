"""A random survival forest for counting-process rows."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from churnwatch.models.survival.rows import Rows, check_covariates, read_steps
from churnwatch.models.survival.tree import BINS, grow_tree

_BLOCK_ROWS = 128  # rows sent down one tree together, while that tree is in the cache
_ROWS_FOR_BINS = 20_000


@dataclass(frozen=True)
class Forest:
    """Trees laid end to end. A row moves to `child + 1` if its value is above `threshold`, else to `child`.

    A missing value is above nothing. A leaf is its own child, with an infinite threshold.
    """

    times: np.ndarray
    roots: np.ndarray
    covariate: np.ndarray
    threshold: np.ndarray
    child: np.ndarray
    leaf: np.ndarray
    shares: np.ndarray

    def hazards(self, covariates: np.ndarray) -> np.ndarray:
        """The chance of churn at each of `times`, for one who is still there.

        Churns and risk sets are pooled over the trees before dividing. Averaging the trees' own hazards
        would count a leaf with nobody at risk as safe, and late entry makes such leaves common.
        """
        if covariates.ndim != 2 or covariates.shape[1] <= self.covariate.max():
            raise ValueError(f"the forest reads column {self.covariate.max()}, not in {covariates.shape}")
        values = np.ascontiguousarray(covariates, np.float32)
        return _hazards(
            values, self.roots, self.covariate, self.threshold, self.child, self.leaf, self.shares
        )

    def cumulative_hazard(self, covariates: np.ndarray, times: ArrayLike) -> np.ndarray:
        """Minus the log of the product-limit survival, kept finite."""
        steps = -np.log1p(-np.minimum(self.hazards(covariates), 1 - 1e-6))
        return read_steps(self.times, np.cumsum(steps, axis=1), times, 0.0)

    def risk(self, covariates: np.ndarray) -> np.ndarray:
        """Ensemble mortality: the cumulative hazard summed over the event times."""
        return np.cumsum(self.hazards(covariates), axis=1, dtype=np.float64).sum(axis=1)


def fit_forest(
    covariates: np.ndarray,
    rows: Rows,
    subjects: ArrayLike | None = None,
    *,
    trees: int = 100,
    max_depth: int = 14,
    min_leaf: int = 5,
    candidates: int | None = None,
    times: int | np.ndarray = 128,
    seed: int = 0,
) -> Forest:
    """Each tree draws `subjects` (by default, rows) with replacement, and takes all the rows of each.

    A split tries `candidates` covariates, by default the square root of their number. Churns are rounded
    up to `times`: either the rising times themselves, or the most quantiles of the event times to keep.
    """
    check_covariates(covariates, rows)
    width = covariates.shape[1]
    candidates = max(1, int(width**0.5)) if candidates is None else candidates
    if min(trees, min_leaf, candidates, width) < 1:
        raise ValueError("trees, min_leaf, candidates and the number of columns must each be 1 or more")
    times = times if isinstance(times, np.ndarray) else _quantiles(rows.stop[rows.event], times)
    if not len(times) or times[-1] < rows.stop[rows.event].max() or (np.diff(times) <= 0).any():
        raise ValueError("times must rise, and reach the last churn")
    subject = np.arange(len(rows)) if subjects is None else np.unique(subjects, return_inverse=True)[1]
    if len(subject) != len(rows):
        raise ValueError(f"expected a subject for each of {len(rows)} rows, not {len(subject)}")
    random = np.random.default_rng(seed)
    first, end = rows.slots(times)
    binned, edges = _bin(covariates, random)
    grown, population = [], subject.max() + 1
    for _ in range(trees):
        draws = np.bincount(random.integers(population, size=population), minlength=population)
        weights = draws.astype(np.uint8)[subject]
        grown.append(
            grow_tree(
                binned, first, end, rows.event, weights, len(times), max_depth, min_leaf, candidates, random
            )
        )
    return _assemble(grown, edges, times)


def _quantiles(values: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the values, the largest among them."""
    distinct = np.unique(values)
    if len(distinct) <= most:
        return distinct
    return np.unique(np.sort(values)[np.arange(1, most + 1) * len(values) // most - 1])


def _bin(covariates: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each value's bin, and each bin's upper edge. Missing values have the first bin to themselves."""
    binned = np.empty(covariates.shape[::-1], np.uint8)
    edges = np.full((covariates.shape[1], BINS), np.inf, np.float32)
    edges[:, 0] = -np.inf
    some = random.choice(len(covariates), min(len(covariates), _ROWS_FOR_BINS), replace=False)
    for column in range(len(binned)):
        values = covariates[:, column].astype(np.float32)
        levels = _quantiles(values[some][np.isfinite(values[some])], BINS - 1)
        inner = levels[:-1] / 2 + levels[1:] / 2
        edges[column, 1 : len(inner) + 1] = inner
        _find_bins(values, edges[column], binned[column])
    return binned, edges


@njit(cache=True)
def _find_bins(values: np.ndarray, edges: np.ndarray, bins: np.ndarray) -> None:
    """A binary search without branches, several times as fast as `searchsorted` on unsorted values."""
    for row, value in enumerate(values):
        level = 0
        for half in (128, 64, 32, 16, 8, 4, 2, 1):
            level += half * (value > edges[level + half - 1])
        bins[row] = level


def _assemble(grown: list[tuple[np.ndarray, np.ndarray]], edges: np.ndarray, times: np.ndarray) -> Forest:
    sizes = np.array([(len(nodes), len(leaves)) for nodes, leaves in grown])
    offsets = np.cumsum(sizes, axis=0) - sizes
    node_offset, leaf_offset = np.repeat(offsets, sizes[:, 0], axis=0).T
    covariate, last_bin, link = np.concatenate([nodes for nodes, _ in grown]).T
    is_leaf = covariate < 0
    return Forest(
        times=times,
        roots=offsets[:, 0].astype(np.uint32),
        covariate=np.maximum(covariate, 0).astype(np.uint32),
        threshold=np.where(is_leaf, np.float32(np.inf), edges[covariate, last_bin]),
        child=np.where(is_leaf, np.arange(len(link)), link + node_offset).astype(np.uint32),
        leaf=np.where(is_leaf, link + leaf_offset, 0).astype(np.uint32),
        shares=np.concatenate([leaves.reshape(len(leaves), -1) for _, leaves in grown]),
    )


@njit(cache=True)
def _hazards(
    values: np.ndarray,
    roots: np.ndarray,
    covariate: np.ndarray,
    threshold: np.ndarray,
    child: np.ndarray,
    leaf: np.ndarray,
    shares: np.ndarray,
) -> np.ndarray:
    slots = shares.shape[1] // 2
    hazards = np.empty((len(values), slots), np.float32)
    pooled, nodes = np.empty((_BLOCK_ROWS, 2 * slots), np.float32), np.empty(_BLOCK_ROWS, np.uint32)
    for low in range(0, len(values), _BLOCK_ROWS):
        block = values[low : low + _BLOCK_ROWS]
        pooled[:] = 0
        for root in roots:
            nodes[:] = root
            moved = True
            while moved:  # level by level: the rows' steps are independent, so they overlap in the CPU
                moved = False
                for row in range(len(block)):
                    node = nodes[row]
                    nodes[row] = child[node] + np.uint32(block[row, covariate[node]] > threshold[node])
                    moved |= nodes[row] != node
            for row in range(len(block)):
                source = leaf[nodes[row]]
                for slot in range(2 * slots):
                    pooled[row, slot] += shares[source, slot]
        for row in range(len(block)):
            for slot in range(slots):
                hazards[low + row, slot] = pooled[row, slot] / max(
                    pooled[row, slots + slot], np.float32(1e-12)
                )
    return hazards
