import json

from churnwatch.streams.kafka.clients import Sender
from churnwatch.streams.kafka.operator import Operator
from tests.deployment import Deployment


def test_a_trainer_that_is_busy_fitting_is_not_taken_for_dead(broker, tmp_path):
    with Deployment(broker, tmp_path) as live:
        live.cluster.prepare()
        sender = Sender(live.config)
        for number, subject in enumerate(["trainer"] * 2 + ["clock", "shard-0", "shard-1"] * 300):
            sender.send(f"{live.config.name}.status", json.dumps({"position": number}).encode(), subject)
        sender.flush()
        statuses = Operator(live.config).statuses()
        assert [statuses.get(name) for name in ("trainer", "clock")] == [{"position": 1}, {"position": 899}]
