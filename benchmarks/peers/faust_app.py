"""Plain Faust: an agent that writes RocksDB tables for each event. Arguments: BROKER STATE_DIR EVENTS."""

import asyncio
import sys

import faust
import uvloop

from benchmarks.peers.state import decode, report, updated


async def main(broker: str, folder: str, events: int) -> None:
    app = faust.App(
        "faust",
        broker=f"kafka://{broker}",
        store="rocksdb://",
        datadir=folder,
        web_enabled=False,
        producer_linger=0.1,
        stream_buffer_maxsize=events + 1,  # a full buffer pauses the fetcher for a second
        topic_partitions=4,
    )
    customers, edges = app.Table("customers"), app.Table("edges")
    finished = asyncio.Event()

    @app.agent(app.topic("plays", key_serializer="raw", value_serializer="raw"))
    async def apply(stream: faust.Stream) -> None:
        async for count, value in stream.enumerate(start=1):
            play = decode(value)
            ts, edge = play.ts.timestamp(), f"{play.customer}|{play.item}"
            customers[play.customer] = updated(customers.get(play.customer), ts, play.duration_s)
            edges[edge] = updated(edges.get(edge), ts, play.duration_s)
            if count == events:
                finished.set()

    await app.start()
    await finished.wait()
    await app.producer.buffer.flush()
    await app.producer.flush()
    report(customers.values(), edges.values())
    await app.stop()


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
