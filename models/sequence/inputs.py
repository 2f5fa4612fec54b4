"""Turn daily vectors and fixed attributes into the network's inputs, in which zero is the average."""

from dataclasses import dataclass, replace

import numba
import numpy as np

from churnwatch.models.base import CATEGORICAL, Features
from churnwatch.models.linear import signed_log
from churnwatch.models.sequence.open_day import MAX_METRICS, MEAN, REPEATS
from churnwatch.models.sequence.sequences import HISTORY_DAYS, NOT_LOGGED, Sequences, log_scale
from churnwatch.models.sequence.topics import Topics

MAX_ATTRIBUTES = 16
MAX_LEVELS = 8
_PROFILE = "profile_"
_MIN_SHARE_OF_A_LEVEL = 0.02
_MAX_DEVIATIONS = np.float32(5)
# A rare flag or topic would otherwise be magnified until it drowned the other inputs.
_MIN_SCALE_OF_SHARES = 0.25
_MIN_SCALE = 1e-3
_LOG_DAYS = np.log1p(np.arange(HISTORY_DAYS + 1, dtype=np.float32))


@dataclass(frozen=True)
class Scaler:
    """Standardises the rows of an input by observation matrix. A missing value becomes the average."""

    centres: np.ndarray
    scales: np.ndarray

    @classmethod
    def fit(cls, raw: np.ndarray, measured: np.ndarray) -> "Scaler":
        """`measured` marks the inputs that have units of their own, unlike flags, shares and counts."""
        known = [row[~np.isnan(row)].astype(np.float64) for row in raw]
        centres = np.array([row.mean() if len(row) else 0 for row in known], np.float32)
        scales = np.array([row.std() if len(row) else 1 for row in known])
        floors = np.where(measured, _MIN_SCALE, _MIN_SCALE_OF_SHARES)
        return cls(centres, np.maximum(scales, floors).astype(np.float32))

    def apply(self, raw: np.ndarray) -> np.ndarray:
        raw -= self.centres[:, None]
        raw /= self.scales[:, None]
        np.clip(raw, -_MAX_DEVIATIONS, _MAX_DEVIATIONS, out=raw)
        np.copyto(raw, 0, where=np.isnan(raw))
        return raw


_UNFITTED = Scaler(np.zeros(0), np.zeros(0))


@dataclass(frozen=True)
class DayEncoder:
    """A step's inputs: each metric, whether it rose or fell and whether it was logged; counts; the gap; topics."""

    metrics: list[str]
    counts: list[str]
    topics: Topics
    scaler: Scaler

    @classmethod
    def fit(cls, sequences: Sequences, topics: Topics) -> "DayEncoder":
        used = sorted(name for name in sequences.channels if (sequences.channel(name) != NOT_LOGGED).any())
        metrics = [name.removeprefix(MEAN) for name in used if name.startswith(MEAN)][:MAX_METRICS]
        counts = [name for name in used if not name.startswith((MEAN, REPEATS))]
        encoder = cls(metrics, counts, topics, _UNFITTED)
        raw = encoder._raw(sequences, sequences.gaps(), encoder.nothing_logged(len(sequences)))
        return replace(encoder, scaler=Scaler.fit(raw, np.arange(len(raw)) < len(metrics)))

    def names(self) -> list[str]:
        return [
            *self.metrics,
            *(f"{metric} up or down" for metric in self.metrics),
            *(f"{metric} logged" for metric in self.metrics),
            *(" ".join(reversed(name.split(":"))) for name in self.counts),
            "gap before the day",
            *(f"{topic} {pooling}" for pooling in ("mean", "max") for topic in self.topics.names()),
        ]

    def nothing_logged(self, customers: int) -> np.ndarray:
        return np.full((len(self.metrics), customers), NOT_LOGGED, np.int16)

    def encode(self, sequences: Sequences) -> np.ndarray:
        """Input by step."""
        return self.resume(sequences, sequences.gaps(), self.nothing_logged(len(sequences)))

    def resume(self, sequences: Sequences, gaps: np.ndarray, last_logged: np.ndarray) -> np.ndarray:
        """Encode steps that follow earlier ones. `last_logged`, metric by customer, is updated in place."""
        return self.scaler.apply(self._raw(sequences, gaps, last_logged))

    def _raw(self, sequences: Sequences, gaps: np.ndarray, last_logged: np.ndarray) -> np.ndarray:
        means, changes, times = [], [], []
        for metric, last in zip(self.metrics, last_logged, strict=True):
            codes = sequences.channel(MEAN + metric)
            logged = codes != NOT_LOGGED
            means.append(np.where(logged, log_scale(codes), np.nan))
            previous = _previous_values(codes, sequences.offsets, last)
            changes.append(np.where(previous != NOT_LOGGED, np.sign(means[-1] - log_scale(previous)), np.nan))
            times.append(logged + log_scale(sequences.channel(REPEATS + metric)))
        counts = [log_scale(sequences.channel(name)) for name in self.counts]
        shares = self.topics.daily_shares(sequences.words, sequences.word_offsets)
        return np.vstack([*means, *changes, *times, *counts, _log_days(gaps), shares])


@dataclass(frozen=True)
class AttributeEncoder:
    """The inputs that join the LSTM's output: profile attributes, and the silence since the last step."""

    numbers: list[str]
    levels: dict[str, np.ndarray]  # the codes of each category's commonest levels
    scaler: Scaler

    @classmethod
    def fit(cls, features: Features, silences: np.ndarray) -> "AttributeEncoder":
        varying = [name for name in sorted(features) if len(np.unique(features[name])) > 1]
        numbers = [name for name in varying if name.startswith(_PROFILE)][:MAX_ATTRIBUTES]
        categories = [name for name in varying if name.startswith(CATEGORICAL + _PROFILE)][:MAX_ATTRIBUTES]
        encoder = cls(numbers, {name: _common_levels(features[name]) for name in categories}, _UNFITTED)
        raw = encoder._raw(features, silences)
        return replace(encoder, scaler=Scaler.fit(raw, np.arange(len(raw)) < len(numbers)))

    def names(self) -> list[str]:
        """The variable behind each input; the levels of a category share its name."""
        features = [*self.numbers, *(name for name, levels in self.levels.items() for _ in levels)]
        attributes = (name.removeprefix(CATEGORICAL).removeprefix(_PROFILE) for name in features)
        return [*(f"profile {name}" for name in attributes), "days of silence"]

    def encode(self, features: Features, silences: np.ndarray) -> np.ndarray:
        """Input by customer."""
        return self.scaler.apply(self._raw(features, silences))

    def _raw(self, features: Features, silences: np.ndarray) -> np.ndarray:
        missing = np.full(len(silences), np.nan, np.float32)
        numbers = [signed_log(features.get(name, missing)) for name in self.numbers]
        flags = [levels[:, None] == features.get(name, missing) for name, levels in self.levels.items()]
        return np.vstack([*numbers, *flags, _log_days(silences)])


@numba.njit(cache=True)
def _previous_values(codes: np.ndarray, offsets: np.ndarray, last: np.ndarray) -> np.ndarray:
    previous = np.empty_like(codes)
    for customer in range(len(last)):
        for step in range(offsets[customer], offsets[customer + 1]):
            previous[step] = last[customer]
            last[customer] = codes[step] if codes[step] != NOT_LOGGED else last[customer]
    return previous


def _common_levels(codes: np.ndarray) -> np.ndarray:
    levels, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
    return levels[commonest[counts[commonest] >= _MIN_SHARE_OF_A_LEVEL * len(codes)]]


def _log_days(days: np.ndarray) -> np.ndarray:
    return _LOG_DAYS.take(days, mode="clip")
