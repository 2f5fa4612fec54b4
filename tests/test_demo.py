import threading
import time

import pytest

from churnwatch.demo import Demo
from churnwatch.schemas.config import Config


@pytest.fixture
def local_date_is_tomorrow():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EAST-23:59")
        time.tzset()
        yield
    time.tzset()


def test_the_demo_plays_east_of_greenwich(local_date_is_tomorrow):
    demo = Demo(Config.checked({"models": "none", "shards": 1}), print)
    demo.play(100, 10, 0, threading.Event())
    assert demo.replay.counts()["events"] == demo.fed.total() > 0
