"""Fit a predictor to labelled histories."""

import numpy as np
import polars as pl

from churnwatch.models.sequence.inputs import AttributeEncoder, DayEncoder
from churnwatch.models.sequence.network import train
from churnwatch.models.sequence.predictor import Predictor
from churnwatch.models.sequence.sequences import Sequences
from churnwatch.models.sequence.topics import Topics

_HELD_OUT_SHARE = 0.15
_MAX_HELD_OUT = 1500
_EXAMPLES_FOR_SCALING = 2000


def fit_predictor(
    sequences: Sequences,
    attributes: pl.DataFrame,
    topics: Topics,
    customers: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    seed: int = 0,
) -> Predictor:
    """`customers` says whose each example is: one customer's examples are held out together or not at all."""
    random = np.random.default_rng(seed)
    days = DayEncoder.fit(sequences.take(random.permutation(len(sequences))[:_EXAMPLES_FOR_SCALING]), topics)
    fixed = AttributeEncoder.fit(attributes, sequences.silences())
    network = train(
        days.encode(sequences),
        sequences.lengths,
        fixed.encode(attributes, sequences.silences()),
        labels,
        weights,
        _held_out(customers, random),
        seed,
    )
    return Predictor(days, fixed, network)


def _held_out(customers: np.ndarray, random: np.random.Generator) -> np.ndarray:
    distinct, positions = np.unique(customers, return_inverse=True)
    if len(distinct) < 2:
        raise ValueError(f"the sequence model needs examples of at least 2 customers, not {len(distinct)}")
    share = min(_HELD_OUT_SHARE, _MAX_HELD_OUT / len(customers))
    return random.permutation(len(distinct))[positions] < share * len(distinct)
