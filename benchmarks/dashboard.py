"""How fast the dashboard answers for a million customers, and what an open page costs.

python -m benchmarks.dashboard
"""

import tempfile
import time
from pathlib import Path
from urllib.request import urlopen

import click
import numpy as np

from churnwatch.local_broker import LocalBroker, free_port
from churnwatch.schemas import times
from tests.deployment import Deployment

_ROUNDS = 20


def process_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    return (int(user) + int(system)) / 100


@click.command(help=__doc__)
@click.option("--customers", default=1_000_000)
def main(customers: int) -> None:
    today, port = times.now() // times.DAY * times.DAY, free_port()
    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalBroker(Path(scratch) / "broker") as broker,
        Deployment(broker.address, Path(scratch), shards=None, worker=None, web={"port": port}) as live,
    ):
        visit = b'{"customer":"c%%d","ts":"%b"}' % times.iso(today - times.HOUR).encode()
        live.send("app_logs", (visit % n for n in range(customers)), spread=True)
        live.seal(today)
        worker = live.start()
        live.wait_until_closed(today)

        def request_ms(path: str) -> float:
            start = time.monotonic()
            urlopen(f"http://127.0.0.1:{port}{path}").read()
            return 1000 * (time.monotonic() - start)

        before = process_seconds(worker.pid_of("web"))
        for _ in range(_ROUNDS):  # as an open page does
            time.sleep(1 - min(request_ms("/api/overview") / 1000, 1))
        click.echo(
            f"with a page open: {(process_seconds(worker.pid_of('web')) - before) / _ROUNDS:.1%} of a core"
        )
        for path in ("/api/overview", "/metrics", "/api/customer?id=c7"):
            waits = [request_ms(path) for _ in range(_ROUNDS)]
            click.echo(f"{path}: median {np.median(waits):.0f} ms, longest {max(waits):.0f} ms")


if __name__ == "__main__":
    main()
