"""Each loss against a value worked out on a graph of two edges, through a network of one unit a layer."""

from math import exp, log, nan

import numpy as np
import pytest
import torch

from churnwatch.models.edge.network import Network
from churnwatch.models.edge.scaling import Scaling
from churnwatch.models.edge.training import Learner, Objective
from churnwatch.schemas.settings.edge import EdgeSettings
from tests.models.edge.graphs import history_of

# The scaling maps 1, 3, 7 and 15 to 1, 2, 3 and 4, and g(z) = z / 2 and f(g) = sigmoid(2 g - 2).
ROWS = [
    (0, 0, 0, 0.0, 15, nan),  # g = 2.0, f = sigmoid(2)
    (0, 0, 1, 0.0, 7, 15),  # g = 1.5, f = sigmoid(1): the last known label of edge (0, 0)
    (0, 0, 2, nan, 1, 7),  # g = 0.5, f = sigmoid(-1)
    (0, 0, 3, nan, 3, 1),  # g = 1.0, f = sigmoid(0): above the window before, below the last known one
    (1, 0, 0, 0.0, 1, nan),  # g = 0.5, f = sigmoid(-1)
    (1, 0, 1, 1.0, 7, 1),  # g = 1.5, f = sigmoid(1)
]
OFF = {"context_weight": 0, "smoothness_weight": 0, "penalty_weight": 0}


def sigmoid(x):
    return 1 / (1 + exp(-x))


SUPERVISED = (sigmoid(2) ** 2 + sigmoid(1) ** 2 + sigmoid(-1) ** 2 + (1 - sigmoid(1)) ** 2) / 6
SMOOTHNESS = (0.5 + 1.0 + 0.5 + 1.0) / 4
DYNAMICS = (sigmoid(2) - sigmoid(1) + sigmoid(1) - sigmoid(-1) + sigmoid(1) - sigmoid(0)) / 4
PENALTY = 0.5**2 + 2**2 + 1**2 + 2**2
# Edge (0, 0) has context vector 1, and is given the context (1, 0), whose vector is -2; and the reverse.
# Each uncensored row has its own context, and as its negative samples those of the two rows after it.
SAMPLES = [(2.0, -2, -2, -2), (1.5, -2, -2, -2), (0.5, 1, 1, -2), (1.5, 1, -2, -2)]
CONTEXT = -sum(log(sigmoid(g * own) * sigmoid(-g * a) * sigmoid(-g * b)) for g, own, a, b in SAMPLES) / 6


def objective_value(dynamics_weight=0.0, **weights):
    scaling = Scaling(["z"], *np.float32([[1], [0], [1]]))
    network = Network(
        scaling, list(np.float32([[[0.5]], [[2]], [[1]]])), list(np.float32([[0], [0], [-2]])), 1, 0
    )
    objective = Objective(history_of(ROWS), scaling, EdgeSettings(device="cpu", **OFF | weights))
    objective.contexts = torch.tensor([[1], [1], [1], [1], [0], [0]])
    learner = Learner(network, objective)
    learner.context_table = torch.tensor([[1.0], [-2.0]])
    return sum(objective.terms(learner, torch.arange(6), dynamics_weight)).item()


def test_supervised_loss_leaves_out_censored_labels():
    assert objective_value() == pytest.approx(SUPERVISED)


@pytest.mark.parametrize(
    ("weight", "expected"),
    [
        ("context_weight", CONTEXT),
        ("smoothness_weight", SMOOTHNESS),
        ("dynamics_weight", DYNAMICS),
        ("penalty_weight", PENALTY),
    ],
)
def test_each_other_loss_has_its_worked_value(weight, expected):
    assert objective_value(**{weight: 1.0}) - SUPERVISED == pytest.approx(expected, rel=1e-5)


def test_objective_is_equation_1():
    value = objective_value(0.01, context_weight=0.02, smoothness_weight=0.01, penalty_weight=1e-5)
    assert value == pytest.approx(
        SUPERVISED + 0.02 * CONTEXT + 0.01 * (SMOOTHNESS + DYNAMICS) + 1e-5 * PENALTY
    )
