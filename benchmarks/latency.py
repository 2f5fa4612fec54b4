"""Seconds from a cancellation's arrival to its record, on real Kafka, while plays stream in.

python -m benchmarks.latency [--rate 75000]
"""

import json
import tempfile
import time
from contextlib import closing
from pathlib import Path

import click
import numpy as np
from confluent_kafka import TopicPartition

from churnwatch.local_broker import LocalBroker
from churnwatch.schemas import times
from churnwatch.streams.kafka.clients import Sender, reader
from tests.deployment import Deployment

_SECONDS = 20
_STEP_S = 0.05  # one cancellation, and this much of the load


@click.command(help=__doc__)
@click.option("--rate", default=75_000, help="Plays a second.")
def main(rate: int) -> None:
    today, steps = times.now() // times.DAY * times.DAY, round(_SECONDS / _STEP_S)
    expiry = times.iso(today + 9 * times.DAY)
    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalBroker(Path(scratch) / "broker") as broker,
        Deployment(broker.address, Path(scratch), churn="subscription", shards=None, worker=None) as live,
    ):
        config, plays = live.config, live.config.source_topic("plays")
        joined = {"ts": times.iso(today - times.HOUR), "expires_at": expiry}
        live.send("transactions", [joined | {"customer": f"c{n}"} for n in range(steps)])
        live.cluster.create_sources(["plays"])
        live.seal(today)
        live.start()
        live.wait_until_closed(today)
        sender, waits = Sender(config, linger_ms=10, delivery_report_only_error=True), []
        with closing(reader(config, enable_partition_eof=False)) as answers:
            ends = live.cluster.offsets(live.cluster.partitions([config.topics.estimates]))
            answers.assign([TopicPartition(*partition, end) for partition, end in ends.items()])
            started, sent = time.monotonic(), 0
            while len(waits) < steps and time.monotonic() - started < 3 * _SECONDS:
                if sent < min((time.monotonic() - started) / _STEP_S, steps):
                    now = times.iso(times.now())
                    cancellation = {"customer": f"c{sent}", "ts": now, "expires_at": expiry, "cancel": True}
                    sender.send(config.source_topic("transactions"), json.dumps(cancellation).encode())
                    for n in range(round(rate * _STEP_S)):
                        play = b'{"customer":"p%d","item":"i","ts":"%b"}' % (n, now.encode())
                        sender.send(plays, play)
                    sent += 1
                for record in answers.consume(100, 0.002):
                    asked = config.calendar.moment(json.loads(record.value() or b"")["as_of"]) or 0
                    waits.append((times.now() - asked) / times.SECOND)
    median, worst = np.percentile(waits, [50, 99])
    click.echo(f"{len(waits)} of {steps} answered: median {median:.2f} s, 99th percentile {worst:.2f} s")


if __name__ == "__main__":
    main()
