"""The status topic, on which every machine says how it is doing and answers operators."""

import json
import time

from confluent_kafka import TopicPartition

from churnwatch.schemas.packing import Saved
from churnwatch.streams.kafka.clients import offset, reader
from churnwatch.streams.kafka.topics import Cluster, internal

_RECENT_PER_MACHINE = 4
_MAX_SUBJECTS = 5000


class StatusFeed:
    """The latest word on each subject."""

    def __init__(self, cluster: Cluster) -> None:
        partition = (internal(cluster.config, "status"), 0)
        first, self._end = cluster.span(partition)
        self._position = max(first, self._end - _RECENT_PER_MACHINE * (cluster.config.shards + 10))
        self._consumer = reader(cluster.config, auto_offset_reset="latest", enable_partition_eof=False)
        self._consumer.assign([TopicPartition(*partition, self._position)])
        self._latest: dict[str, Saved] = {}

    def refresh(self, wait_s: float = 0.0) -> dict[str, Saved]:
        deadline = time.monotonic() + 5
        while True:
            behind = self._position < self._end and time.monotonic() < deadline
            record = self._consumer.poll(0.1 if behind else wait_s)
            if record is not None and not record.error():
                subject, self._position, wait_s = (record.key() or b"").decode(), offset(record) + 1, 0.0
                self._latest.pop(subject, None)
                self._latest[subject] = json.loads(record.value() or b"{}")
                if len(self._latest) > _MAX_SUBJECTS:
                    del self._latest[next(iter(self._latest))]
            elif not behind:
                return self._latest

    def close(self) -> None:
        self._consumer.close()
