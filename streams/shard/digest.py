"""What operators see of a shard: the latest alerts and rejects, and a summary of the last close."""

import json
from collections.abc import Sequence

import numpy as np
import polars as pl

from churnwatch.models.base import Level, Memory
from churnwatch.schemas.outputs import SURVIVAL_COLUMNS
from churnwatch.schemas.packing import Saved
from churnwatch.schemas.times import DAY
from churnwatch.streams.shard.scorer import Scored

COHORTS = ("under 30 days", "30 to 90 days", "90 to 360 days", "over 360 days")  # of tenure
HISTORY_DAYS = 60
_COHORT_EDGES = (30, 90, 360)
_RISK_BINS = 20
_FEED = 20
_UNSCORED = 255
_NO_ITEMS = np.zeros((2, 0))


class Digest:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.alerts: list[Saved] = []
        self.rejects: list[Saved] = []
        self.close = self._blank()
        self._draft = self._blank()
        self._day = 0
        self._item_sums = _NO_ITEMS  # expected churners and users by item row, from scoring until the alerts
        memory.customers.add("risk_history", np.uint8, _UNSCORED, shape=(HISTORY_DAYS,))  # a ring, by day

    def begin(self) -> None:
        day = self.memory.as_of // DAY
        for passed in range(max(self._day + 1, day - HISTORY_DAYS + 1), day + 1):
            self.memory.customers["risk_history"][:, passed % HISTORY_DAYS] = _UNSCORED
        self._day, self._draft = day, self._blank()
        self._item_sums = np.zeros((2, self.memory.items.size))

    def add(self, level: Level, rows: np.ndarray, scored: Scored) -> None:
        draft, probability = self._draft, scored.probability
        if level == "edge":
            items, size = self.memory.edges["item"][rows], self.memory.items.size
            self._item_sums += np.bincount(items, probability, size), np.bincount(items, minlength=size)
            return
        self.memory.customers["risk_history"][rows, self._day % HISTORY_DAYS] = np.round(250 * probability)
        bins = np.minimum(probability * _RISK_BINS, _RISK_BINS - 1).astype(int)
        draft["risks"] += np.bincount(bins, minlength=_RISK_BINS)
        draft["expected_churners"] += float(probability.sum())
        cohorts = np.searchsorted(_COHORT_EDGES, scored.batch.features["tenure"])
        for column, weights in enumerate((None, *(scored.numbers[name] for name in SURVIVAL_COLUMNS))):
            draft["cohorts"][:, column] += np.bincount(cohorts, weights, len(COHORTS))

    def finish(self) -> None:
        self.close = self._draft | {"items": self.close["items"]}

    def churners_by_item(self) -> dict[str, np.ndarray]:
        """For the clock, since an item can be among the riskiest in all without being so on this shard."""
        expected, users = self._item_sums
        return {"keys": self.memory.items.keys[users > 0], "expected": expected[users > 0]}

    def show_items(self, keys: Sequence[int]) -> None:
        """Keep this shard's part of the totals of the items that the clock named."""
        items, (expected, users) = self.memory.items, self._item_sums
        rows = [row for row in items.find(np.array(keys, np.uint64)).tolist() if row >= 0]
        self.close["items"] = [[items.ids[row], float(expected[row]), float(users[row])] for row in rows]
        self._item_sums = _NO_ITEMS

    def note_alerts(self, kind: str, records: pl.DataFrame) -> None:
        latest = records.select("customer", "key", "as_of", "churn_probability", "reasons").tail(_FEED)
        self.alerts = [*self.alerts, *(record | {"type": kind} for record in latest.to_dicts())][-_FEED:]

    def note_rejects(self, rejected: pl.DataFrame) -> None:
        latest = rejected.select("stream", "source", "offset", "reason").tail(_FEED)
        self.rejects = [*self.rejects, *latest.to_dicts()][-_FEED:]

    def forget(self, keys: np.ndarray) -> None:
        erased = set(keys.tolist())
        self.alerts = [alert for alert in self.alerts if alert["key"] not in erased]

    def risk_history(self, row: int) -> list[tuple[int, float]]:
        ring, days = (
            self.memory.customers["risk_history"][row],
            range(self._day - HISTORY_DAYS + 1, self._day + 1),
        )
        return [
            (day * DAY, int(ring[day % HISTORY_DAYS]) / 250)
            for day in days
            if ring[day % HISTORY_DAYS] != _UNSCORED
        ]

    def status(self) -> Saved:
        alerts = [alert | {"key": None, "reasons": json.loads(alert["reasons"])} for alert in self.alerts]
        close = self.close | {name: self.close[name].tolist() for name in ("risks", "cohorts")}
        return close | {"alerts": alerts, "rejects": self.rejects}

    def save(self) -> Saved:
        feeds = {"alerts": self.alerts, "rejects": self.rejects}
        return feeds | {"close": self.close, "day": self._day, "item_sums": self._item_sums}

    def load(self, saved: Saved) -> None:
        self.alerts, self.rejects = saved["alerts"], saved["rejects"]
        self.close, self._day, self._item_sums = saved["close"], saved["day"], saved["item_sums"]

    @staticmethod
    def _blank() -> Saved:
        cohorts = np.zeros((len(COHORTS), 1 + len(SURVIVAL_COLUMNS)))  # a count, then sums of survival
        return {
            "risks": np.zeros(_RISK_BINS, np.int64),
            "expected_churners": 0.0,
            "cohorts": cohorts,
            "items": [],
        }
