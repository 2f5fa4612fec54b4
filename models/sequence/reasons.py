"""Plain words for the logs and messages that raised a customer's score."""

import numpy as np

from churnwatch.models.sequence.attribution import Attributions
from churnwatch.models.sequence.inputs import DayEncoder
from churnwatch.models.sequence.sequences import Sequences
from churnwatch.models.sequence.topics import Topics
from churnwatch.schemas.outputs import Reason

MIN_EFFECT = 0.05  # log-odds
_MIN_PART = 0.2  # of all that the model adds
_MIN_SHARE = 0.5  # of a message, for it to be about a topic
_MAX_NAME = 60


def harmless_topics(topics: Topics, sequences: Sequences, surprise: np.ndarray) -> list[int]:
    """Those whose writers churn no more than expected. `surprise` is each label less its probability."""
    writers = sequences.totals(_wrote(topics, sequences)) > 0
    return np.flatnonzero(writers @ (surprise - surprise.mean()) <= 0).tolist()


def word_reasons(
    days: DayEncoder, attributions: Attributions, harmless: list[int]
) -> list[list[tuple[float, Reason]]]:
    """The strongest metric and topic of each customer. Rhythm and profile are left to `activity`."""
    sequences, reasons = attributions.sequences, [list[tuple[float, Reason]]() for _ in attributions.fixed.T]

    least = np.maximum(_MIN_PART * sum(attributions.by_variable().values()), MIN_EFFECT)
    for customer, metric, effect in _strongest(sequences.totals(days.by_metric(attributions.daily)), least):
        text = f"the recent pattern of {days.metrics[metric][:_MAX_NAME]} is one with more churn"
        reasons[customer].append((effect, Reason("log_pattern", None, text)))
    # Not writing about a topic has an effect too, but "wrote about" would be untrue of it.
    wrote = _wrote(days.topics, sequences)
    wrote[harmless] = False  # their credit is only a share of what the other inputs do
    day_counts, effects = sequences.totals(wrote), sequences.totals(days.by_topic(attributions.daily) * wrote)
    for customer, topic, effect in _strongest(effects, least):
        count, words = day_counts[topic, customer], ", ".join(days.topics.top_words[topic][:3])
        text = f"wrote about {words or f'topic {topic + 1}'} on {count:.0f} day{'s' * (count != 1).item()}"
        reasons[customer].append((effect, Reason("message_topic", float(count), text)))
    return reasons


def _wrote(topics: Topics, sequences: Sequences) -> np.ndarray:
    """Topic by step."""
    return topics.daily_shares(sequences.words, sequences.word_offsets)[len(topics) :] >= _MIN_SHARE


def _strongest(effects: np.ndarray, least: np.ndarray) -> list[tuple[int, int, float]]:
    """Customer, variable and effect, for each customer whose largest effect is worth a mention."""
    largest = effects.max(axis=0, initial=0)
    mentioned = np.flatnonzero(largest >= least).tolist()
    return [(at, int(effects[:, at].argmax()), float(largest[at])) for at in mentioned]
