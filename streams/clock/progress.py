"""How far the sources have come in event time."""

from typing import TypedDict

import numpy as np

from churnwatch.schemas.config import Config
from churnwatch.schemas.packing import Saved
from churnwatch.schemas.times import FOREVER, NEVER, SECOND

_VOTES = 15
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

    def __init__(self) -> None:
        self.watermark = self.latest = NEVER
        self._times, self._keys = np.zeros(0, np.int64), np.zeros(0, np.uint64)

    def observe(self, times: np.ndarray, keys: np.ndarray) -> None:
        """Take records in offset order."""
        times, keys = np.r_[self._times, times[times > NEVER]], np.r_[self._keys, keys[times > NEVER]]
        last_of_run = np.r_[keys[1:] != keys[:-1], True][: len(keys)]
        # A run of one customer's records votes once for every so many.
        votes = last_of_run | (np.arange(len(keys)) % 50 == 49)
        self._times, self._keys = times[votes][-_VOTES:], keys[votes][-_VOTES:]
        if len(self._times) >= 3:
            ranked = np.sort(self._times)
            self.watermark = max(self.watermark, int(ranked[(len(ranked) - 1) // 2]))
            self.latest = max(self.latest, int(ranked[-2]))


class Progress:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.watermark = NEVER
        self.now = NEVER
        self.partitions: dict[str, Report | None] = {}
        self.seal: Saved | None = None
        self.proposal: list[int] | None = None  # a watermark, and when it was first possible

    def update(self, now: int, partitions: list[str], reports: dict[str, Report]) -> None:
        self.now = max(self.now, now)
        self.partitions = dict.fromkeys(partitions) | self.partitions
        for name, report in reports.items():
            known = self.partitions.get(name) or report
            if report["offset"] >= known["offset"]:  # a router that replays knows less than we do
                merged = self.partitions[name] = report.copy()
                merged["watermark"] = max(report["watermark"], known["watermark"])
                merged["latest"] = max(report["latest"], known["latest"])
        self._advance()

    def seal_at(self, until: int, offsets: dict[str, int]) -> None:
        """A producer's promise that nothing before `until` follows these offsets."""
        self.seal = {"until": until + self.config.grace, "offsets": offsets}
        self._advance()

    def _advance(self) -> None:
        reports = {name: report for name, report in self.partitions.items() if report}
        if not reports or len(reports) < len(self.partitions):
            return
        busy, idle = [], []
        for name, report in reports.items():
            if (
                self.seal
                and self.watermark < self.seal["until"]
                and report["offset"] >= self.seal["offsets"].get(name, FOREVER)
            ):
                busy.append(self.seal["until"])
            elif report["idle"]:
                idle.append(report)
            else:
                busy.append(min(report["watermark"], self.now))
        possible = min(busy) if busy else self._at_rest(idle)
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
