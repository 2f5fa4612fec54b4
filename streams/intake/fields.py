"""Reading text columns as words, numbers and flags, and noting what is wrong with which record."""

from collections.abc import Callable

import numpy as np
import polars as pl

_MAX_NUMBER = 1e12
_FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_SHORT_FLAGS = {"t": 1.0, "y": 1.0, "f": 0.0, "n": 0.0}
BLANKS = ["", "na", "n/a", "nan", "null", "none"]
ALWAYS_CATEGORIES = ("action", "payment_method")
_CURRENCY = r"^(?:[$€£¥₩]|usd|eur|gbp) ?| ?(?:[$€£¥₩]|usd|eur|gbp)$"
_GROUPED = r"^-?\d{1,3}(?:[, ']\d{3})+(?:\.\d+)?$"
_DECIMAL_COMMA = r"^-?(?:\d{1,3}(?:[. ']\d{3})+,\d+|\d+,(?:\d{1,2}|\d{4,}))$"


class Problems:
    """The first thing found wrong with each record."""

    def __init__(self, size: int) -> None:
        self.flagged = np.zeros(size, np.bool_)
        self.reasons: dict[int, str] = {}

    def flag(self, wrong: np.ndarray, reason: str | Callable[[int], str]) -> None:
        for at in np.flatnonzero(wrong & ~self.flagged).tolist():
            self.reasons[at] = reason if isinstance(reason, str) else reason(at)
        self.flagged |= wrong

    def rows(self) -> np.ndarray:
        return np.flatnonzero(self.flagged)


class Fields:
    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame, self.size, self.problems = frame, frame.height, Problems(frame.height)

    def text(self, name: str) -> pl.Series:
        if name in self.frame.columns:
            return self.frame[name].cast(pl.String)
        return pl.Series(name, [], pl.String).clear(self.size)

    def says(self, name: str, word: str) -> np.ndarray:
        if name not in self.frame.columns:
            return np.zeros(self.size, np.bool_)
        return (self.text(name).str.strip_chars().str.to_lowercase() == word).fill_null(False).to_numpy()

    def numbers(self, name: str) -> tuple[pl.Series, pl.Series | None]:
        """The values that are numbers, and those that are words."""
        is_whole = name in self.frame.columns and self.frame[name].dtype.is_integer()
        given = self.frame[name] if is_whole else self.text(name)
        numbers, words = given.cast(pl.Float64, strict=False), None
        if name in ALWAYS_CATEGORIES or numbers.null_count() > given.null_count():
            words = self.text(name).str.normalize("NFKC").str.strip_chars().str.to_lowercase()
            flags = _FLAGS | _SHORT_FLAGS if name in ("cancel", "opt_out", "auto_renew") else _FLAGS
            spelled = words.replace_strict(flags, default=None, return_dtype=pl.Float64)
            numbers = words.cast(pl.Float64, strict=False).fill_null(spelled).fill_null(_formatted(words))
            taken = words.is_in(BLANKS).fill_null(True)
            words = words.set(taken if name in ALWAYS_CATEGORIES else taken | numbers.is_not_null(), None)
            words = words if words.null_count() < self.size else None
        values = numbers.to_numpy()
        values = np.where(np.isfinite(values), np.clip(values, -_MAX_NUMBER, _MAX_NUMBER) + 0.0, np.nan)
        return pl.Series(values.astype(np.float32), nan_to_null=True), words

    def flag(self, name: str) -> np.ndarray:
        """1 for yes, 0 for no, -1 if not given."""
        numbers, words = self.numbers(name)
        if words is not None:
            self.problems.flag(words.is_not_null().to_numpy(), f"{name} is neither true nor false")
        return (numbers != 0).cast(pl.Int8).fill_null(-1).to_numpy()


def _formatted(words: pl.Series) -> pl.Series:
    """Numbers as a spreadsheet shows them: $1,249.50 or 1.249,50 €."""
    bare = pl.lit(words).str.replace(_CURRENCY, "")
    return pl.select(
        pl.when(bare.str.contains(_DECIMAL_COMMA))
        .then(bare.str.replace_all("[. ']", "").str.replace(",", "."))
        .when(bare.str.contains(_GROUPED))
        .then(bare.str.replace_all("[, ']", ""))
        .otherwise(bare)
        .cast(pl.Float64, strict=False)
    ).to_series()
