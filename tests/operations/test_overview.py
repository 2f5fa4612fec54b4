from types import SimpleNamespace

from churnwatch.operations.overview import overview
from churnwatch.schemas.config import Config


def test_an_outage_shows_on_the_partitions_of_the_streams_own_topic():
    config = Config.checked({"streams": {"plays": {"topic": "sessions"}}})
    sources = dict.fromkeys(["calls/0", "sessions/0", "sessions/1"])
    clock = {"at": 0, "worker": "w", "backlog": 0, "down": ["plays"], "sources": sources}
    deployment = SimpleNamespace(
        config=config, settings=config.state_settings(), statuses=lambda: {"clock": clock}
    )
    assert [source["down"] for source in overview(deployment)["sources"]] == [False, True, True]
