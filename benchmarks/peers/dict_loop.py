"""Two dicts and msgspec, with the garbage collector off. Arguments: FILE."""

import gc
import os
import sys

from benchmarks.peers.state import Stats, decode, report, updated


def main(path: str) -> None:
    gc.disable()
    customers: dict[str, Stats] = {}
    edges: dict[tuple[str, str], Stats] = {}
    with open(path, "rb") as lines:
        for play in map(decode, lines):
            ts, customer, edge = play.ts.timestamp(), play.customer, (play.customer, play.item)
            customers[customer] = updated(customers.get(customer), ts, play.duration_s)
            edges[edge] = updated(edges.get(edge), ts, play.duration_s)
    report(customers.values(), edges.values())
    os._exit(0)  # freeing millions of objects is not part of the work


if __name__ == "__main__":
    main(sys.argv[1])
