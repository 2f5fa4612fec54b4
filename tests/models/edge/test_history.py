from math import nan

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from churnwatch.models.edge.history import last_known, sample_contexts
from churnwatch.schemas.settings.edge import EdgeSettings
from tests.models.edge.graphs import history_of

ROWS = st.tuples(st.integers(0, 1), st.integers(0, 1), st.sampled_from([0.0, 1.0, nan]))


@given(st.lists(ROWS, min_size=1))
def test_last_known_is_the_edges_latest_uncensored_row(rows):
    found = last_known(history_of([(customer, item, 0, label, 0, 0) for customer, item, label in rows]))
    latest = {}
    for row, (customer, item, label) in enumerate(rows):
        if not np.isnan(label):
            latest[customer, item] = row
        assert found[row] == latest.get((customer, item), -1)


def test_a_walk_stays_in_its_period_and_an_edge_keeps_its_number():
    history = history_of([(7, 7, 0, 0, 0, 0), (8, 9, 1, 0, 0, 0), (7, 7, 2, 0, 0, 0)])
    contexts = sample_contexts(history, EdgeSettings(), np.random.default_rng(0))
    assert contexts.tolist() == [[0] * 4, [1] * 4, [0] * 4]


def test_contexts_include_edges_that_do_not_exist_between_similar_nodes():
    history = history_of([(0, 0, 0, 0, 0, 0), (1, 1, 0, 0, 0, 0)])
    contexts = sample_contexts(history, EdgeSettings(contexts=200, q=1), np.random.default_rng(0))
    assert set(contexts[0]) == {0, 1, 2, 3}
