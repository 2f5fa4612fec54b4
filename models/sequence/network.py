"""The network in torch, and its training on a fixed budget."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from churnwatch.models.sequence.recurrence import Recurrence
from churnwatch.models.sequence.sequences import offsets_of

UNITS = 16
HEAD_UNITS = 16
_BATCH = 128
_MAX_UPDATES = 500
_MAX_EPOCHS = 20
_CHECKS = 8
_MAX_CHECKED = 3000
_LEARNING_RATE = 0.03
_WEIGHT_DECAY = 0.1
_INPUT_PENALTY = 0.001
_LONGEST_FIRST_MEMORY = 20
# Sequences of like length run together, so that little time goes on padding.
_LENGTH_GROUPS = (4, 24)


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

    def export(self) -> Recurrence:
        arrays = {name: tensor.numpy().copy() for name, tensor in self.state_dict().items()}
        return Recurrence(
            arrays["lstm.weight_ih_l0"],
            arrays["lstm.weight_hh_l0"],
            arrays["lstm.bias_ih_l0"] + arrays["lstm.bias_hh_l0"],
            arrays["head.weight"],
            arrays["head.bias"],
            arrays["output.weight"][0],
            arrays["output.bias"],
        )


@dataclass(frozen=True)
class _Examples:
    daily: np.ndarray  # step by input
    starts: np.ndarray
    lengths: np.ndarray
    fixed: np.ndarray  # example by input
    labels: np.ndarray
    weights: np.ndarray

    def loss(self, network: Network, chosen: np.ndarray) -> torch.Tensor:
        groups = np.digitize(self.lengths[chosen], _LENGTH_GROUPS, right=True)
        losses = [self._summed_loss(network, chosen[groups == group]) for group in np.unique(groups)]
        return torch.stack(losses).sum() / len(chosen)

    def _summed_loss(self, network: Network, chosen: np.ndarray) -> torch.Tensor:
        steps = self.starts[chosen, None] + np.arange(max(self.lengths[chosen].max(), 1))
        # The padding is whichever steps follow, as it is masked.
        arrays = self.daily.take(steps, axis=0, mode="clip"), self.lengths[chosen], self.fixed[chosen]
        return nn.functional.binary_cross_entropy_with_logits(
            network(*map(torch.from_numpy, arrays)),
            torch.from_numpy(self.labels[chosen]),
            torch.from_numpy(self.weights[chosen]),
            reduction="sum",
        )


def train(
    daily: np.ndarray,
    lengths: np.ndarray,
    fixed: np.ndarray,
    labels: np.ndarray,
    held_out: np.ndarray,
    seed: int,
) -> Recurrence:
    """Fit on the examples that are not `held_out`, and keep the weights that did best on those that are."""
    # Churners are drawn as often as the others and weighted back, which makes the gradients less noisy.
    frequencies = np.where(held_out, 1, 0.5 / np.where(labels, labels.mean(), 1 - labels.mean()))
    examples = _Examples(
        np.ascontiguousarray(daily.T),
        offsets_of(lengths)[:-1],
        lengths,
        np.ascontiguousarray(fixed.T),
        labels.astype(np.float32),
        (1 / frequencies).astype(np.float32),
    )
    torch.set_num_threads(1)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = Network(len(daily), len(fixed))
    base_rate = torch.tensor(labels.mean())
    nn.init.constant_(network.output.bias, torch.logit(base_rate, eps=1e-4).item())
    random = np.random.default_rng(seed)
    checked_on = random.permutation(np.flatnonzero(held_out))[:_MAX_CHECKED]
    return _descend(network, examples, _batches(frequencies * ~held_out, random), checked_on)


def _batches(frequencies: np.ndarray, random: np.random.Generator) -> np.ndarray:
    updates = int(np.clip(_MAX_EPOCHS * len(frequencies) // _BATCH, _CHECKS, _MAX_UPDATES))
    chances = frequencies / frequencies.sum()
    return random.choice(len(chances), (updates, _BATCH), p=chances)


def _descend(network: Network, examples: _Examples, batches: np.ndarray, held_out: np.ndarray) -> Recurrence:
    matrices = [parameter for parameter in network.parameters() if parameter.ndim > 1]
    biases = [parameter for parameter in network.parameters() if parameter.ndim == 1]
    optimiser = torch.optim.AdamW(
        [{"params": matrices, "weight_decay": _WEIGHT_DECAY}, {"params": biases, "weight_decay": 0}],
        _LEARNING_RATE,
        fused=True,
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(batches))
    checked = []
    for stretch in np.array_split(batches, _CHECKS):
        for batch in stretch:
            optimiser.zero_grad()
            # A group lasso: an input that says nothing about churn loses all its weights.
            penalty = _INPUT_PENALTY * network.lstm.get_parameter("weight_ih_l0").norm(dim=0).sum()
            (examples.loss(network, batch) + penalty).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            schedule.step()
        with torch.no_grad():
            checked.append((examples.loss(network, held_out).item(), network.export()))
    return min(checked, key=lambda check: check[0])[1]
