"""Bytewax: one worker, large batches, one keyed step, no recovery store. Arguments: FILE."""

import gc
import os
import sys

import bytewax.operators as op
from bytewax.connectors.files import FileSource
from bytewax.dataflow import Dataflow
from bytewax.testing import TestingSink, run_main

from benchmarks.peers.state import Play, Stats, decode, report, updated

# A customer's own stats are under None, and each edge's under its item.
Customer = dict[str | None, Stats]


def parse(lines: list[str]) -> list[tuple[str, Play]]:
    return [(play.customer, play) for play in map(decode, lines)]


def fold(customer: Customer, play: Play) -> Customer:
    ts = play.ts.timestamp()
    customer[None] = updated(customer.get(None), ts, play.duration_s)
    customer[play.item] = updated(customer.get(play.item), ts, play.duration_s)
    return customer


def main(path: str) -> None:
    gc.disable()
    results: list[tuple[str, Customer]] = []
    flow = Dataflow("workload")
    plays = op.flat_map_batch("parse", op.input("read", flow, FileSource(path, batch_size=100_000)), parse)
    op.output("collect", op.fold_final("fold", plays, dict, fold), TestingSink(results))
    run_main(flow)
    report(
        (customer[None] for _, customer in results),
        (stats for _, customer in results for item, stats in customer.items() if item is not None),
    )
    os._exit(0)  # freeing millions of objects is not part of the work


if __name__ == "__main__":
    main(sys.argv[1])
