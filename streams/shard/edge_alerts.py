"""Alerts for single customer-item edges, where `edge.alert_threshold` is set."""

import numpy as np
import polars as pl

from churnwatch.schemas.outputs import Reason
from churnwatch.schemas.times import NEVER
from churnwatch.streams.messages import Effects, Publish
from churnwatch.streams.shard.alerts import AlertDesk

_NO_REASON = Reason("overall", None, "likely to drop this item, for no single reason")


class EdgeAlertDesk:
    """An edge is alerted on once in a cooldown, and at most `alerts.cap` of one customer's edges are."""

    def __init__(self, desk: AlertDesk) -> None:
        self.desk, self.memory = desk, desk.memory
        self.flagged = self.memory.table("flagged_edges")
        self.flagged.add_reference("edge", self.memory.edges)
        self.flagged.add("risk", np.float64, np.nan)  # set from a close's scoring until its alerts
        self.flagged.add("alerted_at", np.int64, NEVER)

    def review(self, rows: np.ndarray, probability: np.ndarray) -> None:
        threshold, panel = self.memory.config.edge.alert_threshold, self.desk.scorer.bundle.panels["edge"]
        if threshold is not None and panel.models and panel.beats_chance:
            risky = probability >= threshold
            own = self.flagged.intern(self.memory.edges.keys[rows[risky]])
            self.flagged["edge"][own], self.flagged["risk"][own] = rows[risky], probability[risky]

    def decide(self, sending: bool) -> Effects:
        memory, flagged, scorer = self.memory, self.flagged, self.desk.scorer
        cooling = flagged["alerted_at"] > memory.as_of - memory.config.cooldown
        chosen = self._choose(cooling) if sending and flagged.size else np.zeros(0, int)
        rows = flagged["edge"][chosen]
        flagged["alerted_at"][chosen], cooling[chosen], flagged["risk"][:] = memory.as_of, True, np.nan
        flagged.keep(cooling)
        if len(rows):
            scored = scorer.score("edge", rows)
            reasons = [own or [_NO_REASON] for own in scorer.bundle.reasons("edge", scored.batch)]
            estimates = scored.estimates.drop("embedding", strict=False)
            yield Publish("edge_alert", self.desk.dressed(memory.edges["customer"][rows], estimates, reasons))

    def _choose(self, cooling: np.ndarray) -> np.ndarray:
        flagged, memory = self.flagged, self.memory
        keys = memory.customers.keys[memory.edges["customer"][flagged["edge"]]]
        reachable = ~self.desk.privacy.opted_out(keys) & ~self.desk.held_out(keys)
        queue = (
            pl.DataFrame({"key": keys, "cooling": cooling, "risk": flagged["risk"], "edge": flagged.keys})
            .with_row_index()
            .filter(reachable & (cooling | ~np.isnan(flagged["risk"])))
            .sort("cooling", "risk", "edge", descending=True)
        )
        within_cap = pl.int_range(pl.len()).over("key") < memory.config.alerts.cap
        return queue.filter(within_cap & ~pl.col("cooling"))["index"].to_numpy()
