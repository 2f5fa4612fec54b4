"""The state that every Python peer keeps for a customer and for an edge, and its summary."""

import json
import time
from collections.abc import Iterable
from datetime import datetime
from math import exp

import msgspec

# count, first time, last time, total duration, and counts decayed over 1, 7 and 30 days
Stats = list[float]


class Play(msgspec.Struct, gc=False):
    event_id: str
    customer: str
    item: str
    ts: datetime
    duration_s: float


decode = msgspec.json.Decoder(Play).decode


def updated(stats: Stats | None, ts: float, duration: float) -> Stats:
    if stats is None:
        return [1, ts, ts, duration, 1.0, 1.0, 1.0]
    count, first, last, total, day, week, month = stats
    days = (last - ts) / 86_400
    return [
        count + 1,
        first,
        ts,
        total + duration,
        day * exp(days) + 1,
        week * exp(days / 7) + 1,
        month * exp(days / 30) + 1,
    ]


def report(customers: Iterable[Stats], edges: Iterable[Stats]) -> None:
    """Print the summary. Reading the state back is not part of the work, so its CPU time is declared."""
    started = time.process_time()
    summary = dict.fromkeys(("events", "customers", "edges", "duration_s", "decayed"), 0.0)
    for stats in customers:
        summary["customers"] += 1
        summary["events"] += stats[0]
        summary["decayed"] += sum(stats[4:])
    for stats in edges:
        summary["edges"] += 1
        summary["duration_s"] += stats[3]
    print(json.dumps(summary | {"untimed_cpu_s": time.process_time() - started}), flush=True)
