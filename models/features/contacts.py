"""The call graph. Each shard holds its customers' half of every tie, and hears of their contacts."""

import numpy as np
import polars as pl

from churnwatch.models.base import Events, Features, Level, Memory, Tracker
from churnwatch.models.keys import NO_KEY, mix
from churnwatch.schemas.events import CALLS_RECEIVED
from churnwatch.schemas.times import NEVER

_NAMES = ("degree", "degree_out", "degree_in", "reciprocity", "contacts_quiet", "contacts_quiet_weighted")
_TIE_HORIZONS = 4  # a tie is dropped after this many horizons without a call


class ContactTracker(Tracker):
    name = "contacts"

    def __init__(self, memory: Memory) -> None:
        super().__init__(memory)
        self.contacts, self.ties = memory.table("contacts"), memory.table("ties")
        self.contacts.add("last_active", np.int64, NEVER)
        self.ties.add_reference("customer", memory.customers)
        self.ties.add_reference("contact", self.contacts)
        self.ties.add("calls", np.float32)
        self.ties.add("last_out", np.int64, NEVER)
        self.ties.add("last_in", np.int64, NEVER)
        self.ties.add("told", np.int64, NEVER)  # the customer's last activity, as the contact knows it
        memory.customers.add("circle", np.float32, shape=(len(_NAMES),))

    def apply(self, events: Events) -> None:
        for stream, last in (("calls", "last_out"), (CALLS_RECEIVED, "last_in")):
            if stream in events:
                own, other, rows, times = (
                    events[stream][c].to_numpy() for c in ("key", "other_key", "row", "ts")
                )
                real = (other != NO_KEY) & (other != own)
                ties = self.ties.intern(mix(own, other)[real])
                self.ties["customer"][ties] = rows[real]
                self.ties["contact"][ties] = self.contacts.intern(other[real])
                np.add.at(self.ties["calls"], ties, np.float32(1))
                np.maximum.at(self.ties[last], ties, times[real])

    def tell(self) -> pl.DataFrame | None:
        customers, ties = self.memory.customers, self.ties
        if not ties.size:
            return None
        last = customers["rhythm"]["last"][ties["customer"]]
        changed = np.flatnonzero(last != ties["told"])
        ties["told"][changed] = last[changed]
        to, key = self.contacts.keys[ties["contact"][changed]], customers.keys[ties["customer"][changed]]
        return pl.DataFrame({"to": to, "key": key, "last_active": last[changed]})

    def hear(self, news: pl.DataFrame) -> None:
        rows = self.contacts.find(news["key"].to_numpy())
        self.contacts["last_active"][rows[rows >= 0]] = news["last_active"].to_numpy()[rows >= 0]

    def advance(self, model: object) -> None:
        memory, ties = self.memory, self.ties
        if "calls" not in memory.streams:
            return
        start = memory.as_of - memory.config.horizon
        quiet = self.contacts["last_active"][ties["contact"]] < start
        mutual = (ties["last_out"] > NEVER) & (ties["last_in"] > NEVER)
        weights = (None, ties["last_out"] >= start, ties["last_in"] >= start, mutual, quiet)
        sums = [
            np.bincount(ties["customer"], weight, memory.customers.size)
            for weight in (*weights, quiet * ties["calls"], ties["calls"])
        ]
        degree, calls = (np.where(total > 0, total, np.nan) for total in (sums[0], sums[6]))
        shares = (sums[3] / degree, sums[4] / degree, sums[5] / calls)
        memory.customers["circle"][:] = np.stack((*sums[:3], *shares), axis=1)

    def features(self, level: Level, rows: np.ndarray) -> Features:
        if level == "edge" or "calls" not in self.memory.streams:
            return {}
        return dict(zip(_NAMES, self.memory.customers["circle"][rows].T, strict=True))

    def forget(self, keys: np.ndarray) -> None:
        self.contacts.remove(keys)

    def tidy(self) -> None:
        oldest = self.memory.as_of - _TIE_HORIZONS * self.memory.config.horizon
        self.ties.keep(np.maximum(self.ties["last_out"], self.ties["last_in"]) >= oldest)
        self.contacts.keep(np.bincount(self.ties["contact"], minlength=self.contacts.size) > 0)
