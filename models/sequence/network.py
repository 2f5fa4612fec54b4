"""The network in torch, for training."""

from dataclasses import astuple

import numpy as np
import torch
from torch import nn

from churnwatch.models.sequence.recurrence import Recurrence

UNITS = 16
HEAD_UNITS = 16
_LONGEST_FIRST_MEMORY = 20  # steps
_HEAD_PARAMETERS = ("head.weight", "head.bias", "output.weight", "output.bias")


class Network(nn.Module):
    def __init__(self, daily_inputs: int, fixed_inputs: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(daily_inputs, UNITS, batch_first=True)
        self.head = nn.Linear(UNITS + fixed_inputs, HEAD_UNITS)
        self.output = nn.Linear(HEAD_UNITS, 1)
        # Memories start with a range of spans, so that distant days get gradients too.
        with torch.no_grad():
            forget_biases = self.lstm.get_parameter("bias_hh_l0")[UNITS : 2 * UNITS]
            forget_biases.copy_(torch.linspace(0, np.log(_LONGEST_FIRST_MEMORY), UNITS))

    def forward(self, daily: torch.Tensor, lengths: torch.Tensor, fixed: torch.Tensor) -> torch.Tensor:
        """Log-odds of churn. `daily` is customer by step by input, and is masked beyond `lengths`."""
        outputs, _ = self.lstm(daily)
        hidden = outputs[torch.arange(len(lengths)), lengths - 1] * (lengths > 0)[:, None]
        return self.output(torch.tanh(self.head(torch.cat([hidden, fixed], dim=1))))[:, 0]

    def input_norms(self) -> torch.Tensor:
        """The size of the weights that leave each daily and fixed input."""
        daily, fixed = self.lstm.get_parameter("weight_ih_l0"), self.head.weight[:, UNITS:]
        return torch.cat([daily.norm(dim=0), fixed.norm(dim=0)])

    def export(self) -> Recurrence:
        arrays = {name: tensor.numpy().copy() for name, tensor in self.state_dict().items()}
        return Recurrence(
            np.hstack([arrays["lstm.weight_hh_l0"], arrays["lstm.weight_ih_l0"]]),
            arrays["lstm.bias_ih_l0"] + arrays["lstm.bias_hh_l0"],
            *(arrays[name] for name in _HEAD_PARAMETERS),
        )

    def adopt(self, weights: Recurrence) -> None:
        """The inverse of `export`."""
        gate_weights, gate_biases, *head = astuple(weights)
        arrays = {
            "lstm.weight_hh_l0": gate_weights[:, :UNITS],
            "lstm.weight_ih_l0": gate_weights[:, UNITS:],
            "lstm.bias_hh_l0": gate_biases,
            "lstm.bias_ih_l0": np.zeros_like(gate_biases),
            **dict(zip(_HEAD_PARAMETERS, head, strict=True)),
        }
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
