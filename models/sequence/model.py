"""The sequence model as the engine sees it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from churnwatch.models.base import Batch, Model
from churnwatch.models.examples import Examples
from churnwatch.models.sequence.lexicon import read_spellings
from churnwatch.models.sequence.predictor import Predictor, chunks
from churnwatch.models.sequence.sequences import HISTORY_DAYS, Sequences
from churnwatch.models.sequence.tracker import EVIDENCE, HIDDEN, SILENCE, SPELLINGS, SequenceTracker
from churnwatch.schemas.packing import Saved, pack

MIN_PER_CLASS = 50
MAX_TRAINING_STEPS = 1_500_000
_SCORED_AT_ONCE = 4096
_DESCRIBED = 400
_POINTS_FOR_AVERAGES = 8


@dataclass(frozen=True)
class SequenceModel(Model):
    name = "sequence"
    needs = ("app_logs",)
    tracker = SequenceTracker

    predictor: Predictor

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.blake2s(pack("bundle", self.save())).hexdigest()

    @classmethod
    def fit(cls, examples: Examples, previous: Self | None) -> Self | None:
        examples = trainable(examples)
        held_out = examples.held_out
        if not examples.has_both_classes(MIN_PER_CLASS) or held_out.all() or not held_out.any():
            return None
        # Imported here because shards need none of torch, tomotopy and scikit-learn.
        from churnwatch.models.sequence.fitting import fit_predictor
        from churnwatch.models.sequence.topic_fitting import fit_topics

        sequences, frame = histories(examples), examples.frame
        topics = fit_topics(sequences, frame["key"].to_numpy(), read_spellings(frame[EVIDENCE + SPELLINGS]))
        return cls(fit_predictor(sequences, examples.batch.features, topics, examples.label, held_out))

    def predict(self, batch: Batch) -> np.ndarray:
        """Join the states that the tracker keeps with the fixed inputs. Without a state there is no history."""
        network = self.predictor.network
        silences = np.fmin(batch.matrix([SILENCE])[:, 0], HISTORY_DAYS).astype(np.int16)
        fixed = self.predictor.attributes.encode(batch.features, silences)
        units = [batch.features.get(f"{HIDDEN}{unit}", np.zeros(batch.size, np.float32)) for unit in range(network.units)]
        probabilities = np.empty(batch.size)
        for chunk in chunks(batch.size, _SCORED_AT_ONCE):
            hidden = np.array([unit[chunk] for unit in units])
            np.copyto(hidden, 0, where=np.isnan(hidden))
            probabilities[chunk] = network.probabilities(hidden, fixed[:, chunk])
        return probabilities

    def describe(self, examples: Examples) -> dict[str, Any]:
        """The topics, and the mean size of the attributions of recent examples, by variable and by day."""
        topics = self.predictor.days.topics
        described: dict[str, Any] = {"topics": topics.top_words, "coherence": topics.coherence}
        latest = trainable(examples)
        latest = latest.where(np.arange(len(latest)) >= len(latest) - _DESCRIBED)
        if not len(latest):
            return described
        attributions = self.predictor.attributions(histories(latest), latest.batch.features, _POINTS_FOR_AVERAGES)
        by_variable = _mean_sizes(attributions, "variable").sort("size", "variable", descending=[True, False])
        by_day = _mean_sizes(attributions.drop_nulls(), "days_ago").sort("days_ago")
        return described | {
            "attribution_by_variable": dict(by_variable.iter_rows()),
            "attribution_by_days_ago": {str(day): size for day, size in by_day.iter_rows()},
        }

    def save(self) -> Saved:
        return self.predictor.save()

    @classmethod
    def load(cls, saved: Saved) -> Self:
        return cls(Predictor.load(saved))


def trainable(examples: Examples) -> Examples:
    """The labelled examples that came with a history: the latest of them, if they hold too many days."""
    examples, ages = examples.labelled, EVIDENCE + "ages"
    if ages not in examples.frame.columns:
        return examples.where(pl.lit(False))
    return examples.where(pl.col(ages).list.len().cum_sum(reverse=True) <= MAX_TRAINING_STEPS)


def histories(examples: Examples) -> Sequences:
    evidence = examples.frame.select(pl.selectors.starts_with(EVIDENCE))
    return Sequences.from_frame(evidence.rename(lambda name: name.removeprefix(EVIDENCE)))


def _mean_sizes(attributions: pl.DataFrame, by: str) -> pl.DataFrame:
    """Each customer's attributions are added up first, so that those which cancel count for nothing."""
    sizes = attributions.group_by("customer", by, maintain_order=True).agg(size=pl.col("attribution").sum().abs())
    mean = pl.col("size").cast(pl.Float64).sum() / attributions["customer"].n_unique()
    return sizes.group_by(by, maintain_order=True).agg(mean.round(5))
