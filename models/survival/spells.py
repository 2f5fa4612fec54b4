"""Spells of a whole history at once, for study away from the stream.

Times are microseconds since 1970. Both functions return a row for each spell: `spell`, `customer`, `start`,
`end`, `churned`.
"""

import polars as pl
from polars import col

from churnwatch.models.survival.rows import Rows
from churnwatch.schemas.times import DAY, SECOND


def subscription_spells(transactions: pl.DataFrame, until: int, horizon: int = 30 * DAY) -> pl.DataFrame:
    """A spell runs from a transaction to the first expiry that has no transaction within `horizon` of it.

    An expiry before its own transaction is lifted to it. At one instant payments apply first (the latest
    expiry wins), then cancellations (the earliest wins). A spell that may yet be renewed is censored at its
    expiry or at `until`, whichever is first.
    """
    cancel = col("cancel").cast(pl.Int64).fill_null(0) if "cancel" in transactions.columns else pl.lit(0)
    terms = (
        transactions.drop_nulls("expires_at")
        .select("customer", "ts", cancel=cancel, expiry=pl.max_horizontal("expires_at", "ts"))
        .sort("customer", "ts", "cancel", col("expiry") * (1 - 2 * col("cancel")))
    )
    return _join_terms(terms, until, horizon)


def inactivity_spells(activity: pl.DataFrame, until: int, horizon: int = 14 * DAY) -> pl.DataFrame:
    """A spell runs from an activity until a whole `horizon` has passed without one."""
    terms = activity.select("customer", "ts", expiry=col("ts") + horizon).sort("customer", "ts")
    return _join_terms(terms, until, 0)


def _join_terms(terms: pl.DataFrame, until: int, grace: int) -> pl.DataFrame:
    opens = (col("customer") != col("customer").shift()) | (col("ts") - col("expiry").shift() > grace)
    return (
        terms.filter(col("ts") < until)
        .group_by(spell=opens.fill_null(True).cum_sum() - 1, maintain_order=True)
        .agg(col("customer").first(), start=col("ts").first(), end=col("expiry").last())
        .with_columns(churned=col("end") + grace < until, end=col("end").clip(upper_bound=until))
        # Cancelled the moment it began: it still needs an instant at risk.
        .with_columns(end=pl.max_horizontal("end", col("start") + SECOND))
    )


def spell_rows(spells: pl.DataFrame) -> Rows:
    """Spells, or the intervals that they were cut into, in days of tenure."""
    opens, closes = ("opens", "closes") if "opens" in spells.columns else ("start", "end")
    start, stop = ((spells[name] - spells["start"]).to_numpy() / DAY for name in (opens, closes))
    return Rows.of(stop, spells["churned"], start)
