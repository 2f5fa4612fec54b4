"""Growing one survival tree on binned covariates, by the log-rank test.

With a node's Nelson-Aalen hazard H, a row is expected to churn H(stop) - H(start) times. The log-rank
numerator of a split is then observed less expected churns on one side, and with the Poisson form of its
variance the statistic is (O - E)^2 (1/E_left + 1/E_right). Both are sums over rows, so one histogram a
covariate scores every split, and late entry costs nothing extra.
"""

import numpy as np
from numba import njit

BINS = 256


@njit(cache=True)
def grow_tree(
    binned: np.ndarray,
    first: np.ndarray,
    end: np.ndarray,
    event: np.ndarray,
    draws: np.ndarray,
    slots: int,
    max_depth: int,
    min_leaf: int,
    candidates: int,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Grow on rows weighted by `draws`, where `binned` holds one covariate to a line.

    Returns nodes as (covariate, last bin on the left, left child), the right child being the next node, or
    as (-1, 0, leaf); and for each leaf, the shares of its rows that churn and that are at risk, by slot.
    """
    sample = np.flatnonzero(draws).astype(np.uint32)
    most_leaves = max(1, min(len(sample) // min_leaf, 2 ** min(max_depth, 30)))
    nodes = np.zeros((2 * most_leaves, 3), np.int32)
    leaves = np.empty((most_leaves, 2, slots), np.float32)
    order, observed, expected = np.arange(len(binned)), np.empty(len(sample)), np.empty(len(sample))
    node_count, leaf_count = 1, 0
    pending = [(0, 0, len(sample), 0)]
    while pending:
        node, low, high, depth = pending.pop()
        members = sample[low:high]
        events, at_risk = _count(members, first, end, event, draws, slots)
        covariate, last_bin = -1, 0
        if depth < max_depth and len(members) >= 2 * min_leaf and events.sum() > 0:
            hazard = np.zeros(slots + 1)
            hazard[1:] = np.cumsum(events / np.maximum(at_risk, 1))
            for index, row in enumerate(members):
                observed[index] = draws[row] * event[row]
                expected[index] = draws[row] * (hazard[end[row]] - hazard[first[row]])
            covariate, last_bin = _best_split(
                binned, members, observed[: len(members)], expected, order, min_leaf, candidates, random
            )
        if covariate < 0:
            nodes[node] = (-1, 0, leaf_count)
            leaves[leaf_count, 0], leaves[leaf_count, 1] = events / len(members), at_risk / len(members)
            leaf_count += 1
            continue
        middle = low + _partition(members, binned[covariate], last_bin)
        nodes[node] = (covariate, last_bin, node_count)
        pending.append((node_count + 1, middle, high, depth + 1))
        pending.append((node_count, low, middle, depth + 1))
        node_count += 2
    return nodes[:node_count].copy(), leaves[:leaf_count].copy()


@njit(cache=True)
def _count(
    members: np.ndarray, first: np.ndarray, end: np.ndarray, event: np.ndarray, draws: np.ndarray, slots: int
) -> tuple[np.ndarray, np.ndarray]:
    events, change = np.zeros(slots + 1), np.zeros(slots + 1)
    for row in members:
        change[first[row]] += draws[row]
        change[end[row]] -= draws[row]
        events[end[row]] += draws[row] * event[row]
    return events[1:], np.cumsum(change[:-1])


@njit(cache=True)
def _best_split(
    binned: np.ndarray,
    members: np.ndarray,
    observed: np.ndarray,
    expected: np.ndarray,
    order: np.ndarray,
    min_leaf: int,
    candidates: int,
    random: np.random.Generator,
) -> tuple[int, int]:
    """The best split among `candidates` random covariates that vary in this node, or (-1, 0)."""
    total = observed.sum()
    best, best_covariate, best_bin = 1e-12, -1, 0
    histogram = np.zeros((BINS, 3))
    for drawn in range(len(order)):
        pick = drawn + int(random.random() * (len(order) - drawn))
        order[drawn], order[pick] = order[pick], order[drawn]
        bins, lowest, highest = binned[order[drawn]], BINS, 0
        for index, row in enumerate(members):
            level = int(bins[row])
            histogram[level, 0] += 1
            histogram[level, 1] += observed[index]
            histogram[level, 2] += expected[index]
            lowest, highest = min(lowest, level), max(highest, level)
        size = churned = due = 0.0
        for level in range(lowest, highest):
            if histogram[level, 0] == 0:
                continue
            size += histogram[level, 0]
            churned += histogram[level, 1]
            due += histogram[level, 2]
            if min_leaf <= size <= len(members) - min_leaf and 1e-9 < due < total - 1e-9:
                statistic = (churned - due) ** 2 / (due * (total - due))
                if statistic > best:
                    best, best_covariate, best_bin = statistic, order[drawn], level
        histogram[lowest : highest + 1] = 0
        candidates -= lowest < highest
        if candidates == 0:
            break
    return best_covariate, best_bin


@njit(cache=True)
def _partition(members: np.ndarray, bins: np.ndarray, last_bin: int) -> int:
    """Move the left child's rows to the front. Order is kept, so that reads stay sequential."""
    right = np.empty_like(members)
    lefts = rights = 0
    for row in members:
        members[lefts] = right[rights] = row
        goes_left = bins[row] <= last_bin
        lefts += goes_left
        rights += not goes_left
    members[lefts:] = right[:rights]
    return lefts
