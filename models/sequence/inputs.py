"""Turn daily vectors and fixed attributes into the network's inputs, in which zero is the average."""

from dataclasses import dataclass, replace

import numba
import numpy as np
import polars as pl

from churnwatch.models.sequence.open_day import MAX_METRICS, MEAN, REPEATS
from churnwatch.models.sequence.sequences import HISTORY_DAYS, NOT_LOGGED, Sequences, log_scale
from churnwatch.models.sequence.topics import Topics

MAX_ATTRIBUTES = 16
MAX_LEVELS = 8
_MIN_EXAMPLES_PER_LEVEL = 20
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
    """The inputs that join the LSTM's output: the silence since the last step, and fixed attributes."""

    numbers: list[str]
    levels: dict[str, list[str]]
    scaler: Scaler

    @classmethod
    def fit(cls, attributes: pl.DataFrame, silences: np.ndarray) -> "AttributeEncoder":
        varying = [attributes[name] for name in sorted(attributes.columns) if attributes[name].n_unique() > 1]
        numbers = [column.name for column in varying if column.dtype.is_numeric()][:MAX_ATTRIBUTES]
        texts = [column for column in varying if not column.dtype.is_numeric()][:MAX_ATTRIBUTES]
        encoder = cls(numbers, {column.name: _common_levels(column) for column in texts}, _UNFITTED)
        raw = encoder._raw(attributes, silences)
        return replace(encoder, scaler=Scaler.fit(raw, np.arange(len(raw)) < len(numbers)))

    def names(self) -> list[str]:
        """The variable behind each input; the levels of an attribute share its name."""
        by_level = [name for name, levels in self.levels.items() for _ in levels]
        return [*self.numbers, *by_level, "days of silence"]

    def encode(self, attributes: pl.DataFrame, silences: np.ndarray) -> np.ndarray:
        """Input by customer."""
        return self.scaler.apply(self._raw(attributes, silences))

    def _raw(self, attributes: pl.DataFrame, silences: np.ndarray) -> np.ndarray:
        def column(name: str, dtype: type[pl.DataType]) -> pl.Series:
            if name not in attributes.columns:
                return pl.Series([None], dtype=dtype).new_from_index(0, len(silences))
            return attributes[name].cast(dtype, strict=False)

        numbers = [np.arcsinh(column(name, pl.Float32).to_numpy().clip(-1e30, 1e30)) for name in self.numbers]
        flags = [
            column(name, pl.String).eq_missing(level).to_numpy()
            for name, levels in self.levels.items()
            for level in levels
        ]
        return np.vstack([*numbers, *flags, _log_days(silences)])


@numba.njit(cache=True)
def _previous_values(codes: np.ndarray, offsets: np.ndarray, last: np.ndarray) -> np.ndarray:
    previous = np.empty_like(codes)
    for customer in range(len(last)):
        for step in range(offsets[customer], offsets[customer + 1]):
            previous[step] = last[customer]
            last[customer] = codes[step] if codes[step] != NOT_LOGGED else last[customer]
    return previous


def _common_levels(column: pl.Series) -> list[str]:
    counts = column.cast(pl.String).alias("level").drop_nulls().value_counts()
    common = counts.filter(pl.col("count") >= _MIN_EXAMPLES_PER_LEVEL).sort("count", "level", descending=True)
    return common["level"].head(MAX_LEVELS).to_list()


def _log_days(days: np.ndarray) -> np.ndarray:
    return _LOG_DAYS.take(days, mode="clip")
