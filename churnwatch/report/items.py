"""Edge risks rolled up to their items."""

from pathlib import Path
from typing import Any

import polars as pl

_SHOWN = 25


def items_at_risk(edge_estimates: Path, as_of: int) -> list[dict[str, Any]]:
    """The items that a model expects to lose the most customers in the horizon after `as_of`."""
    risk = pl.col("churn_probability")
    return (
        pl.scan_parquet(edge_estimates, glob=False)
        .filter(pl.col("as_of") == pl.lit(as_of).cast(pl.Datetime("us", "UTC")), basis="model")
        .group_by("item")
        .agg(customers=pl.len(), expected_churners=risk.sum().round(3), mean_risk=risk.mean())
        .sort("expected_churners", "item", descending=[True, False])
        .head(_SHOWN)
        .collect()
        .to_dicts()
    )
