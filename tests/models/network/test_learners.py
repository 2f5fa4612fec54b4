import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from churnwatch.models.network.classifiers import (
    CLASSIFIERS,
    class_distribution,
    link_based,
    pretrain,
    weighted_vote,
)
from churnwatch.models.network.inference import Network, Schedule
from churnwatch.models.network.learners import LEARNERS, Learner

PRIOR = 0.2
REFERENCES = (0.6, 0.1)
SLOPES, INTERCEPT = [0.7, -0.4, 0.3, -0.2, 0.5, -0.1, 0.4, 0.6], -0.9
FITTED = {
    "wvrn": weighted_vote(PRIOR),
    "spa": weighted_vote(PRIOR),
    "cdrn": class_distribution(PRIOR, *REFERENCES),
    "nlb": link_based(PRIOR, np.array(SLOPES), INTERCEPT),
}
IN_FULL = Schedule(min_spread=0)


def network_of(weights, states, unknown):
    return Network(csr_array(np.array(weights, float)), np.array(states, float), np.array(unknown, int))


# a -3- x -1- y -2- b, where a has churned and b has stayed.
PATH = network_of([[0, 3, 0, 0], [3, 0, 1, 0], [0, 1, 0, 2], [0, 0, 2, 0]], [1, 0.5, 0.5, 0], [1, 2])


@st.composite
def small_networks(draw):
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    size = draw(st.integers(3, 7))
    weights = np.triu(random.uniform(0.5, 3, (size, size)) * (random.random((size, size)) < 0.55), 1)
    states = np.concatenate([[1, 0], random.choice([0, 0.3, 1, np.nan], size - 2)])
    return network_of(weights + weights.T, states, range(2, size))


def plain_classifier(name, weights, states, i):
    votes = [
        (w / sum(weights[j]) if name == "spa" else w, states[j])
        for j, w in enumerate(weights[i])
        if w > 0 and not math.isnan(states[j])
    ]
    churn, stay = sum(w * p for w, p in votes), sum(w * (1 - p) for w, p in votes)
    if name == "nlb":
        churners, stayers = sum(p for _, p in votes), sum(1 - p for _, p in votes)
        features = [math.log1p(count) for count in (churn, stay, churners, stayers)]
        features += [min(churners, 1), min(stayers, 1), churn > stay, churn / (churn + stay) if votes else 0]
        return 1 / (1 + math.exp(-INTERCEPT - sum(b * x for b, x in zip(SLOPES, features, strict=True))))
    if not votes:
        return PRIOR
    if name == "cdrn":
        cosines = [
            (churn * r + stay * (1 - r)) / math.hypot(churn, stay) / math.hypot(r, 1 - r) for r in REFERENCES
        ]
        return cosines[0] / sum(cosines)
    return churn / (churn + stay)


def plain_learner(learner, network, schedule):
    weights, states, unknown = network.weights.toarray().tolist(), network.states.tolist(), network.unknown
    step, peak = 1.0, 0.0
    for _ in range(1 if learner.method == "alone" else schedule.sweeps):
        before, scores = list(states), []
        for i in unknown:
            if learner.method == "iterative":
                scores.append(plain_classifier(learner.classifier, weights, states, i))
                states[i] = float(scores[-1] > 0.5)
            else:
                score = plain_classifier(learner.classifier, weights, before, i)
                scores.append(score if step == 1 else step * score + (1 - step) * before[i])
                states[i] = scores[-1]
        step *= schedule.cooling if learner.method == "annealing" else 1
        peak = max(peak, np.std(scores))
        moves = [(np.nan_to_num(before[i]), states[i]) for i in unknown]
        calm = all(abs(new - old) <= schedule.tolerance and not old == 0 < new for old, new in moves)
        if np.std(scores) < schedule.min_spread * peak or (learner.method == "spreading" and calm):
            break
        if learner.method == "iterative" and all(before[i] == states[i] for i in unknown):
            break
    return scores


def exact_gibbs(name, network, order):
    """The share of churn draws in the long run, from the chain over every labelling."""
    weights, labellings = network.weights.toarray().tolist(), list(product([0, 1], repeat=len(order)))
    sweep = np.eye(len(labellings))
    for place, i in enumerate(order):
        draw = np.zeros_like(sweep)
        for row, labels in enumerate(labellings):
            states = network.states.copy()
            states[order] = labels
            risk = plain_classifier(name, weights, states, i)
            for label, chance in ((0, 1 - risk), (1, risk)):
                draw[row, labellings.index((*labels[:place], label, *labels[place + 1 :]))] = chance
        sweep = sweep @ draw
    return (np.linalg.matrix_power(sweep, 4096)[0] @ np.array(labellings))[np.argsort(order)]


def test_there_are_24_learners():
    assert len(set(LEARNERS)) == 24


@pytest.mark.parametrize(
    ("learner", "expected", "error"),
    [
        (Learner("wvrn"), (7 / 8, 1 / 6), 1e-12),
        (Learner("spa"), (7 / 8, 1 / 10), 1e-12),
        (Learner("wvrn", "relaxation"), (9 / 11, 3 / 11), 1e-12),
        (Learner("wvrn", "annealing"), (9 / 11, 3 / 11), 1e-12),
        (Learner("wvrn", "spreading"), (9 / 11, 3 / 11), 0.01),
        (Learner("wvrn", "gibbs"), (9 / 11, 3 / 11), 0.03),
        (Learner("wvrn", "iterative"), (3 / 4, 1 / 3), 1e-12),
    ],
)
def test_path_worked_by_formula(learner, expected, error):
    assert learner.score(PATH, FITTED[learner.classifier], Schedule()) == pytest.approx(expected, abs=error)


def test_cdrn_worked_by_formula():
    assert FITTED["cdrn"].predict(np.array([[3.0, 1, 1, 1]])) == pytest.approx(0.6972, abs=5e-5)


@pytest.mark.parametrize("learner", [each for each in LEARNERS if each.method != "gibbs"], ids=" ".join)
@settings(max_examples=12)
@given(small_networks(), st.sampled_from([IN_FULL, Schedule(min_spread=0.7)]))
def test_learner_matches_a_plain_loop(learner, network, schedule):
    for each in (PATH, network):
        scores = learner.score(each, FITTED[learner.classifier], schedule)
        assert scores == pytest.approx(plain_learner(learner, each, schedule), abs=1e-6)


@pytest.mark.parametrize("name", CLASSIFIERS)
@settings(max_examples=8)
@given(small_networks())
def test_gibbs_matches_the_exact_chain(name, network):
    # A tie to the churner gives the chain one long run, whatever the first labels.
    anchors = np.zeros(network.weights.shape)
    anchors[0, 2:] = anchors[2:, 0] = 1
    schedule = replace(IN_FULL, draws_per_round=2000)
    for each in (PATH, network._replace(weights=network.weights + csr_array(anchors))):
        order = np.random.default_rng(schedule.seed).permutation(each.unknown)
        scores = Learner(name, "gibbs").score(each, FITTED[name], schedule)
        assert scores == pytest.approx(exact_gibbs(name, each, order), abs=0.02)


def test_early_stopping_keeps_what_smoothing_would_erase():
    chain = network_of(np.eye(5, k=1) + np.eye(5, k=-1), [1, 0, 0, 0, 0], [1, 2, 3, 4])
    learner = Learner("wvrn", "relaxation")
    assert np.ptp(learner.score(chain, FITTED["wvrn"], IN_FULL)) < 0.001
    assert np.ptp(learner.score(chain, FITTED["wvrn"], Schedule())) > 0.1


@pytest.mark.parametrize("learner", LEARNERS, ids=" ".join)
def test_scoring_repeats_and_changes_nothing(learner):
    first, second = (learner.score(PATH, FITTED[learner.classifier], Schedule()) for _ in range(2))
    assert first.tolist() == second.tolist()
    assert PATH.states.tolist() == [1, 0.5, 0.5, 0]
    assert PATH.weights.sum() == 12


def test_cdrn_references_are_the_mean_shares_of_each_class():
    links = np.array([[3.0, 1, 1, 1], [1, 3, 1, 1], [0, 2, 0, 1], [1, 4, 1, 1], [0, 0, 0, 0]])
    assert pretrain("cdrn", links, np.array([1, 1, 0, 0, 1])).parameters == pytest.approx([0.5, 0.1])


def test_nlb_recovers_planted_risks():
    random = np.random.default_rng(0)
    counts = random.poisson([1, 4], (20_000, 2))
    links = np.hstack([counts * random.exponential(2, counts.shape), counts])
    risks = FITTED["nlb"].predict(links)
    fitted = pretrain("nlb", links, random.random(len(links)) < risks)
    assert np.abs(fitted.predict(links) - risks).mean() < 0.01


@pytest.mark.parametrize("name", ["cdrn", "nlb"])
@pytest.mark.parametrize(("labels", "prior"), [([], 0.5), ([0] * 4, 0.1), ([1] * 4, 0.9)])
def test_one_class_gives_the_prior(name, labels, prior):
    fitted = pretrain(name, np.ones((len(labels), 4)), np.array(labels))
    assert fitted.predict(np.array([[5.0, 1, 2, 1]])) == pytest.approx(prior)
