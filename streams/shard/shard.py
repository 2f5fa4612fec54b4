"""A shard: messages in, messages and records out, no I/O."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from churnwatch.models.base import LEVELS, Events, Level, Memory
from churnwatch.models.bundle import open_bundle
from churnwatch.models.features import TRACKERS
from churnwatch.models.features.plays import HISTORY
from churnwatch.models.keys import shard_of, uniform
from churnwatch.models.labels import LabelBook, ending_spells, scored_rows, subjects
from churnwatch.models.registry import chosen_models
from churnwatch.schemas.config import Config
from churnwatch.schemas.events import CALLS_RECEIVED
from churnwatch.schemas.packing import Saved
from churnwatch.schemas.times import DAY, NEVER
from churnwatch.streams.intake.decoder import rejected_frame
from churnwatch.streams.intake.sorting import stack
from churnwatch.streams.messages import CLOCK, TRAINER, Effects, Publish, Send, Show
from churnwatch.streams.router import REJECTED, Rows
from churnwatch.streams.shard.alerts import AlertDesk
from churnwatch.streams.shard.answers import Answers
from churnwatch.streams.shard.digest import Digest
from churnwatch.streams.shard.edge_alerts import EdgeAlertDesk
from churnwatch.streams.shard.explanation import explain
from churnwatch.streams.shard.pending import Pending
from churnwatch.streams.shard.privacy import Privacy
from churnwatch.streams.shard.scorer import Scorer

_CHUNK = 16_384  # subjects scored together; their features stay in the cache
_TIDY_EVERY = 7 * DAY


@dataclass
class ShardState:
    closing: bool = False
    fresh: bool = False  # the last close was the present, not history
    sending: bool = False
    paused: bool = False
    bundle: bytes | None = None
    news: dict[str, list[pl.DataFrame]] = field(default_factory=dict)  # from peers, by tracker

    @property
    def may_alert(self) -> bool:
        return self.sending and not self.paused


class Shard:
    def __init__(self, config: Config, number: int) -> None:
        self.config, self.number = config, number
        self.state, self.counts = ShardState(), Counter[str]()
        self.memory = memory = Memory(config, number)
        memory.customers.add("heard_at", np.int64, NEVER)  # the last window with a row of any kind
        memory.customers.add("known", np.bool_)  # false for a number that was only ever called
        memory.customers.add("sampled", np.bool_)
        memory.customers.add("ended_after", np.int64, NEVER)
        kinds = (*TRACKERS, *(model.tracker for model in chosen_models(config) if model.tracker))
        self.trackers = [kind(memory) for kind in kinds]
        self.books = {level: LabelBook(memory, level) for level in LEVELS}
        self.pending, self.privacy = Pending(memory, self.counts), Privacy(memory)
        self.scorer = Scorer(memory, self.trackers)
        self.digest = Digest(memory)
        self.desk = AlertDesk(self.scorer, self.privacy, self.digest, self.counts)
        self.answers = Answers(self.desk, self.pending)
        self.edge_desk = EdgeAlertDesk(self.desk)

    def on_rows(self, rows: Rows, source: str | None = None) -> Effects:
        rows = dict(self.pending.unseen(rows, source))
        if "erasures" in rows:
            yield from self._erase(rows.pop("erasures"))
        if REJECTED in rows:
            yield self._reject(rows.pop(REJECTED))
        yield from self._admit(rows, source or "input")
        if "customers" in rows:  # an opt-out without a time holds from the moment it is known
            self._opt_out(rows["customers"].filter(pl.col("ts") == NEVER))
        if not self.state.closing and (end := self._open_until()):
            yield from self._answer({stream: _before(frame, end) for stream, frame in rows.items()})

    def on_seal(self, as_of: int) -> Effects:
        memory, scoring = self.memory, not self.config.keeps_state_only
        previous, memory.as_of, self.state.closing = memory.as_of, as_of, scoring
        events = self._located(self.pending.take(as_of))
        if "customers" in events:
            self.privacy.choose(events["customers"], as_of)
        churned, churned_at = ending_spells(memory, events) if scoring else (np.zeros(0, int),) * 2
        for tracker in self.trackers:
            tracker.apply(events)
        self.desk.apply(events)
        watched = memory.customers["sampled"][churned]
        churns = pl.DataFrame(
            {"key": memory.customers.keys[churned[watched]], "churned_at": churned_at[watched]}
        )
        for level, book in self.books.items():
            observed = {
                "labels": book.mature(events),
                "churns": churns if level == "customer" and churns.height else None,
            }
            if any(part is not None for part in observed.values()):
                yield Send(TRAINER, "observed", observed | {"level": level})
        volumes = {stream: frame["key"].n_unique() for stream, frame in events.items() if scoring}
        if as_of // _TIDY_EVERY > previous // _TIDY_EVERY:
            self._tidy()
        if scoring:
            yield from self._tell()
        reply = {
            "shard": self.number,
            "volumes": volumes,
            "population": {level: len(scored_rows(memory, level)) if scoring else 0 for level in LEVELS},
            "labelling": any(len(book.cases) for book in self.books.values()),
            "counts": self.totals(),
        }
        yield Send(CLOCK, "sealed", reply)

    def on_news(self, news: dict[str, pl.DataFrame]) -> None:
        for name, frame in news.items():
            self.state.news.setdefault(name, []).append(frame)

    def on_bundle(self, packed: bytes) -> None:
        self.state.bundle, self.scorer.bundle = packed, open_bundle(packed, self.config)

    def on_score(
        self, streams: list[str], rates: dict[Level, float], source_down: bool, wanted: int
    ) -> Effects:
        self.memory.streams = frozenset(streams)
        self.scorer.source_down = source_down
        for tracker in self.trackers:
            if tracker.name in self.state.news:
                tracker.hear(stack(self.state.news.pop(tracker.name)))
            tracker.advance(self.scorer.bundle.model(tracker.name))
        self.digest.begin()
        for level in LEVELS:
            yield from self._score_level(level, rates[level], wanted)
        self.digest.finish()
        panel = self.scorer.bundle.panels["customer"]
        reply = {
            "shard": self.number,
            "candidates": self.desk.candidates,
            "basis": panel.basis,
            "beats_chance": panel.beats_chance,
            "expected_churners": self.digest.close["expected_churners"],
        }
        yield Send(CLOCK, "scored", reply)

    def on_alert(self, cutoff: list[float | int] | None, sending: bool, fresh: bool) -> Effects:
        self.state.closing, self.state.sending, self.state.fresh = False, sending, fresh
        yield from self.desk.decide(None if self.state.paused else cutoff)
        yield from self.edge_desk.decide(self.state.may_alert)
        yield from self._answer(self.pending.peek(self.config.calendar.window_end(self.memory.as_of)))

    def on_pause(self, paused: bool) -> None:
        self.state.paused = paused

    def on_explain(self, key: int, request: str) -> Effects:
        yield Show(request, explain(self.desk, key, self.state.closing))

    def status(self) -> Saved:
        return self.digest.status() | {"counts": self.totals()}

    def totals(self) -> dict[str, int]:
        customers = int(self.memory.customers["known"].sum())
        return {**self.counts, "customers": customers, "edges": self.memory.edges.size}

    def _admit(self, rows: Rows, source: str) -> Effects:
        for stream in rows:
            rows[stream], gone = self.privacy.screen(stream, rows[stream])
            self.pending.add(stream, rows[stream])
            if gone.height and stream != CALLS_RECEIVED:
                blank, reasons = np.zeros(gone.height, np.uint64), ["the customer was erased"] * gone.height
                offsets = gone["offset"].to_numpy()
                yield self._reject(
                    rejected_frame(stream, source, offsets, blank, reasons, [b""] * gone.height)
                )

    def _reject(self, rejected: pl.DataFrame) -> Publish:
        self.counts["rejected"] += rejected.height
        self.digest.note_rejects(rejected)
        erased = pl.Series(self.privacy.is_erased(rejected["key"].to_numpy()))
        originals = rejected["original"].zip_with(~erased, pl.Series([b""] * rejected.height))
        return Publish("rejected", rejected.with_columns(originals, as_of=self._last_close()))

    def _erase(self, erasures: pl.DataFrame) -> Effects:
        erasures = erasures.unique("key", maintain_order=True)
        erasures = erasures.filter(~self.privacy.is_erased(erasures["key"].to_numpy()))
        keys = erasures["key"].to_numpy()
        self.privacy.erase(keys)
        self.digest.forget(keys)
        self.memory.customers.remove(keys)
        for tracker in self.trackers:
            tracker.forget(keys)
        for book in (*self.books.values(), self.desk.book):
            book.drop_unknown()
        yield from self._admit(self.pending.rewrite(), "pending")
        own = erasures.filter(shard_of(keys, self.config.shards) == self.number)
        if own.height:
            self.counts["erased"] += own.height
            yield Send(TRAINER, "forget", {"keys": own["key"].to_numpy()})
            yield Publish("erased", own.select("customer", "key", as_of=self._last_close()))

    def _last_close(self) -> pl.Expr:
        return pl.lit(max(self.memory.as_of, 0), pl.Int64)

    def _open_until(self) -> int | None:
        started = self.memory.as_of > NEVER and not self.config.keeps_state_only
        return self.config.calendar.window_end(self.memory.as_of) if started else None

    def _answer(self, rows: Rows) -> Effects:
        if "customers" in rows:
            self._opt_out(rows["customers"])
        yield from self.answers.answer(rows, self.state.fresh, self.state.may_alert)

    def _opt_out(self, profiles: pl.DataFrame) -> None:
        self.privacy.choose(profiles.filter(pl.col("opt_out") == 1), self.memory.as_of)

    def _located(self, events: Events) -> Events:
        customers = self.memory.customers
        for stream in sorted(events.keys() - {"items"}):
            rows = customers.intern(events[stream]["key"].to_numpy(), events[stream]["customer"])
            customers["heard_at"][rows] = self.memory.as_of
            customers["known"][rows] |= stream != CALLS_RECEIVED
            events[stream] = events[stream].hstack([pl.Series("row", rows)])
        return events

    def _tell(self) -> Effects:
        letters: dict[int, dict[str, pl.DataFrame]] = defaultdict(dict)
        for tracker in self.trackers:
            if (news := tracker.tell()) is not None and news.height:
                addressed = "to" in news.columns and self.config.shards > 1
                owners = shard_of(news["to"].to_numpy(), self.config.shards) if addressed else None
                for shard in range(self.config.shards) if owners is None else np.unique(owners).tolist():
                    letters[shard][tracker.name] = news if owners is None else news.filter(owners == shard)
        return (Send(shard, "news", {"news": letters[shard]}) for shard in sorted(letters))

    def _score_level(self, level: Level, rate: float, wanted: int) -> Effects:
        memory, everyone = self.memory, scored_rows(self.memory, level)
        probability = np.empty(len(everyone))
        for start in range(0, len(everyone), _CHUNK):
            rows = everyone[start : start + _CHUNK]
            scored = self.scorer.score(level, rows)
            probability[start : start + _CHUNK] = scored.probability
            self.digest.add(level, rows, scored)
            yield Publish("estimate" if level == "customer" else "edge_estimate", scored.estimates)
            keys = subjects(memory, level).keys[rows]
            likely = np.flatnonzero(uniform(keys, self.config.calendar.window_end(memory.as_of)) < rate)
            for tracker in self.trackers:
                tracker.foresee(level, rows, scored.batch, likely)
            drawn = uniform(keys, memory.as_of) < rate
            if len(sampled := np.flatnonzero(drawn & self.books[level].can_label(rows))):
                self.books[level].open(rows[sampled])
                if level == "customer":
                    memory.customers["sampled"][rows[sampled]] = True
                examples = self.scorer.examples(level, rows, scored, sampled)
                yield Send(TRAINER, "observed", {"level": level, "examples": examples})
            if level == "customer" and self.scorer.bundle.panels[level].models:
                yield from self.desk.review(rows, scored, wanted)
        if level == "edge":
            self.edge_desk.review(everyone, probability)
        for tracker in self.trackers:
            tracker.scored(level, everyone, probability)

    def _tidy(self) -> None:
        customers = self.memory.customers
        last = np.maximum(customers["heard_at"], customers["billing"]["expiry"])
        customers.keep(last >= self.memory.as_of - HISTORY)
        for tracker in self.trackers:
            tracker.tidy()
        self.pending.tidy()
        self.desk.tidy()

    def save(self) -> Saved:
        return {
            "state": vars(self.state),
            "counts": dict(self.counts),
            "as_of": self.memory.as_of,
            "source_down": self.scorer.source_down,
            "streams": sorted(self.memory.streams),
            "tables": {name: table.save() for name, table in self.memory.tables.items()},
            "trackers": {tracker.name: tracker.save() for tracker in self.trackers},
            "books": {level: book.save() for level, book in self.books.items()},
            "pending": self.pending.save(),
            "desk": self.desk.save(),
            "digest": self.digest.save(),
        }

    def load(self, saved: Saved) -> None:
        self.state = ShardState(**saved["state"])
        self.counts.update(saved["counts"])
        self.memory.as_of, self.memory.streams = saved["as_of"], frozenset(saved["streams"])
        for name, table in saved["tables"].items():
            self.memory.table(name).load(table)
        for tracker in (tracker for tracker in self.trackers if tracker.name in saved["trackers"]):
            tracker.load(saved["trackers"][tracker.name])
        for level, book in self.books.items():
            book.load(saved["books"][level])
        self.pending.load(saved["pending"])
        self.desk.load(saved["desk"])
        self.digest.load(saved["digest"])
        self.scorer.bundle = open_bundle(self.state.bundle, self.config)
        self.scorer.source_down = saved["source_down"]


def _before(frame: pl.DataFrame, end: int) -> pl.DataFrame:
    due = frame["due"].to_numpy() < end
    return frame if due.all() else frame.filter(due)
