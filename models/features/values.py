"""Summaries of whatever numbers and categories the events carry."""

import numpy as np
import polars as pl
from numba import njit

from churnwatch.models.base import CATEGORICAL, Events, Features, Level, Tracker
from churnwatch.models.prefetch import AHEAD, prefetch
from churnwatch.schemas.events import CATEGORY, EVENT_STREAMS, NUMBER
from churnwatch.schemas.times import NEVER

MAX_TRACKED = 32  # columns of one stream; later ones are not features
_PREFIX = "value."
_SUMMARY = np.dtype(
    [("at", "i8"), ("last", "f4"), ("count", "f4"), ("total", "f4"), ("max", "f4"), ("recent", "f4")]
)


def extra_columns(frame: pl.DataFrame) -> list[str]:
    """The number and category columns that hold a value."""
    names = (name for name in frame.columns if name.startswith((NUMBER, CATEGORY)))
    return sorted(name for name in names if frame[name].null_count() < frame.height)


class ValueTracker(Tracker):
    name = "values"

    def apply(self, events: Events) -> None:
        customers = self.memory.customers
        for stream in (stream for stream in EVENT_STREAMS if stream in events):
            frame = events[stream]
            if stream == "app_logs":
                frame = frame.filter(frame["active"])  # a received message says nothing of the customer
                lengths = frame["text"].str.len_chars().cast(pl.Float32)
                frame = frame.with_columns(lengths.alias(f"{NUMBER}text_length"))
            rows, times = frame["row"].to_numpy(writable=True), frame["ts"].to_numpy(writable=True)
            for column in extra_columns(frame):
                name = f"{_PREFIX}{stream}.{column}"
                if name not in customers and len(customers.names(f"{_PREFIX}{stream}.")) < MAX_TRACKED:
                    customers.add(name, _SUMMARY, (NEVER, np.nan, 0, 0, np.nan, 0))
                if name in customers:
                    values = frame[column].to_numpy(writable=True)
                    _summarise(customers[name], rows, times, values, self.memory.config.horizon)

    def features(self, level: Level, rows: np.ndarray) -> Features:
        features: Features = {}
        for name in self.memory.customers.names(_PREFIX) if level == "customer" else ():
            stream, column = name.removeprefix(_PREFIX).split(".", 1)
            summary = self.memory.customers[name].take(rows)
            label = f"{stream}_{column[len(NUMBER) :]}"
            if column.startswith(CATEGORY):
                features[CATEGORICAL + label] = summary["last"]
                continue
            known = np.where(summary["count"] > 0, np.float32(1), np.float32(np.nan))
            mean = summary["total"] / (summary["count"] * known)
            decay = np.exp((summary["at"] - self.memory.as_of) / self.memory.config.horizon)
            features |= {
                f"{label}_last": summary["last"],
                f"{label}_mean": mean,
                f"{label}_max": summary["max"],
                f"{label}_recent": summary["recent"] * decay.astype(np.float32) * known,
                f"{label}_trend": summary["last"] / (np.abs(mean) + 1),
            }
        return features


@njit(cache=True)
def _summarise(
    state: np.ndarray, rows: np.ndarray, times: np.ndarray, values: np.ndarray, horizon: int
) -> None:
    for at, value in enumerate(values):
        prefetch(state, rows[min(at + AHEAD, len(rows) - 1)])
        if np.isnan(value):
            continue
        own, ts = state[rows[at]], times[at]
        decay = np.exp(-abs(ts - own.at) / horizon)
        if ts >= own.at:
            own.at, own.last, own.recent = ts, value, own.recent * decay + value
        else:
            own.recent += value * decay
        own.max = max(own.max, value) if own.count else value
        own.count += 1
        own.total += value
