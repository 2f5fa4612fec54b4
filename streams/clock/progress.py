"""How far the sources have come in event time."""

from typing import TypedDict

import numpy as np

from churnwatch.schemas.config import Config
from churnwatch.schemas.packing import Saved
from churnwatch.schemas.times import FOREVER, MINUTE, NEVER, SECOND

_VOTES = 15
_GONE = 10 * MINUTE
_SETTLE = 2 * SECOND  # an idle partition must be seen idle this long after the others moved


class Report(TypedDict):
    """A router's word on one source partition."""

    offset: int  # everything before it is in the inboxes
    lag: int
    watermark: int  # most recent records have passed it
    latest: int  # two records have passed it
    idle: bool
    at: int  # wall time


class PartitionTime:
    """The event time of one partition. No single record moves it, nor one device with a wrong clock."""

    def __init__(self, window: int) -> None:
        self.watermark = self.latest = NEVER
        self._window = window
        self._highest = np.full(2, NEVER)
        self._times, self._keys = np.zeros(0, np.int64), np.zeros(0, np.uint64)

    def observe(self, times: np.ndarray, keys: np.ndarray) -> None:
        """Take records in offset order."""
        times, keys = times[times > NEVER], keys[times > NEVER]
        self._highest = np.sort(np.r_[self._highest, times[-_VOTES:]])[-2:]
        times, keys = np.r_[self._times, times], np.r_[self._keys, keys]
        windows = times // self._window  # a customer's burst in one window is one vote
        votes = np.r_[(keys[1:] != keys[:-1]) | (windows[1:] != windows[:-1]), True][: len(keys)]
        self._times, self._keys = times[votes][-_VOTES:], keys[votes][-_VOTES:]
        if len(self._times) >= 3:
            self.watermark = max(self.watermark, int(np.sort(self._times)[(len(self._times) - 1) // 2]))
        self.latest = max(self.watermark, int(self._highest[0]))


class Progress:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.watermark = NEVER
        self.now = NEVER
        self.partitions: dict[str, Report | None] = {}
        self.last_window = NEVER  # that holds a row
        self.seal: Saved | None = None
        self.proposal: list[int] | None = None  # a watermark, and when it was first possible

    def update(self, now: int, partitions: list[str], reports: dict[str, Report]) -> None:
        self.now = max(self.now, now)
        # A topic that a router does not see just now may not have been deleted.
        recent = [
            name for name, report in self.partitions.items() if report and self.now - report["at"] < _GONE
        ]
        self.partitions = {name: self.partitions.get(name) for name in sorted({*partitions, *recent})}
        for name, report in reports.items():
            known = self.partitions.get(name) or report
            if report["offset"] >= known["offset"]:  # a router that replays knows less than we do
                merged = self.partitions[name] = report.copy()
                merged["watermark"] = max(report["watermark"], known["watermark"])
                merged["latest"] = max(report["latest"], known["latest"])
        self._advance()

    def seal_at(self, until: int | None, offsets: dict[str, int]) -> None:
        """A promise that nothing before `until` follows these offsets. None is the end of the last window."""
        self.seal = {"until": until, "offsets": offsets}
        self._advance()

    def _advance(self) -> None:
        reports = {name: report for name, report in self.partitions.items() if report}
        unheard = {*self.partitions, *(self.seal["offsets"] if self.seal else ())} - reports.keys()
        if unheard or not reports:
            return
        busy, idle, sealed = [], [], 0
        for name, report in reports.items():
            if self.seal and report["offset"] >= self.seal["offsets"].get(name, 0):
                busy.append((self.seal["until"] or self.last_window) + self.config.grace)
                sealed += 1
            elif report["idle"]:
                idle.append(report)
            else:
                busy.append(min(report["watermark"], self.now))
        possible = min(busy) if busy else self._at_rest(idle)
        if self.seal and sealed == len(reports):
            self.seal = None
        seen_idle = min((report["at"] for report in idle), default=FOREVER)
        # An idle partition may have woken with the others, and its router may not have said so yet.
        if self.proposal and seen_idle >= self.proposal[1] + _SETTLE:
            self.watermark, self.proposal = max(self.watermark, min(self.proposal[0], possible)), None
        if not idle:
            self.watermark = max(self.watermark, possible)
        elif possible > self.watermark and not self.proposal:
            self.proposal = [possible, self.now]

    def _at_rest(self, idle: list[Report]) -> int:
        config = self.config
        reached = max(self.watermark, *(report["latest"] for report in idle))
        near = self.now - reached <= config.window + config.grace + config.idle_after + 2 * _SETTLE
        return self.now if near else reached

    def save(self) -> Saved:
        return {name: value for name, value in vars(self).items() if name != "config"}

    def load(self, saved: Saved) -> None:
        vars(self).update(saved)
