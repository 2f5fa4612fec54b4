"""The commands and environment of docker-compose.yml, as plain processes."""

import subprocess
from pathlib import Path
from urllib.request import Request, urlopen

import yaml

from churnwatch.local_broker import free_port
from churnwatch.schemas import times
from tests.deployment import COMMAND, Deployment, wait_for

TOKEN = "sixteen-characters"


def test_the_feed_and_a_worker_reach_the_present(broker, tmp_path, monkeypatch):
    services = yaml.safe_load((Path(__file__).parents[3] / "docker-compose.yml").read_text())["services"]
    port, today = free_port(), times.now() // times.DAY * times.DAY
    here = {"BROKER": broker, "WEB__HOST": "127.0.0.1", "WEB__TOKEN": TOKEN, "WEB__PORT": str(port)}
    for name, value in (
        services["worker"]["environment"] | {f"CHURNWATCH_{n}": v for n, v in here.items()}
    ).items():
        monkeypatch.setenv(name, value)
    with Deployment(broker, tmp_path, idle_after="3s", grace="0s") as live:
        feed = subprocess.Popen(
            [*COMMAND, *services["feed"]["command"], "--days", "12", "--config", live.file]
        )
        try:
            worker = live.start(
                options=[word.replace("/data", str(tmp_path)) for word in services["worker"]["command"][1:]]
            )
            wait_for(lambda: live.clock()["as_of"] >= today - times.DAY, what="the history to be replayed")
            assert feed.poll() is None, "it goes on to send the future as it comes"
        finally:
            feed.kill()
        metrics = urlopen(
            Request(f"http://127.0.0.1:{port}/metrics", headers={"Authorization": f"Bearer {TOKEN}"})
        ).read()
        assert b"churnwatch_rejected_total 0.0" in metrics
        assert b"churnwatch_late_total 0.0" in metrics
        assert worker.log.read_text().startswith('{"time"')
