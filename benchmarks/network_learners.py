"""Compare the 24 relational learners over weightings, periods and data sets.

    python -m benchmarks.network_learners DIR [DIR ...] --out OUT

Each DIR holds a calls file, and any other streams that count as activity. A task.json in it may give
horizon_days and cutoffs. OUT gets results.csv, ranking.md and ranks.png.
"""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import click
import numpy as np
import polars as pl

from churnwatch.models.network.comparison import MEASURES, History
from churnwatch.models.network.graph import DAY_S
from churnwatch.models.network.inference import Schedule
from churnwatch.models.network.ranking import Ranking, compare_groups, rank, rank_plot

NETWORK = ["data", "weighting", "term"]


def read_stream(folder: Path, stream: str) -> pl.DataFrame | None:
    for path in sorted(folder.glob(f"{stream}.*")):
        if path.suffix == ".parquet":
            events = pl.read_parquet(path)
        elif path.suffix == ".jsonl":
            events = pl.read_ndjson(path)
        else:
            events = pl.read_csv(path, infer_schema=False)
        ts = (
            pl.col("ts").str.to_datetime(time_zone="UTC") if events["ts"].dtype == pl.String else pl.col("ts")
        )
        return events.with_columns(
            pl.col("^(customer|caller|callee)$").cast(pl.String), ts_s=ts.dt.epoch("s")
        )
    return None


def read_activity(folder: Path, calls: pl.DataFrame) -> pl.DataFrame:
    activity = [calls.select("ts_s", customer="caller")]
    for stream in ("plays", "app_logs", "transactions"):
        if (events := read_stream(folder, stream)) is not None:
            for column, passive in (("action", "uninstall"), ("direction", "received")):
                if column in events:
                    events = events.filter(pl.col(column).ne_missing(passive))
            activity.append(events.select("ts_s", "customer"))
    return pl.concat(activity).drop_nulls()


def evaluate(folder: Path, horizon_days: float, earlier: bool, schedule: Schedule) -> pl.DataFrame:
    calls = read_stream(folder, "calls")
    if calls is None:
        raise click.ClickException(f"{folder} has no calls.csv, calls.csv.gz, calls.jsonl or calls.parquet")
    duration_s = pl.col("duration_s") if "duration_s" in calls else pl.lit(None)
    calls = calls.select("caller", "callee", "ts_s", duration_s=duration_s.cast(pl.Float64, strict=False))
    task = json.loads((folder / "task.json").read_text()) if (folder / "task.json").exists() else {}
    horizon_s = task.get("horizon_days", horizon_days) * DAY_S
    cutoffs_s = [datetime.fromisoformat(cutoff).timestamp() for cutoff in task.get("cutoffs", [])]
    if earlier or not cutoffs_s:
        end_s = min(cutoffs_s, default=calls["ts_s"].to_numpy().max() // DAY_S * DAY_S)
        cutoffs_s = [end_s - horizon_s * back for back in (3, 2, 1)]
    try:
        results = History(calls, read_activity(folder, calls), horizon_s).evaluate(cutoffs_s, schedule)
    except ValueError as error:
        raise click.ClickException(f"{folder}: {error}") from error
    return results.select(pl.lit(folder.name).alias("data"), pl.all())


def by_network(results: pl.DataFrame, part: str, measure: str) -> pl.DataFrame:
    """A row for each network and a column for each learner, classifier or method, the rest averaged."""
    return results.pivot(part, index=NETWORK, values=measure, aggregate_function="mean").drop(NETWORK)


def rankings(results: pl.DataFrame, part: str) -> dict[str, Ranking]:
    tables = {measure: by_network(results, part, measure) for measure in MEASURES}
    return {measure: rank(table.to_numpy(), table.columns) for measure, table in tables.items()}


def table_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def describe(title: str, results: pl.DataFrame) -> Iterator[str]:
    yield f"## {title}: {results.n_unique(NETWORK)} networks\n"
    yield "Mean ranks, by AUC; * is worse than the best by the Nemenyi test.\n"
    for part in ("learner", "classifier", "method"):
        ranked = rankings(results, part)
        yield table_row(part, *MEASURES, "mean AUC")
        yield table_row(*["---"] * (len(MEASURES) + 2))
        for name in ranked["auc"].mean_ranks:
            cells = (
                f"{r.mean_ranks[name]:.1f}{'*' * (name in r.worse_than_best())}" for r in ranked.values()
            )
            yield table_row(
                name, *cells, f"{results.filter(pl.col(part) == name)['auc'].to_numpy().mean():.3f}"
            )
        yield table_row("Friedman p", *(f"{r.friedman_p:.1g}" for r in ranked.values()), "")
        yield f"\nCritical difference: {ranked['auc'].critical_difference:.1f}\n"
    yield table_row("measure", "mean rank alone", "with collective inference", "Kruskal-Wallis p")
    yield table_row(*["---"] * 4)
    for measure in MEASURES:
        table = by_network(results, "learner", measure)
        alone, collective, p_value = compare_groups(
            table.to_numpy(), np.char.endswith(table.columns, "alone")
        )
        yield table_row(measure, f"{alone:.1f}", f"{collective:.1f}", f"{p_value:.1g}")
    yield ""


@click.command(help=__doc__)
@click.argument(
    "folders", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path))
@click.option("--horizon-days", default=14.0, show_default=True, help="For a folder with no task.json.")
@click.option(
    "--min-spread", default=Schedule.min_spread, show_default=True, help="Early stopping; 0 is off."
)
@click.option(
    "--earlier", is_flag=True, help="Use three periods before the task's cutoffs, to choose settings."
)
def main(folders: tuple[Path, ...], out: Path, horizon_days: float, min_spread: float, earlier: bool) -> None:
    if len({folder.resolve().name for folder in folders}) < len(folders):
        raise click.ClickException("Two folders have the same name, so their results could not be told apart")
    schedule = Schedule(min_spread=min_spread)
    results = pl.concat(evaluate(folder.resolve(), horizon_days, earlier, schedule) for folder in folders)
    results = results.with_columns(learner=pl.format("{} {}", "classifier", "method"))
    sections = {"All": results} if len(folders) > 1 else {}
    sections |= {data: part for (data,), part in results.group_by("data", maintain_order=True)}
    report = "\n".join(line for title, part in sections.items() for line in describe(title, part))
    out.mkdir(parents=True, exist_ok=True)
    results.write_csv(out / "results.csv")
    (out / "ranking.md").write_text(report)
    rank_plot(rankings(results, "learner")).savefig(out / "ranks.png", dpi=90)
    click.echo(report)


if __name__ == "__main__":
    main()
