"""Small graphs for the edge model's tests."""

import numpy as np

from churnwatch.models.edge.history import History

NAMES = ["habit", "age", "noise"]


def history_of(rows):
    """From rows of (customer, item, window, label, features). All nodes are alike."""
    customer, item, as_of, label, features = zip(*rows, strict=True)
    alike = np.ones((len(rows), 1), np.float32)
    return History(
        *map(np.array, (customer, item, as_of)), np.float32(label), np.float32(features), alike, alike
    )


def random_history(edges=500, windows=6, ageing=0.0, first_customer=0, seed=0):
    """Risk falls with an edge's habit and changes by `ageing` each window. The last window is censored."""
    rng = np.random.default_rng(seed)
    edge, as_of = np.divmod(np.arange(edges * windows), windows)
    customer, item = edge // 5, (edge * 7 + edge // 5) % 20
    habit = rng.normal(size=edges)[edge] + 0.2 * rng.normal(size=len(edge))
    risk = 1 / (1 + np.exp(2 * habit - ageing * (as_of - windows / 2)))
    label = np.where(as_of == windows - 1, np.nan, rng.random(len(edge)) < risk)
    features = np.stack([habit, as_of, rng.normal(size=len(edge))], axis=1)
    tastes, genres = rng.random((customer.max() + 1, 4), np.float32), rng.random((20, 3), np.float32)
    return History(
        customer + first_customer,
        item,
        as_of,
        np.float32(label),
        np.float32(features),
        tastes[customer],
        genres[item],
    )
