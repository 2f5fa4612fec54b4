"""Several workers under load while things break, compared with a backtest in which nothing did.

python -m tests.chaos --faults 200 --seed 1
"""

import argparse
import json
import os
import random
import shutil
import signal
import statistics
import tempfile
import time
from collections import Counter
from contextlib import suppress
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import polars as pl

from churnwatch.local_broker import LocalBroker
from churnwatch.schemas import times
from churnwatch.simulator import simulate
from tests.deployment import Deployment, backtest_records, differences, wait_for, window_records

FAULTS = (
    "kill the clock's worker",
    "kill a router",
    "kill the agents in a close",
    "kill the trainer",
    "freeze a worker",
    "wipe a disk",
    "add or stop a worker",
    "kill the agents in a snapshot",
    "kill a worker",
    "restart the broker",
)
DAYS_PER_FAULT = 2


class Chaos:
    def __init__(self, live, broker, seed):
        self.live, self.broker, self.random = live, broker, random.Random(seed)
        self.workers = [live.start(), live.start()]

    def owner(self, machine):
        pid = self.live.operator.statuses().get(machine, {}).get("worker", "").split(":")[-1]
        return next((w for w in self.workers if str(w.process.pid) == pid), self.workers[0])

    def replace(self, worker, wipe=False):
        worker.kill()
        if wipe:
            shutil.rmtree(worker.data_dir, ignore_errors=True)
        self.workers[self.workers.index(worker)] = self.live.start(worker.data_dir)

    def kill_role(self, worker, role, when=lambda: True):
        pid, deadline = wait_for(lambda: worker.pid_of(role)), time.monotonic() + 6
        while not when() and time.monotonic() < deadline:
            time.sleep(0.002)
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    def after_logging(self, worker, words):
        known = worker.log.stat().st_size
        return lambda: words in worker.log.read_text()[known:]

    def inflict(self, fault):
        worker = self.random.choice(self.workers)
        match fault:
            case "kill a worker" | "wipe a disk":
                self.replace(worker, wipe=fault == "wipe a disk")
            case "kill the clock's worker":
                self.replace(self.owner("clock"))
            case "kill a router":
                self.kill_role(worker, "router")
            case "kill the trainer":
                self.kill_role(self.owner("trainer"), "trainer")
            case "kill the agents in a close":
                worker = self.owner("clock")
                self.kill_role(worker, "agents", self.after_logging(worker, "closing the window"))
            case "kill the agents in a snapshot":
                worker = self.owner("shard-0")
                self.kill_role(worker, "agents", self.after_logging(worker, "writing a snapshot"))
            case "freeze a worker":
                worker.signal(signal.SIGSTOP)
                time.sleep(self.live.config.worker.session_timeout / times.SECOND + 3)
                worker.signal(signal.SIGCONT)
            case "add or stop a worker" if len(self.workers) < 3:
                self.workers.append(self.live.start())
            case "add or stop a worker":
                self.workers.remove(worker)
                worker.stop()
            case "restart the broker":
                self.broker.kill()
                self.broker.start()


def run_chaos(folder, faults, seed, customers=200):
    """Returns the differences from the backtest, and the seconds from each fault to the next close."""
    days = DAYS_PER_FAULT * (len(faults) + 4)
    simulate(folder / "sim", customers, days, seed, format="jsonl", end=date.today() - timedelta(1))
    events = {}
    for file in (folder / "sim").glob("*.jsonl"):
        file.write_text(file.read_text() + "not json\n")
        events[file.stem] = sorted(file.read_bytes().splitlines(), key=_time)
    # No alert expires, so that every close counts as the present and alerts can be compared too.
    settings = {
        "horizon": "3d",
        "shards": 3,
        "alerts": {"budget": 0.05, "expire_after": "9999d", "catch_up_after": "9999d"},
    }
    worker = {"snapshot_every": "2s", "session_timeout": "4s", "verbose": True}
    with (
        LocalBroker(folder / "broker") as broker,
        Deployment(broker.address, folder, worker=worker, idle_after="1h", **settings) as live,
    ):
        live.command("backtest", folder / "sim", "--out", folder / "out")
        ends = pl.read_parquet(folder / "out" / "estimates.parquet")["as_of"].dt.epoch("us").unique().sort()
        live.cluster.create_sources(events)

        def feed(until):
            for stream, records in events.items():
                due = [record for record in records if _time(record) < times.iso(until)[:19]]
                live.send(stream, due, spread=True)
                del records[: len(due)]
            live.seal(until)

        def has_closed(end):
            clock = live.clock()
            return (
                clock["as_of"] >= end
                and clock["phase"] == "open"
                and clock["at"] > times.now() - times.SECOND
            )

        feed(ends[3])
        chaos, recoveries = Chaos(live, broker, seed), []
        live.wait_until_closed(ends[3])
        for number, fault in enumerate(faults):
            end = ends[4 + DAYS_PER_FAULT * number + 1]
            feed(end)
            time.sleep(chaos.random.uniform(0, 0.5))
            chaos.inflict(fault)
            since = time.monotonic()
            target = end - times.DAY * chaos.random.randint(0, 1)  # the next fault may meet a backlog
            wait_for(partial(has_closed, target), 180, f"a close after: {fault}")
            recoveries.append(time.monotonic() - since)
        feed(ends[-1])
        live.wait_until_closed(ends[-1], 300)

        alerts = [json.loads(line) for line in (folder / "out" / "alerts.jsonl").read_text().splitlines()]
        estimates, published_alerts = list(backtest_records(folder / "out")), live.published("alerts")
        rejected = Counter(record["stream"] for record in live.published("rejected"))
        found = {
            "estimates": differences(window_records(live.published("estimates")), estimates),
            "alerts": differences(window_records(published_alerts), window_records(alerts)),
            "rejected": differences(
                [{"id": stream} for stream in rejected.elements()], [{"id": s} for s in events]
            ),
        }
        for kind, ids in (("answers", _event_alerts), ("clearings", _cleared_alerts)):
            found[kind] = differences(
                *([{"id": id} for id in ids(own)] for own in (published_alerts, alerts))
            )
        return found, recoveries, {"estimates": len(estimates), "alerts": len(alerts)}


def _event_alerts(records):
    return [r["id"] for r in records if r["type"] == "alert" and r["trigger"] == "event"]


def _cleared_alerts(records):
    """Not those that a cancellation's alert replaced: it may overtake the return on another partition."""
    latest, replaced = {}, set()
    for alert in sorted((r for r in records if r["type"] == "alert"), key=lambda r: r["as_of"]):
        if alert["trigger"] == "event":
            replaced.add(latest.get(alert["customer"]))
        latest[alert["customer"]] = alert["id"]
    return [r["alert_id"] for r in records if r["type"] == "cleared" and r["alert_id"] not in replaced]


def _time(record):
    return (json.loads(record).get("ts") or "") if record.startswith(b"{") else ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    plan = [FAULTS[number % len(FAULTS)] for number in range(arguments.faults)]
    random.Random(arguments.seed).shuffle(plan)
    with tempfile.TemporaryDirectory() as scratch:
        result, seconds, compared = run_chaos(Path(scratch), plan, arguments.seed)
    print(f"{len(plan)} faults; compared {compared}: {result}")
    print(f"seconds to the next close: median {statistics.median(seconds):.1f}, longest {max(seconds):.1f}")
