"""Quix Streams with RocksDB and a changelog. Arguments: BROKER STATE_DIR EVENTS.

The topic is keyed by customer, so an edge is a key in its customer's state and nothing is repartitioned.
"""

import gc
import sys
from collections.abc import Iterator
from pathlib import Path

import orjson
from quixstreams import Application, State
from rocksdict import AccessType, Options, Rdict

from benchmarks.peers.state import Stats, decode, report, updated

OWN = "own"


def apply(value: bytes, state: State) -> None:
    play = decode(value)
    ts = play.ts.timestamp()
    state.set(OWN, updated(state.get(OWN), ts, play.duration_s))
    state.set(play.item, updated(state.get(play.item), ts, play.duration_s))


def stored(folder: str, own: bool) -> Iterator[Stats]:
    suffix = orjson.dumps(OWN)
    for marker in Path(folder).rglob("CURRENT"):
        database = Rdict(str(marker.parent), Options(raw_mode=True), access_type=AccessType.read_only())
        yield from (orjson.loads(value) for key, value in database.items() if key.endswith(suffix) == own)


def main(broker: str, folder: str, events: int) -> None:
    gc.disable()
    app = Application(
        broker,
        consumer_group="quix",
        auto_offset_reset="earliest",
        commit_interval=30,
        state_dir=folder,
        producer_extra_config={"linger.ms": 100},
        loglevel="WARNING",
    )
    app.dataframe(app.topic("plays", value_deserializer="bytes")).update(apply, stateful=True)
    app.run(count=events, collect=False)
    report(stored(folder, own=True), stored(folder, own=False))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
