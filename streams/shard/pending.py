"""Rows that wait for their window, and the checks that let each be applied once."""

from collections import Counter, defaultdict

import numpy as np
import polars as pl

from churnwatch.models.base import Events, Memory
from churnwatch.models.keys import NO_KEY, mix, name_key
from churnwatch.schemas.events import CALLS_RECEIVED, EVENT_STREAMS
from churnwatch.schemas.packing import Saved
from churnwatch.schemas.times import NEVER
from churnwatch.streams.intake.sorting import stack
from churnwatch.streams.router import Rows

_MAX_PIECES = 512  # small batches are merged beyond this


class Pending:
    def __init__(self, memory: Memory, counts: Counter[str]) -> None:
        self.memory, self.counts = memory, counts
        # Each piece follows the earliest and the latest `due` in it.
        self.pieces: dict[str, list[tuple[int, int, pl.DataFrame]]] = defaultdict(list)
        self.offsets: dict[str, int] = {}  # the last one taken from each source partition
        self.event_ids = memory.table("event_ids")
        self.event_ids.add("seen_at", np.int64)

    def unseen(self, rows: Rows, source: str | None) -> Rows:
        """Drop what a restarted router has sent again."""
        if source is None:
            return rows
        taken, fresh = self.offsets.get(source, -1), {}
        for stream, frame in rows.items():
            offsets = frame["offset"].to_numpy()
            self.offsets[source] = max(self.offsets.get(source, -1), int(offsets.max()))
            if offsets.max() > taken:
                fresh[stream] = frame if offsets.min() > taken else frame.filter(offsets > taken)
        return fresh

    def add(self, stream: str, frame: pl.DataFrame) -> None:
        if len(self.pieces[stream]) > _MAX_PIECES and self.pieces[stream][-1][2].height < 100:
            frame = stack([*(self.pieces[stream].pop()[2] for _ in range(64)), frame][::-1]).rechunk()
        if frame.height:
            due = frame["due"].to_numpy()
            self.pieces[stream].append((int(due.min()), int(due.max()), frame))

    def peek(self, before: int) -> Rows:
        rows = {}
        for stream, pieces in self.pieces.items():
            due = [
                frame if latest < before else frame.filter(frame["due"] < before)
                for earliest, latest, frame in pieces
                if earliest < before
            ]
            if due:
                rows[stream] = stack(due)
        return rows

    def take(self, as_of: int) -> Events:
        """The window's rows in their fixed order, without repeats."""
        events, start = {}, self.memory.config.calendar.window_start(as_of)
        for stream, frame in self.peek(as_of).items():
            self.pieces[stream] = [
                (earliest, latest, piece)
                if earliest >= as_of
                else (as_of, latest, piece.filter(piece["due"] >= as_of))
                for earliest, latest, piece in self.pieces[stream]
                if latest >= as_of
            ]
            ordered = _in_order(frame.drop("offset", "due"))
            fresh = self._without_repeats(stream, ordered, as_of)
            if stream != CALLS_RECEIVED and (stream != "items" or self.memory.shard == 0):
                times = fresh["ts"].to_numpy()
                self.counts["events" if stream in EVENT_STREAMS else "profiles"] += fresh.height
                self.counts["repeats"] += ordered.height - fresh.height
                self.counts["late"] += int(((times < start) & (times > NEVER)).sum())
            if fresh.height:
                events[stream] = fresh
        return events

    def _without_repeats(self, stream: str, frame: pl.DataFrame, as_of: int) -> pl.DataFrame:
        ids = frame["event"].to_numpy()
        named = np.flatnonzero(ids != NO_KEY)
        if not len(named):
            return frame
        known = self.event_ids.size
        rows = self.event_ids.intern(mix(ids[named], name_key(stream)))
        self.event_ids["seen_at"][rows] = as_of
        # New rows are numbered upwards, so an id is new exactly when its row is the highest so far.
        repeated = named[rows <= np.maximum.accumulate(np.r_[known - 1, rows[:-1]])]
        return frame.filter(~np.isin(np.arange(frame.height), repeated)) if len(repeated) else frame

    def rewrite(self) -> Rows:
        """Hand back everything, for the caller to add again."""
        rows = {
            stream: stack([piece for *_, piece in pieces]) for stream, pieces in self.pieces.items() if pieces
        }
        self.pieces.clear()
        return rows

    def forget_old_ids(self, previous_close: int) -> None:
        """Once in a horizon, as it means indexing the rest anew."""
        as_of, horizon = self.memory.as_of, max(self.memory.config.repeat_horizon, 1)
        if as_of // horizon > previous_close // horizon:
            self.event_ids.keep(self.event_ids["seen_at"] >= as_of - horizon)

    def save(self) -> Saved:
        pieces = {stream: [piece for *_, piece in pieces] for stream, pieces in self.pieces.items()}
        return {"offsets": self.offsets, "pieces": pieces}

    def load(self, saved: Saved) -> None:
        self.offsets = saved["offsets"]
        for stream, frames in saved["pieces"].items():
            for frame in frames:
                self.add(stream, frame)


def _in_order(frame: pl.DataFrame) -> pl.DataFrame:
    times = frame["ts"].to_numpy()
    order = np.argsort(times, kind="stable")  # fast on what is nearly in order
    same = np.diff(times[order]) == 0
    tied = np.flatnonzero(np.r_[same, False] | np.r_[False, same])
    order[tied] = order[tied][np.lexsort((frame["content"].to_numpy()[order[tied]], times[order[tied]]))]
    return frame[order].rechunk()
