"""Records as columns, before anything is known of their meaning. A whole number means what its text does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

# Upper case, which no user's column keeps.
OFFSET = "OFFSET"
PROBLEM = "PROBLEM"


@dataclass(frozen=True)
class RawBatch:
    """`frame` has the users' columns, OFFSET in rising order, and PROBLEM where a record was unreadable."""

    source: str
    frame: pl.DataFrame
    originals: Callable[[np.ndarray], Sequence[bytes]]  # the records at these offsets
