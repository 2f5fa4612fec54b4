import subprocess
import sys
import time

from tests.deployment import Deployment, wait_for

BLIND_FAUST = """
import os, sys, threading
from pathlib import Path
from aiokafka.cluster import ClusterMetadata
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from churnwatch.schemas.config import load_config
from churnwatch.streams.kafka.agents import run_agents

assign = RoundRobinPartitionAssignor.assign  # now with the metadata of a broker that lists no topics
RoundRobinPartitionAssignor.assign = lambda cluster, members: assign(ClusterMetadata(), members)
try:
    run_agents(load_config(Path(sys.argv[1])), threading.Event())
except Exception as error:
    print(error, file=sys.stderr, flush=True)
    os._exit(1)
"""


def test_agents_exit_if_faust_gives_the_shards_to_nobody(broker, tmp_path):
    with Deployment(broker, tmp_path) as live:
        live.cluster.prepare()
        done = subprocess.run(
            [sys.executable, "-c", BLIND_FAUST, live.file], capture_output=True, text=True, timeout=60
        )
        assert "without an owner" in done.stderr
        worker = live.start()
        wait_for(lambda: "clock resumes" in worker.log.read_text())
        time.sleep(6)
        assert "without an owner" not in worker.log.read_text()
