import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from churnwatch.models.edge.similar import find_similar, unit_rows
from churnwatch.models.edge.walk import build_graph, walk

WALKS = 40_000


def graph_of(edges, vectors, customers, epsilon, count=8):
    units, is_item = unit_rows(np.float32(vectors)), np.arange(len(vectors)) >= customers
    similar = find_similar(units, is_item, count, epsilon, np.random.default_rng(0))
    return build_graph(np.array(edges), units, similar)


def frequencies(graph, previous, current, p, q):
    paths = walk(graph, np.tile([previous, current], (WALKS, 1)), 1, p, q, np.random.default_rng(1))
    return np.bincount(paths[:, 2], minlength=len(graph.units)) / WALKS


def test_transitions_on_a_worked_graph():
    # Customer 0 plays items 2, 4 and 5, and customer 1 plays 3, 4 and 6. The walker came from item 2.
    items = [[1, 0], [24, 7], [3, 4], [0, 1], [4, 3]]  # cosines with item 2: 1, 0.96, 0.6, 0, 0.8
    graph = graph_of([(0, 2), (0, 4), (0, 5), (1, 3), (1, 4), (1, 6)], [[1, 0], [0, 1], *items], 2, 0.1)
    weights = np.array([0, 0, 1 / 2, 0.96 / 0.5, 0.6 / 0.5, 0, 0])
    observed = frequencies(graph, 2, 0, p=2.0, q=0.5)
    assert observed == pytest.approx(weights / weights.sum(), abs=0.01)
    assert not observed[weights == 0].any()


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([0.1, 0.5, 1.0]), st.floats(0.2, 5), st.floats(0.05, 5))
def test_transitions_match_equation_14(seed, epsilon, p, q):
    rng = np.random.default_rng(seed)
    plays = np.zeros((10, 10), bool)
    plays[:5, 5:] = (rng.random((5, 5)) < 0.5) | np.eye(5, dtype=bool)
    edges, vectors = np.argwhere(plays), rng.normal(0.5, 1, (10, 3))
    previous, current = rng.permutation(rng.choice(edges))

    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    sim, plays = units @ units.T, plays | plays.T
    same_type = (np.arange(10)[:, None] < 5) == (np.arange(10) < 5)
    adjacent = plays | (same_type & (sim > 1 - epsilon))
    one_hop = adjacent[previous] & same_type[previous]
    two_hops = (adjacent @ adjacent)[previous] & same_type[previous] & ~one_hop
    weights = sim[previous].clip(0) * (one_hop | (two_hops & plays[current])) / q
    weights[previous] = 1 / p

    observed = frequencies(graph_of(edges, vectors, 5, epsilon), previous, current, p, q)
    assert observed == pytest.approx(weights / weights.sum(), abs=0.012)


def test_transitions_hold_at_a_hub_where_nearly_every_proposal_is_rejected():
    vectors = [[1, 0], [3, 4], [4, 3], *[[0, 1]] * 297, [1, 1]]
    graph = graph_of([(customer, 300) for customer in range(300)], vectors, 300, 0.01)
    assert frequencies(graph, 0, 300, p=1.0, q=0.6)[:3] == pytest.approx([0.3, 0.3, 0.4], abs=0.01)


def test_similar_nodes_are_nearly_as_close_as_those_of_all_pairs():
    rng = np.random.default_rng(0)
    units = unit_rows(rng.random((30, 16))[rng.integers(30, size=3000)] ** 4 + 0.1 * rng.random((3000, 16)))
    groups = np.arange(3000) % 2
    found = find_similar(units, groups, 5, 0.5, rng)

    sim = units @ units.T * (groups[:, None] == groups) * ~np.eye(3000, dtype=bool)
    assert found.similarity == pytest.approx(np.take_along_axis(sim, found.nodes, 1), abs=1e-5)
    assert (np.diff(np.sort(found.nodes)) > 0).all()
    assert found.similarity.mean() > np.sort(sim)[:, -5:].mean() - 0.005


def test_a_node_without_attributes_is_similar_to_nothing():
    found = find_similar(unit_rows(np.zeros((4, 3))), np.zeros(4), 2, 1.0, np.random.default_rng(0))
    assert (found.nodes == -1).all()
