"""One propagation step on a simulated call graph, beside a bare SciPy product over the same edges.

python -m benchmarks.network_speed [--customers 4500000] [--hub 1000000]
"""

import resource
import time
from collections.abc import Callable

import click
import numpy as np
from scipy.sparse import csr_array

from churnwatch.models.network.classifiers import pretrain
from churnwatch.models.network.graph import DAY_S, CallGraph, Decay, Standing, View

NOW_S = 20_000 * DAY_S
BATCH = 500_000


def cpu_seconds(*works: Callable[[], object], repeats: int = 5) -> np.ndarray:
    """The median of each, taking turns so that all meet the same load on the machine."""
    times = np.empty((repeats, len(works)))
    for repeat in range(repeats):
        for index, work in enumerate(works):
            start = time.process_time()
            work()
            times[repeat, index] = time.process_time() - start
    return np.median(times, axis=0)


def add_calls(graph: CallGraph, random: np.random.Generator, customers: int, calls: int, hub: int) -> None:
    """Calls of the past month between random customers; in `hub` of them, customer 0 calls a new one."""
    for start in range(0, calls, BATCH):
        numbers = np.arange(start, min(start + BATCH, calls))
        caller, callee = random.integers(1, customers, (2, len(numbers)))
        caller[numbers < hub], callee[numbers < hub] = 0, numbers[numbers < hub] + 1
        ts_s = NOW_S - random.uniform(0, 30 * DAY_S, len(numbers))
        duration_s = 4 + random.exponential(120, len(numbers))
        graph.add(caller, callee, ts_s, duration_s, np.ones(len(numbers), bool))
        graph.add(callee, caller, ts_s, duration_s, np.zeros(len(numbers), bool))


@click.command(help=__doc__)
@click.option("--customers", default=4_500_000, show_default=True)
@click.option("--degree", default=8, show_default=True)
@click.option("--hub", default=0, help="Give one customer this many of the edges.")
@click.option(
    "--new", default=0.03, show_default=True, help="The share of edges made since the last pruning."
)
def main(customers: int, degree: int, hub: int, new: float) -> None:
    random = np.random.default_rng(0)
    graph, calls = CallGraph(Decay()), customers * degree // 2
    settled = round(calls * (1 - new))
    (building,) = cpu_seconds(lambda: add_calls(graph, random, customers, settled, hub), repeats=1)
    (pruning,) = cpu_seconds(lambda: graph.prune(NOW_S), repeats=1)
    add_calls(graph, random, customers, calls - settled, 0)

    churned = random.random(customers) < 0.035
    states = np.where(churned, 1, random.beta(1, 20, customers)).astype(np.float32)
    standing = Standing(NOW_S, churned, states)
    classifier = pretrain("nlb", graph.links(View(), standing)[:50_000], churned[:50_000])
    classifier.predict(graph.links(View(), standing))
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6

    matrix = csr_array((graph["long_calls"].astype(np.float64), (graph["owner"], graph["contact"])))
    vector = states[: matrix.shape[1]].astype(np.float64)
    product, sums, step = cpu_seconds(
        lambda: matrix @ vector,
        lambda: graph.links(View(), standing),
        lambda: classifier.predict(graph.links(View(), standing)),
    )
    click.echo(f"{customers:,} customers, {graph.size:,} half-edges, hub of {hub:,}; CPU seconds")
    click.echo(f"simulate and apply the calls {building:7.2f}")
    click.echo(f"prune and regroup            {pruning:7.2f}")
    click.echo(f"SciPy CSR product            {product:7.3f}")
    click.echo(f"link sums                    {sums:7.3f}  {sums / product:.2f}x")
    click.echo(f"link sums and NLB            {step:7.3f}  {step / product:.2f}x")
    click.echo(f"peak memory before SciPy's copy: {peak_gb:.2f} GB")


if __name__ == "__main__":
    main()
