"""The machines that one process owns just now."""

import logging
import os
import threading
import time
from collections.abc import Callable

from confluent_kafka import KafkaException

from churnwatch.schemas.config import Config
from churnwatch.schemas.times import SECOND
from churnwatch.streams.kafka.clients import Gone, Sender, log
from churnwatch.streams.kafka.host import Host
from churnwatch.streams.kafka.post import inbox_of
from churnwatch.streams.kafka.topics import Cluster
from churnwatch.streams.messages import address_name

_PATIENCE_S = 3.0  # before records that the agent has not delivered are fetched directly
_ATTEMPTS = 5


class Hosts:
    """Only `assigned` may be touched from another thread."""

    def __init__(self, config: Config) -> None:
        self.config, self.cluster, self.sender = config, Cluster(config), Sender(config)
        self.assigned: frozenset[int] = frozenset()
        self._hosts: dict[int, Host] = {}
        self._moved_at: dict[int, float] = {}
        self._busy_since: float | None = None
        threading.Thread(target=self._watch, daemon=True).start()

    def take(self, address: int, at: int, key: bytes, value: bytes) -> None:
        self._with_host(address, lambda host: host.take(at, key, value))
        self._moved_at[address] = time.monotonic()

    def tick(self) -> None:
        """Call about once a second."""
        for address in self._hosts.keys() - self.assigned:
            self._hosts.pop(address).changelog.mirror.discard()
        inboxes = {address: inbox_of(address, self.config) for address in self.assigned}
        ends = self.cluster.offsets(inboxes.values())
        for address, inbox in inboxes.items():

            def tend(host: Host, end: int = ends[inbox]) -> None:
                if host.position >= end:
                    self._moved_at[host.address] = time.monotonic()
                elif (
                    time.monotonic() - self._moved_at.setdefault(host.address, time.monotonic()) > _PATIENCE_S
                ):
                    host.catch_up(end)
                host.report(end)
                host.snapshot()

            self._with_host(address, tend)

    def drain(self) -> None:
        for address in sorted(self._hosts):
            self._with_host(address, lambda host: host.snapshot(force=True))
        self.sender.flush()

    def _with_host(self, address: int, work: Callable[[Host], None]) -> None:
        """A machine that was fenced, or that another owner ran ahead of, starts again from its snapshot."""
        self._busy_since = time.monotonic()
        for attempt in range(1, _ATTEMPTS + 1):
            if address not in self.assigned:
                break
            try:
                if address not in self._hosts:
                    self._hosts[address] = Host(self.cluster, self.sender, address)
                work(self._hosts[address])
                break
            except (KafkaException, Gone) as error:
                if attempt == _ATTEMPTS:
                    raise
                log.warning("%s starts again from its snapshot: %s", address_name(address), error)
                self._hosts.pop(address, None)
                self.sender.flush()  # raises if the fault was this shared producer's
                time.sleep(0.3 * attempt)  # for a rebalance to tell us that the machine has moved
        self._busy_since = None

    def _watch(self) -> None:
        limit_s = self.config.worker.stall_timeout / SECOND
        while True:
            time.sleep(1)
            if (since := self._busy_since) and time.monotonic() - since > limit_s:
                log.error("one step has taken over %d s; exiting so that it is tried afresh", limit_s)
                logging.shutdown()
                os._exit(1)
