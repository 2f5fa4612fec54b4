"""Each customer's spells as the stream goes by: the covariates of this spell's start, and of earlier ones."""

import numpy as np
from numba import njit

from churnwatch.models.base import CATEGORICAL, PRIVATE, Events, Features, Level, Memory, Tracker
from churnwatch.models.features.columns import tracked_columns
from churnwatch.schemas.events import CATEGORY, EVENT_STREAMS
from churnwatch.schemas.times import DAY, NEVER

OWN = f"{PRIVATE}spell:"  # starts the name of each feature from here
TENURE = f"{OWN}days_into_spell"
_PREFIX = "spell."
_SPELL = np.dtype(
    [("start", "i8"), ("end", "i8"), ("number", "f4"), ("earlier_days", "f4"), ("days_away", "f4")]
)
# `current` and `earlier` are totals of a number, or the last value of a category.
_SUMMARY = np.dtype([("number", "f4"), ("first", "f4"), ("current", "f4"), ("earlier", "f4")])
_BLANK = (-1, np.nan, np.nan, np.nan)


class SpellTracker(Tracker):
    """Follows the shared billing or rhythm state, which decides where a spell ends."""

    name = "survival"

    def __init__(self, memory: Memory) -> None:
        super().__init__(memory)
        memory.customers.add("spell", _SPELL, (NEVER, NEVER, -1, 0, 0))

    def apply(self, events: Events) -> None:
        customers = self.memory.customers
        frames = {stream: events[stream] for stream in EVENT_STREAMS if stream in events}
        if "app_logs" in frames:
            frames["app_logs"] = frames["app_logs"].filter(frames["app_logs"]["active"])
        if self.memory.config.churn == "inactivity":
            self._follow_activity(frames)
        elif "transactions" in frames:
            self._follow_billing(frames["transactions"]["row"].to_numpy())
        for stream, frame in frames.items():
            rows = frame["row"].to_numpy(writable=True)
            for column, state in tracked_columns(frame, customers, f"{_PREFIX}{stream}.", _SUMMARY, _BLANK):
                values = column.to_numpy(writable=True)
                _summarise(state, customers["spell"], rows, values, column.name.startswith(CATEGORY))

    def _follow_billing(self, rows: np.ndarray) -> None:
        billing = self.memory.customers["billing"].take(rows)
        known = billing["expiry"] > NEVER
        self._follow(
            rows[known], *(billing[name][known] for name in ("spells_lapsed", "spell_start", "expiry"))
        )

    def _follow_activity(self, frames: Events) -> None:
        for frame in frames.values():
            active = frame["active"].to_numpy()
            rows, times = frame["row"].to_numpy()[active], frame["ts"].to_numpy()[active]
            rhythm = self.memory.customers["rhythm"]
            self._follow(
                rows, rhythm["lapses"][rows], times, rhythm["last"][rows] + self.memory.config.horizon
            )

    def _follow(self, rows: np.ndarray, numbers: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> None:
        columns = rows.astype(np.int64), numbers.astype(np.float32), starts, ends
        _follow(self.memory.customers["spell"], *columns)

    def features(self, level: Level, rows: np.ndarray) -> Features:
        if level == "edge":
            return {}
        customers = self.memory.customers
        spell = customers["spell"].take(rows)
        opened = spell["start"] > NEVER
        tenure = np.where(opened, (self.memory.as_of - spell["start"]) / DAY, np.nan).astype(np.float32)
        features = {name: np.ascontiguousarray(spell[name]) for name in ("earlier_days", "days_away")}
        features["earlier_churns"] = np.maximum(spell["number"], 0)
        for name in customers.names(_PREFIX):
            stream, column = name.removeprefix(_PREFIX).split(".", 1)
            label, is_category = f"{stream}_{column[len(CATEGORY) :]}", column.startswith(CATEGORY)
            first, current, earlier = _describe(customers[name].take(rows), spell, tenure, is_category)
            if is_category:
                features |= {f"{CATEGORICAL}{label}_first": first, f"{CATEGORICAL}{label}_earlier": earlier}
            else:
                features |= {
                    f"{label}_first": first,
                    f"{label}_daily": current,
                    f"{label}_earlier_daily": earlier,
                }
        return {OWN + name: column for name, column in features.items()} | {TENURE: tenure}


@njit(cache=True)
def _follow(
    state: np.ndarray, rows: np.ndarray, numbers: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> None:
    for at, row in enumerate(rows):
        own, start = state[row], starts[at]
        if numbers[at] != own.number and start > own.end:
            if own.number >= 0:
                own.earlier_days += (own.end - own.start) / DAY
                own.days_away = (start - own.end) / DAY
            own.number, own.start = numbers[at], start
        elif start < own.start:  # the spell opened earlier, in another stream or in a late event
            earlier = (own.start - start) / DAY
            if own.number == 0 or earlier < own.days_away:
                own.start, own.days_away = start, max(own.days_away - earlier, 0)
        if numbers[at] == own.number:
            own.end = ends[at]


@njit(cache=True)
def _archive(current: float, earlier: float, is_category: bool) -> float:
    if np.isnan(current):
        return earlier
    return current if is_category or np.isnan(earlier) else current + earlier


@njit(cache=True)
def _summarise(
    state: np.ndarray, spells: np.ndarray, rows: np.ndarray, values: np.ndarray, is_category: bool
) -> None:
    for at, value in enumerate(values):
        own, number = state[rows[at]], spells[rows[at]].number
        if np.isnan(value) or number < 0:
            continue
        if own.number == number:
            own.current = _archive(value, own.current, is_category)
        else:
            own.earlier = _archive(own.current, own.earlier, is_category)
            own.number, own.first, own.current = number, value, value


@njit(cache=True)
def _describe(summaries: np.ndarray, spells: np.ndarray, tenure: np.ndarray, is_category: bool) -> np.ndarray:
    """The spell's first value, its daily mean, and earlier spells' daily mean or last category."""
    columns = np.full((3, len(spells)), np.nan, np.float32)
    for at in range(len(spells)):
        own, earlier = summaries[at], summaries[at].earlier
        if own.number == spells[at].number:
            columns[0, at], columns[1, at] = own.first, own.current / (tenure[at] + 1)
        else:
            earlier = _archive(own.current, earlier, is_category)
        columns[2, at] = earlier if is_category else earlier / max(spells[at].earlier_days, 1)
    return columns
