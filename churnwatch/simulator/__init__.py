"""A made-up population that writes all six streams, and its true churn probabilities."""

from collections.abc import Callable, Collection
from datetime import date
from pathlib import Path

from churnwatch.schemas.errors import ChurnwatchError

EFFECTS = ("affinity", "context", "contagion", "billing", "topics", "order")
FORMATS = ("csv", "jsonl", "parquet")
STREAMS = ("plays", "calls", "app_logs", "transactions", "customers", "items")
DEFAULT_END = date(2025, 7, 1)


def simulate(
    out: Path,
    customers: int = 5000,
    days: int = 180,
    seed: int = 0,
    *,
    without: Collection[str] = (),
    format: str = "csv",
    end: date | None = None,
    progress: Callable[[int], None] | None = None,
) -> dict[str, int]:
    """Write the streams and the truth files into `out`, and return the rows of each stream.

    `customers` includes the newcomers. The data stops at the midnight (UTC) that begins `end`.
    An effect in `without` still shows in the data but no longer changes who leaves.
    `progress` is called with the number of days done.
    """
    _check(out, customers, days, seed, without, format)

    # Imported here so that the command line can list EFFECTS without loading numpy and polars.
    from churnwatch.simulator.files import Files
    from churnwatch.simulator.world import World

    last_day = ((end or DEFAULT_END) - date(1970, 1, 1)).days
    world = World(customers, range(last_day - days, last_day), seed, set(EFFECTS) - set(without))
    with Files(out, format) as files:
        files.append(world.profiles())
        for done, day in enumerate(world.days, start=1):
            files.append(world.live(day))
            if progress:
                progress(done)
    return {stream: files.rows[stream] for stream in STREAMS}


def _check(out: Path, customers: int, days: int, seed: int, without: Collection[str], format: str) -> None:
    for name, value, least in (("customers", customers, 1), ("days", days, 1), ("seed", seed, 0)):
        if value < least:
            raise ChurnwatchError(f"{name} must be at least {least}, not {value}")
    if unknown := sorted(set(without) - set(EFFECTS)):
        raise ChurnwatchError(f"unknown effect {unknown[0]!r}: choose from {', '.join(EFFECTS)}")
    if format not in FORMATS:
        raise ChurnwatchError(f"unknown format {format!r}: choose from {', '.join(FORMATS)}")
    for other in (*FORMATS, "csv.gz"):
        for stream in STREAMS:
            if other != format and (path := out / f"{stream}.{other}").exists():
                raise ChurnwatchError(
                    f"{path} would be read along with the new files: choose an empty folder"
                )
