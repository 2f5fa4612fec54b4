"""A sample of the graph's history, and the relations among its rows that the losses need."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from churnwatch.models.edge.settings import EdgeSettings
from churnwatch.models.edge.similar import find_similar, unit_rows
from churnwatch.models.edge.walk import build_graph, walk


@dataclass(frozen=True)
class History:
    """A row per edge and window. `label` is 1 for churn, 0 for none and NaN while censored."""

    customer: np.ndarray
    item: np.ndarray
    as_of: np.ndarray
    label: np.ndarray
    features: np.ndarray
    customer_vectors: np.ndarray
    item_vectors: np.ndarray

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, rows: np.ndarray) -> "History":
        return History(**{name: column[rows] for name, column in vars(self).items()})


def temporal_pairs(history: History, longest_gap: float) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the two earlier rows of its edge that equation 11 compares it with; -1 for none.

    The first is the row before it. The second is the row whose risk it should not fall below: the row
    before it too, or, if it is censored, the edge's last row with a known label. Rows further apart than
    `longest_gap` are not consecutive.
    """
    order = np.lexsort((history.as_of, history.item, history.customer))
    customer, item, at = history.customer[order], history.item[order], np.arange(len(order))
    follows = np.zeros(len(order), bool)
    follows[1:] = (
        (customer[1:] == customer[:-1])
        & (item[1:] == item[:-1])
        & (np.diff(history.as_of[order]) <= longest_gap)
    )
    known = ~np.isnan(history.label[order])
    run_start = np.maximum.accumulate(np.where(follows, 0, at))
    floor_at = np.where(known, at - 1, np.maximum.accumulate(np.where(known, at, -1)))

    before, floor = np.empty_like(order), np.empty_like(order)
    before[order] = np.where(follows, order[at - 1], -1)
    floor[order] = np.where(floor_at >= run_start, order[floor_at], -1)
    return before, floor


def sample_contexts(history: History, settings: EdgeSettings, rng: np.random.Generator) -> np.ndarray:
    """For each row, the edges that a walk from it crosses in its own window's graph, numbered from 0.

    An edge has the same number in every window. It need not exist: the walk also steps to similar nodes.
    """
    window = _numbers(history.as_of)
    customer, item = _numbers(history.customer), _numbers(history.item)
    # Nodes are numbered window by window, so that a walk stays within a small stretch of memory.
    identity = np.stack([customer, item + customer.max() + 1], axis=1)
    identities = identity.max() + 1
    edges = _numbers((window[:, None] * identities + identity).ravel()).reshape(-1, 2)

    nodes = edges.max() + 1
    node_identity, groups = np.empty(nodes, np.int64), np.empty(nodes, np.int64)
    node_identity[edges] = identity
    groups[edges] = 2 * window[:, None] + [0, 1]
    sides = history.customer_vectors, history.item_vectors
    vectors = np.zeros((nodes, max(side.shape[1] for side in sides)), np.float32)
    for ends, side in zip(edges.T, sides, strict=True):
        vectors[ends, : side.shape[1]] = side
    units = unit_rows(vectors)
    graph = build_graph(
        edges, units, find_similar(units, groups, settings.similar_nodes, settings.epsilon, rng)
    )

    first_steps = np.where(rng.random((len(edges), 1)) < 0.5, edges, edges[:, ::-1])
    paths = node_identity[walk(graph, first_steps, settings.contexts, settings.p, settings.q, rng)]
    left, right = paths[:, 1:-1], paths[:, 2:]
    crossed = np.minimum(left, right) * identities + np.maximum(left, right)
    return _numbers(crossed.ravel()).reshape(crossed.shape)


def _numbers(keys: np.ndarray) -> np.ndarray:
    return pl.Series(keys).rank("dense").to_numpy().astype(np.int64) - 1
