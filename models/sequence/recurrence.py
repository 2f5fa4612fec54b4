"""The trained network in numpy, so that shards score and explain without importing torch.

Matrices are unit by customer, which keeps each gate contiguous.
"""

from dataclasses import dataclass

import numpy as np

from churnwatch.models.sequence.sequences import offsets_of


@dataclass(frozen=True)
class Recurrence:
    """An LSTM, with gates in torch's order (input, forget, candidate, output), and a two-layer head."""

    input_weights: np.ndarray
    hidden_weights: np.ndarray
    gate_biases: np.ndarray
    head_weights: np.ndarray  # over the hidden state, then the fixed inputs
    head_biases: np.ndarray
    output_weights: np.ndarray
    output_bias: np.ndarray

    @property
    def units(self) -> int:
        return self.hidden_weights.shape[1]

    def step(self, inputs: np.ndarray, hidden: np.ndarray, cell: np.ndarray) -> np.ndarray:
        """Advance `hidden` and `cell` by one day, in place, and return the gates."""
        sums = self.input_weights @ inputs
        sums += self.hidden_weights @ hidden
        sums += self.gate_biases[:, None]
        admit, keep, candidate, emit = gates = sums.reshape(4, self.units, -1)
        _sigmoid(gates[:2])
        _sigmoid(emit)
        np.tanh(candidate, out=candidate)
        cell *= keep
        cell += admit * candidate
        np.multiply(emit, np.tanh(cell), out=hidden)
        return gates

    def run(
        self, inputs: np.ndarray, lengths: np.ndarray, trace: "list[TracedStep] | None" = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The hidden and cell states after whole sequences, whose steps lie end to end in `inputs`."""
        order = longest_first(lengths)
        starts, by_step = offsets_of(lengths)[order], np.ascontiguousarray(inputs.T)
        hidden, cell = np.zeros((2, self.units, len(lengths)), inputs.dtype)
        for day in range(lengths.max(initial=0)):
            running = np.count_nonzero(lengths > day)
            steps = starts[:running] + day
            before = cell[:, :running].copy()
            gates = self.step(by_step[steps].T, hidden[:, :running], cell[:, :running])
            if trace is not None:
                trace.append(TracedStep(steps, gates, before))
        restored = np.argsort(order)
        return hidden[:, restored], cell[:, restored]

    def head(self, hidden: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        sums = self.head_weights[:, : self.units] @ hidden
        sums += self.head_weights[:, self.units :] @ fixed
        sums += self.head_biases[:, None]
        return np.tanh(sums, out=sums)

    def probabilities(self, hidden: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        return _sigmoid(self.output_weights @ self.head(hidden, fixed) + self.output_bias)


@dataclass(frozen=True)
class TracedStep:
    """What back-propagation needs of one step, for the sequences still running, the longest first."""

    steps: np.ndarray
    gates: np.ndarray
    cell_before: np.ndarray


def longest_first(lengths: np.ndarray) -> np.ndarray:
    return np.argsort(-lengths, kind="stable")


def _sigmoid(values: np.ndarray) -> np.ndarray:
    """In place, by way of tanh, which cannot overflow."""
    values *= 0.5
    np.tanh(values, out=values)
    values *= 0.5
    values += 0.5
    return values
