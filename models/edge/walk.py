"""The attributed random walk of equation 14.

A walker that came from node `previous` and stands on node `current` moves to a node of `previous`'s type:

    previous itself                    with weight 1 / p
    a node similar to previous         with weight sim(previous, node) / q
    any other neighbour of current     with weight sim(previous, node) / q
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from churnwatch.models.edge.similar import Similar, cosine, is_listed

REJECTIONS = 64


class Graph(NamedTuple):
    """Node n's neighbours are `neighbours[starts[n]:starts[n + 1]]`."""

    starts: np.ndarray
    neighbours: np.ndarray
    units: np.ndarray
    similar: np.ndarray
    similarity: np.ndarray


def build_graph(edges: np.ndarray, units: np.ndarray, similar: Similar) -> Graph:
    """`edges` has a row (customer node, item node) for each edge; `units` has a row for each node."""
    sources, targets = edges.ravel(), edges[:, ::-1].ravel()
    starts = np.concatenate([[0], np.bincount(sources, minlength=len(units)).cumsum()])
    return Graph(starts, targets[np.argsort(sources, kind="stable")], units, *similar)


@njit(cache=True)
def walk(
    graph: Graph, first_steps: np.ndarray, steps: int, p: float, q: float, rng: np.random.Generator
) -> np.ndarray:
    """Continues each (previous, current) row of `first_steps` by `steps` more nodes."""
    paths = np.empty((len(first_steps), steps + 2), np.int64)
    paths[:, :2] = first_steps
    for row in range(len(paths)):
        for at in range(steps):
            paths[row, at + 2] = _step(graph, paths[row, at], paths[row, at + 1], q / p, rng)
    return paths


@njit(cache=True, inline="always")
def _step(graph: Graph, previous: int, current: int, back: float, rng: np.random.Generator) -> int:
    """Weights are those of equation 14 times q.

    Each neighbour is proposed with weight 1 and accepted with its true weight, so a step from an item with
    a million players costs no more than any other. Only when few are accepted are all of them weighed.
    """
    first, end = graph.starts[current], graph.starts[current + 1]
    nearby = back
    for slot in range(graph.similar.shape[1]):
        nearby += graph.similarity[previous, slot]
    for _ in range(REJECTIONS):
        draw = rng.random() * (nearby + end - first)
        if draw < nearby:
            return _pick_nearby(graph, previous, draw)
        node = graph.neighbours[min(first + int(draw - nearby), end - 1)]
        if rng.random() < _neighbour_weight(graph, previous, node):
            return node

    chosen, total = _pick_nearby(graph, previous, rng.random() * nearby), nearby
    for node in graph.neighbours[first:end]:
        weight = _neighbour_weight(graph, previous, node)
        total += weight
        if rng.random() * total < weight:
            chosen = node
    return chosen


@njit(cache=True, inline="always")
def _pick_nearby(graph: Graph, previous: int, draw: float) -> int:
    for slot in range(graph.similar.shape[1]):
        draw -= graph.similarity[previous, slot]
        if draw < 0:
            return graph.similar[previous, slot]
    return previous


@njit(cache=True, inline="always")
def _neighbour_weight(graph: Graph, previous: int, node: int) -> float:
    if node == previous or is_listed(graph.similar, previous, node):
        return 0.0  # already weighed as a nearby node
    return max(cosine(graph.units, previous, node), 0.0)
