"""Workload W: JSON plays over 60 days, ten a customer (uniform), of 2,000 items (Zipf).

python -m benchmarks.workload DIR [--events N]
"""

from pathlib import Path

import click
import numpy as np
import polars as pl

EVENTS = 2_000_000
EVENTS_PER_CUSTOMER = 10
ITEMS = 2000
DAYS = 60
START = np.datetime64("2025-01-01", "ms")


def workload(events: int = EVENTS) -> pl.DataFrame:
    """The plays in time order. The same size always gives the same rows."""
    rng = np.random.default_rng(0)
    popularity = 1 / np.arange(1, ITEMS + 1)
    seconds = np.sort(rng.integers(DAYS * 86_400, size=events))
    customers = max(1, events // EVENTS_PER_CUSTOMER)
    return pl.DataFrame(
        {
            "event_id": "e" + pl.int_range(events, eager=True).cast(pl.String),
            "customer": "c" + pl.Series(rng.integers(customers, size=events)).cast(pl.String),
            "item": "i"
            + pl.Series(rng.choice(ITEMS, events, p=popularity / popularity.sum())).cast(pl.String),
            "ts": pl.Series(START + seconds * 1000).dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "duration_s": rng.integers(1, 3600, events),
        }
    )


def write(plays: pl.DataFrame, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "plays.jsonl"
    plays.write_ndjson(path)
    return path


@click.command(help="Write workload W as FOLDER/plays.jsonl.")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--events", type=click.IntRange(1), default=EVENTS, show_default=True)
def main(folder: Path, events: int) -> None:
    click.echo(write(workload(events), folder))


if __name__ == "__main__":
    main()
