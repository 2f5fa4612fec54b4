"""A table of numbers and categories as the matrix that the estimators take."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from polars import col


@dataclass(frozen=True)
class Design:
    """A missing number becomes the median. A category gets a column for each level but its commonest,
    and one for all levels that are rare or were never seen."""

    columns: dict[str, list[pl.Expr]]

    @classmethod
    def learn(cls, table: pl.DataFrame, min_count: int = 30) -> Self:
        columns = {}
        for name, kind in table.schema.items():
            if kind.is_numeric() or kind == pl.Boolean:
                number = col(name).cast(pl.Float32).fill_nan(None)
                columns[name] = [number.fill_null(table.select(number.median()).item() or 0)]
                continue
            level = col(name).cast(pl.String).fill_null("")
            counts = table.group_by(level).agg(pl.len().alias(f"{name} count"))
            counts = counts.sort(f"{name} count", name, descending=[True, False])
            common = [value for value, count in counts.rows() if count >= min_count]
            columns[name] = [(level == value).alias(f"{name}={value}") for value in common[1:]]
            columns[name].append((~level.is_in(common)).alias(f"{name} (rare)"))
        return cls(columns)

    @property
    def names(self) -> list[str]:
        return [column.meta.output_name() for group in self.columns.values() for column in group]

    @property
    def groups(self) -> dict[str, list[int]]:
        """The matrix's columns for each column of the table."""
        position = iter(range(len(self.names)))
        return {name: [next(position) for _ in group] for name, group in self.columns.items()}

    def matrix(self, table: pl.DataFrame) -> np.ndarray:
        columns = (column.cast(pl.Float32) for group in self.columns.values() for column in group)
        return table.select(columns).to_numpy(order="c", writable=True)
