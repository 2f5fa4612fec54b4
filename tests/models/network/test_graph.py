from collections import defaultdict
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from churnwatch.models.network.graph import DAY_S, TERMS, WEIGHTINGS, CallGraph, Decay, Standing, View
from churnwatch.models.network.inference import Network

START_S = 20_000 * DAY_S
PEOPLE = 6
VIEWS = [View(*view) for view in product(WEIGHTINGS, TERMS)]

people = st.integers(0, PEOPLE - 1)
durations = st.sampled_from([np.nan, -1, 3.9, 4, 90, 39_642_120])
calls = st.lists(st.tuples(people, people, st.integers(0, 120), durations), max_size=40)
states = st.lists(st.sampled_from([0, 0.25, 1, np.nan]), min_size=PEOPLE, max_size=PEOPLE)


def add(graph, calls):
    caller, callee, day, duration_s = np.array(calls, float).reshape(-1, 4).T
    graph.add(
        np.column_stack([caller, callee]).ravel(),
        np.column_stack([callee, caller]).ravel(),
        np.repeat(START_S + day * DAY_S, 2),
        np.repeat(duration_s, 2),
        np.tile([True, False], len(caller)),
    )
    return graph


def graph_of(calls):
    return add(CallGraph(Decay()), calls)


def standing(day, states=(0,) * PEOPLE):
    states = np.array(states, np.float32)
    return Standing(START_S + day * DAY_S, states == 1, states)


def plain_weights(calls, view, today, states):
    half_life = {"short": 10, "long": 30}[view.term]
    counts, minutes, weights = defaultdict(float), defaultdict(float), np.zeros((PEOPLE, PEOPLE))
    for caller, callee, day, duration_s in calls:
        duration_s = 60 if np.isnan(duration_s) else min(duration_s, 14_400)
        for pair in [(caller, callee), (callee, caller)] * (duration_s >= 4):
            counts[pair] += 0.5 ** ((today - day) / half_life)
            minutes[pair] += 0.5 ** ((today - day) / half_life) * duration_s / 60
    for (i, j), count in counts.items():
        extra_days = 14 * (1 in (states[i], states[j]))
        if not np.isnan(states[j]) and count >= 0.5 ** (3 + extra_days / half_life):
            weights[i, j] = {"count": count, "duration": minutes[i, j], "binary": 1}[view.weighting]
    return weights


@settings(derandomize=True, deadline=None, max_examples=40)
@given(calls, states)
def test_weights_and_links_match_a_plain_loop(calls, states):
    graph, now = graph_of(calls), standing(120.5, states)
    for view in VIEWS:
        matrix = graph.matrix(view, now)
        assert matrix.toarray() == pytest.approx(plain_weights(calls, view, 120.5, states), rel=1e-5)
        expected = Network(matrix, now.states.astype(float), np.arange(PEOPLE)).links()
        assert graph.links(view, now) == pytest.approx(expected, rel=1e-5)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(calls, st.integers(0, 40), st.integers(0, 400))
def test_batches_regrouping_and_snapshots_change_no_bit(calls, cut, offset):
    calls = sorted(
        [(a, b, 3 * day + offset, seconds) for a, b, day, seconds in calls], key=lambda call: call[2]
    )
    first = graph_of(calls[:cut])
    first.keep(np.ones(first.size, bool))
    second = CallGraph(Decay())
    second.restore(first.to_arrays())
    for call in calls[cut:]:
        add(second, [call])
    now = standing(361 + offset, [0, 0.3, 1, 0, 1, 0.7])
    for view in VIEWS:
        assert np.array_equal(second.links(view, now), graph_of(calls).links(view, now))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(calls, states)
def test_pruning_changes_no_view(calls, states):
    graph, now = graph_of(calls), standing(150.5, states)
    before = [graph.links(view, now) for view in VIEWS]
    graph.prune(now.now_s)
    assert np.array_equal([graph.links(view, now) for view in VIEWS], before)


def test_a_faded_edge_is_kept_for_a_churner_and_then_dropped():
    graph = graph_of([(0, 1, 0, 60)])
    graph.prune(standing(100).now_s)
    assert graph.links(View("binary"), standing(100, [0, 0]))[0].tolist() == [0, 0, 0, 0]
    assert graph.links(View("binary"), standing(100, [0, 1]))[0].tolist() == [1, 0, 1, 0]
    graph.prune(standing(105).now_s)
    assert graph.size == 0


def test_decades_of_calls_do_not_overflow():
    graph = CallGraph(Decay())
    for day in range(0, 15_000, 100):
        add(graph, [(0, 1, day, 60)])
    assert graph.weights(View("count", "short"), standing(14_910)) == pytest.approx(0.5, rel=0.002)
    assert not graph.links(View(), standing(90_000)).any()


def test_an_edge_is_mutual_once_both_have_called():
    graph = graph_of([(0, 1, 0, 60), (0, 2, 0, 60), (1, 0, 1, 60), (2, 0, 1, 2)])
    assert graph["contact"][graph.mutual()].tolist() == [1, 0]


def test_half_lives_are_checked():
    with pytest.raises(ValueError, match="no longer than the long"):
        Decay(short_s=2, long_s=1)
