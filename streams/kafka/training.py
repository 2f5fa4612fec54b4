"""The trainer's process. Every worker starts one, and the group gives the examples to one of them."""

import threading
import time
from contextlib import closing

from churnwatch.schemas.config import Config
from churnwatch.streams.kafka.clients import group_member, offset, raise_unless_benign
from churnwatch.streams.kafka.hosts import Hosts
from churnwatch.streams.kafka.topics import internal
from churnwatch.streams.messages import TRAINER


def run_trainer(config: Config, stop: threading.Event) -> None:
    hosts, next_tick = Hosts(config, [TRAINER]), 0.0
    with closing(group_member(config, "trainer", auto_offset_reset="earliest")) as consumer:
        consumer.subscribe([internal(config, "examples")])
        while not stop.is_set():
            record = consumer.poll(0.2)
            hosts.assigned = frozenset([TRAINER] if consumer.assignment() else [])
            if record is not None and (error := record.error()):
                raise_unless_benign(error, record.topic())
            elif record is not None:
                hosts.take(TRAINER, offset(record), record.key() or b"", record.value() or b"")
            if time.monotonic() > next_tick:
                hosts.tick()
                next_tick = time.monotonic() + 1
        hosts.drain()
