"""Augmented edges (equation 13): each node's most similar nodes, without comparing all pairs.

Nodes are sorted by the sides of random hyperplanes on which they fall (Charikar, "Similarity Estimation
Techniques from Rounding Algorithms"), and each is compared with the few that follow it in that order.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

ORDERINGS = 6
REACH = 6
PLANES = 20


class Similar(NamedTuple):
    """A row per node, most similar first, padded with node -1 and similarity 0."""

    nodes: np.ndarray
    similarity: np.ndarray


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Rows of length one, so that a dot product is a cosine. A row of zeros is similar to nothing."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.ascontiguousarray(vectors / np.maximum(lengths, 1e-12), dtype=np.float32)


def find_similar(
    units: np.ndarray, groups: np.ndarray, count: int, epsilon: float, rng: np.random.Generator
) -> Similar:
    """Up to `count` nodes of the same group whose cosine with each node is above 1 - epsilon."""
    found = Similar(np.full((len(units), count), -1), np.zeros((len(units), count), np.float32))
    # Planes through the origin would leave a cloud of positive vectors all on one side.
    centred = units - units.mean(axis=0)
    for _ in range(ORDERINGS):
        sides = centred @ rng.standard_normal((units.shape[1], PLANES), np.float32) > 0
        signatures = sides @ (1 << np.arange(PLANES))
        order = np.argsort((groups.astype(np.int64) << PLANES) | signatures, kind="stable")
        _compare_along(order, units, groups, 1 - epsilon, found)
    return found


@njit(cache=True)
def cosine(units: np.ndarray, a: int, b: int) -> float:
    total = 0.0
    for column in range(units.shape[1]):
        total += units[a, column] * units[b, column]
    return total


@njit(cache=True)
def _compare_along(
    order: np.ndarray, units: np.ndarray, groups: np.ndarray, threshold: float, found: Similar
) -> None:
    for position, node in enumerate(order):
        for other in order[position + 1 : position + 1 + REACH]:
            similarity = cosine(units, node, other)
            if groups[other] == groups[node] and similarity > threshold:
                _offer(found.nodes, found.similarity, node, other, similarity)
                _offer(found.nodes, found.similarity, other, node, similarity)


@njit(cache=True, inline="always")
def _offer(nodes: np.ndarray, best: np.ndarray, node: int, other: int, similarity: float) -> None:
    slot = nodes.shape[1] - 1
    if similarity <= best[node, slot] or is_listed(nodes, node, other):
        return
    while slot > 0 and best[node, slot - 1] < similarity:
        nodes[node, slot], best[node, slot] = nodes[node, slot - 1], best[node, slot - 1]
        slot -= 1
    nodes[node, slot], best[node, slot] = other, similarity


@njit(cache=True)
def is_listed(nodes: np.ndarray, node: int, other: int) -> bool:
    listed = False
    for slot in range(nodes.shape[1]):
        listed |= nodes[node, slot] == other
    return listed
