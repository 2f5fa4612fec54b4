"""The paper's comparison of survival models, on KKBox's transactions and profiles.

python -m benchmarks.survival_paper KKBOX_FOLDER
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from polars import col

from churnwatch.models.survival import metrics
from churnwatch.models.survival.covariates import at_start, counting_process, from_earlier_spells
from churnwatch.models.survival.cox import Cox, fit_cox
from churnwatch.models.survival.design import Design
from churnwatch.models.survival.forest import Forest, fit_forest
from churnwatch.models.survival.spells import spell_rows, subscription_spells
from churnwatch.schemas.times import DAY

PROFILE = ["earlier_churns", "city", "age_given", "gender", "registered_via", "month", "days_registered"]
AT_START = [*PROFILE, "first_payment_method", "first_list_price"]
AWAY = ["days_away", "earlier_days"]
EARLIER = [*AT_START, *AWAY, "earlier_daily_amount", "earlier_total_cancel", "earlier_payment_method"]
CHANGING = [*PROFILE, *AWAY, "daily_amount", "total_cancel", "last_payment_method", "last_list_price"]
DAYS = np.arange(1.0, 721)


def read(path: Path) -> pl.DataFrame:
    return pl.read_csv(path, try_parse_dates=True).with_columns(pl.selectors.datetime().dt.epoch("us"))


def load(folder: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    transactions = read(folder / "transactions.csv.gz").unique().sort(pl.col("ts", "cancel"), pl.all())
    spells = subscription_spells(transactions, until=transactions["ts"].to_numpy().max() + 1)
    spells = from_earlier_spells(at_start(spells, transactions), transactions)
    spells = spells.join(read(folder / "customers.csv.gz"), on="customer", how="left", maintain_order="left")
    return transactions, spells.with_columns(
        age_given=col("age") >= 10, days_registered=(col("start") - col("ts")) / DAY
    ).drop("ts")


def fit_both(train: pl.DataFrame, design: Design, min_leaf: int) -> Iterator[tuple[str, Cox | Forest]]:
    covariates, rows = design.matrix(train), spell_rows(train)
    yield "Cox", fit_cox(covariates, rows, penalty=1)
    yield "forest", fit_forest(covariates, rows, train["spell"], min_leaf=min_leaf, times=256)


def along_path(model: Cox | Forest, intervals: pl.DataFrame, design: Design) -> np.ndarray:
    """Each spell's curve along its covariates' path, the last values held after it ends."""
    rows, spell = spell_rows(intervals), intervals["spell"].rle_id().to_numpy()
    is_last = np.append(spell[1:] != spell[:-1], True)
    daily = np.diff(model.cumulative_hazard(design.matrix(intervals), DAYS), axis=1, prepend=0)
    daily *= (rows.start[:, None] < DAYS) & ((rows.stop[:, None] >= DAYS) | is_last[:, None])
    return np.exp(-np.add.reduceat(daily, np.flatnonzero(np.roll(is_last, 1))).cumsum(axis=1))


def compare(transactions: pl.DataFrame, spells: pl.DataFrame, seed: int) -> Iterator[dict]:
    held_out = col("spell").is_in(
        np.random.default_rng(seed).permutation(len(spells))[: len(spells) * 3 // 10]
    )
    tables = {
        "at the start": (spells, AT_START),
        "with earlier spells": (spells, EARLIER),
        "time-dependent, at the interval's end": (counting_process(spells, transactions, "closes"), CHANGING),
        "time-dependent, at the interval's start": (counting_process(spells, transactions), CHANGING),
    }
    outcomes = spell_rows(spells.filter(held_out))
    for covariates, (table, columns) in tables.items():
        train, test, fixed = table.filter(~held_out), table.filter(held_out), table is spells
        design = Design.learn(train.select(columns))
        for name, model in fit_both(train, design, min_leaf=5 if fixed else 15):
            risk, survival = model.risk(design.matrix(test)), along_path(model, test, design)
            opening = design.matrix(test.unique("spell", keep="first", maintain_order=True))
            from_day_0 = np.exp(-model.cumulative_hazard(opening, DAYS))
            yield {
                "covariates": covariates,
                "model": name,
                "Harrell's C": metrics.harrell_c(spell_rows(test), risk),
                "Uno's C": metrics.uno_c(spell_rows(test), risk, DAYS[-1], outcomes),
                "IBS": metrics.integrated_brier(outcomes, survival, DAYS),
                "IBS from day 0": None
                if covariates.endswith("end")
                else metrics.integrated_brier(outcomes, from_day_0, DAYS),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=5, help="random 70:30 splits of the spells")
    arguments = parser.parse_args()
    transactions, spells = load(arguments.folder)
    print(f"{len(spells)} spells, {spells['churned'].sum()} churned")
    results = pl.DataFrame(
        row for seed in range(arguments.splits) for row in compare(transactions, spells, seed)
    )
    by_model = results.group_by("covariates", "model", maintain_order=True)
    with pl.Config(tbl_formatting="MARKDOWN", float_precision=3, fmt_str_lengths=50, tbl_width_chars=160):
        print("Mean", by_model.mean(), "Standard deviation", by_model.agg(pl.all().std()), sep="\n")


if __name__ == "__main__":
    main()
