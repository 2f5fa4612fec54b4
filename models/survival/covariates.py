"""Covariates of spells, from whatever columns the events have.

`events` has `customer`, `ts` and any other columns: numbers are summed, and anything else is a category.
Events of one instant count in the order given, and those outside every spell are left out.
"""

from typing import Literal

import polars as pl
import polars.selectors as cs
from polars import col

from churnwatch.schemas.times import DAY

_ATTRIBUTES = cs.exclude("spell", "customer", "ts", "expires_at")


def at_start(spells: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """Add the starting `month`, and `first_<column>` from the event that opens each spell."""
    opening = events.unique(["customer", "ts"], keep="first", maintain_order=True)
    return spells.with_columns(month=pl.from_epoch("start", "us").dt.strftime("%m")).join(
        opening.select("customer", _ATTRIBUTES.name.prefix("first_"), start="ts"),
        on=["customer", "start"],
        how="left",
        maintain_order="left",
    )


def from_earlier_spells(spells: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """Add `earlier_churns`, `earlier_days`, `days_away` and `earlier_active_share`; and over those spells,
    `earlier_total_<number>`, `earlier_daily_<number>` and the commonest value, `earlier_<category>`."""
    history = spells.with_columns(
        earlier_churns=pl.int_range(pl.len()).over("customer"),
        earlier_days=(col("end") - col("start")).shift(fill_value=0).cum_sum().over("customer") / DAY,
        days_away=(col("start") - col("end").shift()).over("customer").fill_null(0) / DAY,
    )
    earlier = (
        history.select("spell", "customer")
        .join(_within(spells, events), on="customer", suffix="_of_event")
        .filter(col("spell_of_event") < col("spell"))
    )
    numbers, categories = _kinds(events)
    totals = earlier.group_by("spell").agg(
        *(col(name).sum().alias(f"earlier_total_{name}") for name in numbers),
        *(col(name).drop_nulls().mode().min().alias(f"earlier_{name}") for name in categories),
        earlier_active_share=(col("ts") // DAY).n_unique(),
    )
    days = col("earlier_days").clip(lower_bound=1)
    return (
        history.join(totals, on="spell", how="left", maintain_order="left")
        .with_columns(cs.starts_with("earlier_total_", "earlier_active_share").fill_null(0))
        .with_columns(
            *((col(f"earlier_total_{name}") / days).alias(f"earlier_daily_{name}") for name in numbers),
            col("earlier_active_share") / days,
        )
    )


def counting_process(
    spells: pl.DataFrame, events: pl.DataFrame, measured_at: Literal["opens", "closes"] = "opens"
) -> pl.DataFrame:
    """Cut each spell at its events into intervals (`opens`, `closes`], of which only the last can churn.

    Adds `last_<column>`, and since the spell began `total_<number>`, `daily_<number>` and `active_share`.
    Measured as an interval closes, they already know how it ends, so only "opens" gives a forecast.
    """
    events = _within(spells, events)
    numbers, categories = _kinds(events)
    running = events.select(
        "spell",
        "ts",
        *(col(name).forward_fill().over("spell").alias(f"last_{name}") for name in numbers + categories),
        *(col(name).fill_null(0).cum_sum().over("spell").alias(f"total_{name}") for name in numbers),
        active_share=(col("ts") // DAY).rle_id().over("spell") + 1,
    ).unique(["spell", "ts"], keep="last", maintain_order=True)
    cuts = pl.concat([spells.select("spell", opens="start"), running.select("spell", opens="ts")]).unique()
    days = (col(measured_at) - col("start")) / DAY + 1
    return (
        spells.join(cuts, on="spell")
        .filter(col("opens") < col("end"))
        .sort("spell", "opens")
        .with_columns(closes=col("opens").shift(-1).over("spell").fill_null(col("end")))
        .with_columns(col("churned") & (col("closes") == col("end")))
        .join_asof(running, left_on=measured_at, right_on="ts", by="spell", check_sortedness=False)
        .drop("ts")
        .with_columns(
            *((col(f"total_{name}") / days).alias(f"daily_{name}") for name in numbers),
            col("active_share") / days,
        )
    )


def _kinds(events: pl.DataFrame) -> tuple[list[str], list[str]]:
    numeric = cs.numeric() | cs.boolean()
    return events.select(_ATTRIBUTES & numeric).columns, events.select(_ATTRIBUTES - numeric).columns


def _within(spells: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """The events that fall in a spell, in time order, with its number."""
    bounds = spells.select("spell", "customer", _start="start", _end="end").sort("_start")
    return (
        events.sort("ts", maintain_order=True)
        .join_asof(bounds, left_on="ts", right_on="_start", by="customer", check_sortedness=False)
        .filter(col("ts") <= col("_end"))
        .drop("_start", "_end")
    )
