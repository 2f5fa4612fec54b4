"""Integrated gradients (Sundararajan, Taly and Yan, "Axiomatic Attribution for Deep Networks")."""

import numpy as np

from churnwatch.models.sequence.recurrence import Recurrence, TracedStep, longest_first


def integrated_gradients(
    network: Recurrence, daily: np.ndarray, lengths: np.ndarray, fixed: np.ndarray, points: int
) -> tuple[np.ndarray, np.ndarray]:
    """The part of the churn probability due to each daily and each fixed input, in their shapes.

    The path starts at all zeros, which is as many average days. Gauss-Legendre quadrature takes the integral.
    """
    nodes, weights = (part.astype(daily.dtype) for part in np.polynomial.legendre.leggauss(points))
    daily_path, fixed_path = (np.kron((nodes + 1) / 2, inputs) for inputs in (daily, fixed))
    by_daily, by_fixed = gradients(network, daily_path, np.tile(lengths, points), fixed_path)
    return (
        daily * (weights / 2 @ by_daily.reshape(len(daily), points, daily.shape[1])),
        fixed * (weights / 2 @ by_fixed.reshape(len(fixed), points, fixed.shape[1])),
    )


def gradients(
    network: Recurrence, daily: np.ndarray, lengths: np.ndarray, fixed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Derivatives of each customer's probability by their inputs: back-propagation through time."""
    trace: list[TracedStep] = []
    hidden, _ = network.run(daily, lengths, trace)
    probabilities = network.probabilities(hidden, fixed)
    by_head = np.outer(network.output_weights, probabilities * (1 - probabilities))
    by_joined = network.head_weights.T @ (by_head * (1 - network.head(hidden, fixed) ** 2))
    by_hidden = by_joined[: network.units, longest_first(lengths)]
    by_cell, by_daily = np.zeros_like(by_hidden), np.zeros_like(daily)
    for traced in reversed(trace):
        running = len(traced.steps)
        admit, keep, candidate, emit = traced.gates
        squashed = np.tanh(keep * traced.cell_before + admit * candidate)
        by_new_cell = by_cell[:, :running] + by_hidden[:, :running] * emit * (1 - squashed**2)
        by_sums = np.vstack(
            [
                by_new_cell * candidate * admit * (1 - admit),
                by_new_cell * traced.cell_before * keep * (1 - keep),
                by_new_cell * admit * (1 - candidate**2),
                by_hidden[:, :running] * squashed * emit * (1 - emit),
            ]
        )
        by_daily[:, traced.steps] = network.input_weights.T @ by_sums
        by_hidden[:, :running] = network.hidden_weights.T @ by_sums
        by_cell[:, :running] = by_new_cell * keep
    return by_daily, by_joined[network.units :]
