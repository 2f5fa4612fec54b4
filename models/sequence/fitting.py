"""Fit a predictor to labelled histories."""

import numpy as np

from churnwatch.models.base import Features
from churnwatch.models.sequence.inputs import AttributeEncoder, DayEncoder
from churnwatch.models.sequence.network import train
from churnwatch.models.sequence.predictor import Predictor
from churnwatch.models.sequence.sequences import Sequences
from churnwatch.models.sequence.topics import Topics

_EXAMPLES_FOR_SCALING = 2000


def fit_predictor(
    sequences: Sequences, attributes: Features, topics: Topics, labels: np.ndarray, held_out: np.ndarray, seed: int = 0
) -> Predictor:
    """The `held_out` examples decide when training stops."""
    for_scaling = np.random.default_rng(seed).permutation(len(sequences))[:_EXAMPLES_FOR_SCALING]
    days = DayEncoder.fit(sequences.take(for_scaling), topics)
    silences = sequences.silences()
    fixed = AttributeEncoder.fit(attributes, silences)
    network = train(days.encode(sequences), sequences.lengths, fixed.encode(attributes, silences), labels, held_out, seed)
    return Predictor(days, fixed, network)
