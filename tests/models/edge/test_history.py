from math import nan

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from churnwatch.models.edge.history import sample_contexts, temporal_pairs
from churnwatch.schemas.settings.edge import EdgeSettings
from tests.models.edge.graphs import history_of

KEYS = st.tuples(st.integers(0, 1), st.integers(0, 1), st.integers(0, 7))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.dictionaries(KEYS, st.sampled_from([0.0, 1.0, nan]), min_size=1))
def test_temporal_pairs_follow_equation_11(labels):
    row_of = {key: row for row, key in enumerate(labels)}
    before, floor = temporal_pairs(history_of([(*key, label, [0]) for key, label in labels.items()]), 1)
    for row, ((customer, item, window), label) in enumerate(labels.items()):
        earlier = window - 1
        assert before[row] == row_of.get((customer, item, earlier), -1)
        while np.isnan(label) and np.isnan(labels.get((customer, item, earlier), 0)):
            earlier -= 1
        assert floor[row] == row_of.get((customer, item, earlier), -1)


def test_a_walk_stays_in_its_window_and_an_edge_keeps_its_number():
    history = history_of([(7, 7, 0, 0, [0]), (8, 9, 1, 0, [0]), (7, 7, 2, 0, [0])])
    contexts = sample_contexts(history, EdgeSettings(), np.random.default_rng(0))
    assert contexts.tolist() == [[0] * 4, [1] * 4, [0] * 4]


def test_contexts_include_edges_that_do_not_exist_between_similar_nodes():
    history = history_of([(0, 0, 0, 0, [0]), (1, 1, 0, 0, [0])])
    contexts = sample_contexts(history, EdgeSettings(contexts=200, q=1), np.random.default_rng(0))
    assert set(contexts[0]) == {0, 1, 2, 3}
