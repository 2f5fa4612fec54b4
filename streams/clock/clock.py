"""Closes windows: *seal* (apply and exchange), *score*, then *alert* once the budget's cut-off is known."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from churnwatch.models.base import LEVELS, Level
from churnwatch.schemas.config import Config
from churnwatch.schemas.events import EVENT_STREAMS
from churnwatch.schemas.packing import Saved
from churnwatch.schemas.times import DAY, HOUR, NEVER
from churnwatch.streams.clock.outages import OutageWatch
from churnwatch.streams.clock.progress import Progress, Report
from churnwatch.streams.clock.shelf import Shelf
from churnwatch.streams.messages import TRAINER, Effects, Send, Show

# Each subject is sampled about four times a horizon, within these bounds on the total.
_EXAMPLES_PER_HORIZON = (12_000, 60_000)
_KEPT_ALARMS = 200
_KEPT_CLOSES = 120
_SHOWN_ITEMS = 10
_NO_SKILL = "the score is no better than chance"
_EXPORT_BYTES = 2**19
_SHOWN = ("as_of", "phase", "population", "counts", "paused", "alarms", "closes")


@dataclass
class ClockState:
    as_of: int = NEVER  # the window being closed, or the last one
    phase: str = "open"  # then seal, model (only while waiting for the trainer) and score
    replies: dict[str, Saved] = field(default_factory=dict)
    occupied: list[int] = field(default_factory=list)  # ends of coming windows that hold rows
    dormant: bool = True  # nobody to score or label, so empty windows are skipped
    streams: list[str] = field(default_factory=list)
    population: dict[str, int] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    asked_at: int = NEVER
    awaiting: bool = False
    waiting_since: int | None = None
    answer: Saved | None = None
    prior_shifts: dict[Level, float] = field(default_factory=dict)
    credit: float = 0.0  # alerts that the budget allows
    paused: bool = False
    withheld: str | None = "no window has closed"  # why alerts are not being sent
    alarms: list[Saved] = field(default_factory=list)
    closes: list[Saved] = field(default_factory=list)


class Clock:
    def __init__(self, config: Config, live: bool) -> None:
        self.config, self.live = config, live
        self.state = ClockState()
        self.progress = Progress(config)
        self.outages = OutageWatch(config)
        self.shelf = Shelf()

    def on_progress(
        self, now: int, partitions: list[str], reports: dict[str, Report], windows: list[int]
    ) -> Effects:
        if windows:
            self.state.occupied = sorted({*self.state.occupied, *windows})
            self.progress.last_window = max(self.progress.last_window, *windows)
        self.progress.update(now, partitions, reports)
        yield from self._proceed()

    def on_seal(self, until: int | None, offsets: dict[str, int]) -> Effects:
        self.progress.seal_at(until, offsets)
        yield from self._proceed()

    def on_sealed(self, shard: int, **reply: object) -> Effects:
        state = self.state
        if replies := self._gathered(shard, reply):
            totals = {part: _total(replies, part) for part in ("volumes", "population", "counts")}
            state.streams = sorted({*state.streams, *totals["volumes"]})
            state.population, state.counts = totals["population"], totals["counts"]
            state.dormant = not any(state.population.values()) and not any(r["labelling"] for r in replies)
            volumes = {
                stream: totals["volumes"].get(stream, 0)
                for stream in EVENT_STREAMS
                if stream in state.streams
            }
            start = self.config.calendar.window_start(state.as_of)
            for code, text in (
                () if self.config.keeps_state_only else self.outages.observe(start, state.as_of, volumes)
            ):
                self._alarm(code, text)
            state.phase = "open" if self.config.keeps_state_only else "model"
            yield from self._proceed()

    def on_trained(self, as_of: int, **answer: Any) -> Effects:
        if self.state.awaiting and as_of == self.state.asked_at:
            self.state.answer = answer
            yield from self._proceed()
        elif answer["bundle"]:  # it timed out, but is still the best there is
            self.shelf.add(answer["bundle"])

    def on_scored(self, shard: int, **reply: object) -> Effects:
        state = self.state
        if replies := self._gathered(shard, reply):
            state.withheld = self._why_withheld(replies[0])
            self._remember(replies)
            cutoff = None if state.withheld else self._spend(pl.concat([r["candidates"] for r in replies]))
            items = _riskiest_items([reply["items"] for reply in replies])
            yield from self._tick(
                "alert", cutoff=cutoff, sending=not state.withheld, fresh=self._is_fresh(), items=items
            )
            every = self.config.train_every
            if not state.awaiting and state.as_of // every > state.asked_at // every:
                state.asked_at, state.awaiting, state.answer = state.as_of, True, None
                request = {"as_of": state.as_of, "streams": state.streams, "outages": self.outages.outages}
                yield Send(TRAINER, "train", request)
            state.phase = "open"
            yield from self._proceed()

    def on_pause(self, paused: bool) -> Effects:
        self.state.paused = paused
        yield from self._tick("pause", paused=paused)

    def on_models(self, request: str) -> Effects:
        yield Show(request, self.shelf.listing())

    def on_pin(self, version: str | None, request: str) -> Effects:
        """Hold a version, or the one before the current with "previous"; None follows the trainer again."""
        wanted = self.shelf.previous() if version == "previous" else version
        known = version is None or bool(wanted and self.shelf.find(wanted))
        self.shelf.pinned = wanted if known else self.shelf.pinned
        yield Show(request, {"known": known, "pinned": self.shelf.pinned})

    def on_export(self, version: str | None, start: int, request: str) -> Effects:
        bundle = self.shelf.find(version) or {"version": None, "packed": b""}
        yield Show(
            request, {"version": bundle["version"], "part": bundle["packed"][start : start + _EXPORT_BYTES]}
        )

    def on_import(self, packed: bytes, request: str) -> Effects:
        self.shelf.add(packed)
        yield Send(TRAINER, "adopt", {"packed": packed})
        yield Show(request, self.shelf.listing())

    def status(self) -> Saved:
        state, progress = self.state, self.progress
        return {
            **{name: getattr(state, name) for name in _SHOWN},
            "withheld": "paused" if state.paused else state.withheld,
            "watermark": progress.watermark,
            "sealing": progress.seal is not None,
            "model_version": self.shelf.in_use,
            "pinned": self.shelf.pinned,
            "no_skill": state.withheld == _NO_SKILL,
            "sources": progress.partitions,
            "down": self.outages.down,
        }

    def _remember(self, replies: list[Saved]) -> None:
        state = self.state
        scored = state.population["customer"]
        mean = sum(reply["expected_churners"] for reply in replies) / scored if scored else None
        close = {
            "as_of": state.as_of,
            "scored": scored,
            "mean_risk": mean,
            "alerts": state.counts.get("alerts", 0),
        }
        state.closes = [*state.closes, close][-_KEPT_CLOSES:]

    def _proceed(self) -> Effects:
        state = self.state
        if state.phase == "model":
            yield from self._score()
        if (
            state.phase == "open"
            and (end := self._next_end())
            and end + self.config.grace <= self.progress.watermark
        ):
            state.as_of, state.phase = end, "seal"
            state.occupied = [window for window in state.occupied if window > end]
            yield from self._tick("seal", as_of=end)

    def _next_end(self) -> int | None:
        state = self.state
        following = NEVER if state.as_of == NEVER else self.config.calendar.window_end(state.as_of)
        if not state.dormant:
            return following
        return max(following, state.occupied[0]) if state.occupied else None

    def _score(self) -> Effects:
        state, config = self.state, self.config
        if state.awaiting and state.as_of >= state.asked_at + config.model_lag:
            if state.answer is None and not self._gave_up():
                return
            if state.answer and state.answer["bundle"]:
                self.shelf.add(state.answer["bundle"])
            state.prior_shifts |= state.answer["prior_shifts"] if state.answer else {}
            for code, text in state.answer["alarms"] if state.answer else ():
                self._alarm(code, text)
            state.awaiting, state.answer, state.waiting_since = False, None, None
        if packed := self.shelf.change():
            yield from self._tick("bundle", packed=packed)
        rates = {}
        for level in LEVELS:
            size = max(state.population[level], 1)
            rates[level] = (
                float(np.clip(4 * size, *_EXAMPLES_PER_HORIZON)) * config.window / config.horizon / size
            )
        allowance = config.alerts.budget * state.population["customer"] * config.window / DAY
        state.credit = state.credit % 1 + allowance  # unspent alerts are not saved up
        state.phase = "score"
        down = bool(self.outages.down)
        yield from self._tick(
            "score",
            streams=state.streams,
            rates=rates,
            prior_shifts=state.prior_shifts,
            source_down=down,
            wanted=int(state.credit),
        )

    def _gave_up(self) -> bool:
        state, now = self.state, self.progress.now
        state.waiting_since = state.waiting_since or now
        if self.live and self._is_fresh() and now - state.waiting_since > self.config.trainer_timeout:
            self._alarm("trainer_timeout", "the trainer did not answer in time; the current models stay")
            return True
        return False

    def _is_fresh(self) -> bool:
        """Whether this close is the present one, rather than history or a backlog."""
        config = self.config
        behind = config.alerts.catch_up_after or max(config.window, HOUR)
        allowed = min(config.alerts.expire_after, behind + config.grace)
        return not self.live or self.progress.now - self.state.as_of < allowed

    def _why_withheld(self, reply: Saved) -> str | None:
        never_in_time = self.live and self.config.grace >= self.config.alerts.expire_after
        reasons = {
            "grace is not shorter than alerts.expire_after": never_in_time,
            "catching up": not self._is_fresh(),
            "no model is trained yet": reply["basis"] == "prior",
            "a source is down": bool(self.outages.down),
            _NO_SKILL: not reply["beats_chance"],
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def _spend(self, candidates: pl.DataFrame) -> list[float | int] | None:
        """The rank and key of the last customer whom the budget covers."""
        candidates = candidates.sort("rank", "key", descending=True)
        if self.config.alerts.threshold is None:
            candidates = candidates.head(int(self.state.credit))
        return list(candidates.row(-1)) if candidates.height else None

    def _gathered(self, shard: int, reply: Saved) -> list[Saved]:
        replies = self.state.replies
        replies[str(shard)] = reply
        if len(replies) < self.config.shards:
            return []
        return [replies.pop(str(shard)) for shard in range(self.config.shards)]

    def _tick(self, kind: str, **body: object) -> Effects:
        return (Send(shard, kind, body) for shard in range(self.config.shards))

    def _alarm(self, code: str, text: str) -> None:
        alarm = {"as_of": self.state.as_of, "code": code, "text": text}
        self.state.alarms = [*self.state.alarms, alarm][-_KEPT_ALARMS:]

    def save(self) -> Saved:
        parts = {"progress": self.progress.save(), "outages": self.outages.save()}
        return parts | {"state": vars(self.state), "shelf": vars(self.shelf)}

    def load(self, saved: Saved) -> None:
        self.state, self.shelf = ClockState(**saved["state"]), Shelf(**saved["shelf"])
        self.progress.load(saved["progress"])
        self.outages.load(saved["outages"])


def _total(replies: list[Saved], part: str) -> dict[str, int]:
    total: Counter[str] = Counter()
    for reply in replies:
        total.update(reply[part])
    return dict(total)


def _riskiest_items(shards: list[Saved]) -> list[int]:
    """The keys of the items with the most expected churners over all shards."""
    keys, expected = (np.concatenate([shard[name] for shard in shards]) for name in ("keys", "expected"))
    distinct, positions = np.unique(keys, return_inverse=True)
    return distinct[np.argsort(-np.bincount(positions, expected))[:_SHOWN_ITEMS]].tolist()
