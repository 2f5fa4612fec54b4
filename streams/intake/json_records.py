"""JSON records to columns. Each record is parsed alone, so a broken one cannot harm its neighbours."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import polars as pl

from churnwatch.schemas.events import MAX_COLUMNS, MAX_NESTING, MAX_RECORD_BYTES, column_name
from churnwatch.streams.intake.json_layout import Layout, Scalar
from churnwatch.streams.intake.lines import Lines
from churnwatch.streams.intake.raw import OFFSET, PROBLEM, RawBatch

EMPTY = "the record is empty"

_UNREADABLE = (ValueError, TypeError, RecursionError, msgspec.DecodeError)
_MAX_BATCH_COLUMNS = 4 * MAX_COLUMNS
_PIECE = 4096  # records whose Python objects fit the CPU's cache
_LEARNED_FROM = 200  # unfamiliar records of a batch


class JsonParser:
    """Records that fit the layout learned so far take a fast path, with the same result."""

    def __init__(self) -> None:
        self._layout = Layout()

    def parse(self, source: str, values: Sequence[bytes], offsets: np.ndarray) -> Iterator[RawBatch]:
        if values and not self._layout:
            self._general(values[:20])
        frames, unusual = [], []
        for start in range(0, max(len(values), 1), _PIECE):
            structs, left = self._familiar(values[start : start + _PIECE])
            own = offsets[start : start + _PIECE]
            frames.append(_text_frame(self._layout.columns(structs), np.delete(own, left) if left else own))
            unusual += [start + at for at in left]
        frame = pl.concat(frames, how="vertical_relaxed", rechunk=True)
        if unusual:
            records = self._general([values[at] for at in unusual])
            names = dict.fromkeys(name for record in records for name in record)
            if len(names) > _MAX_BATCH_COLUMNS and len(values) > 1:  # or memory would grow with the square
                half = len(values) // 2
                yield from self.parse(source, values[:half], offsets[:half])
                yield from self.parse(source, values[half:], offsets[half:])
                return
            columns = {name: [record.get(name) for record in records] for name in names}
            both = [frame, _text_frame(columns, offsets[unusual])]
            frame = pl.concat(both, how="diagonal_relaxed").sort(OFFSET)
        yield RawBatch(source, frame, lambda wanted: [values[at] for at in np.searchsorted(offsets, wanted)])

    def _familiar(self, values: Sequence[bytes]) -> tuple[list[Any], list[int]]:
        """The records that fit the layout, and the positions of the others."""
        if isinstance(values, Lines) and values.are_braced(MAX_RECORD_BYTES):
            with suppress(*_UNREADABLE):
                if len(together := self._layout.decode_lines(values.text())) == len(values):
                    return together, []
        values = list(values)
        if not all(values) or max(map(len, values), default=0) > MAX_RECORD_BYTES:
            values = [value if value and len(value) <= MAX_RECORD_BYTES else b"" for value in values]
        structs: list[Any] = []
        unusual: list[int] = []
        decoded = map(self._layout.decode, values)
        while True:
            try:
                structs.extend(decoded)  # keeps what came before a failure, and resumes after it
                return structs, unusual
            except _UNREADABLE:
                unusual.append(len(structs) + len(unusual))

    def _general(self, values: Sequence[bytes]) -> list[dict[str, Scalar]]:
        records: list[dict[str, Scalar]] = []
        documents = []
        for value in values:
            try:
                document = _read(value)
                records.append(flatten(document))
                documents.append(document)
            except ValueError as problem:
                records.append({PROBLEM: str(problem)})
        self._layout.learn(documents[:: len(documents) // _LEARNED_FROM + 1])
        return records


def flatten(document: dict[str, Any]) -> dict[str, Scalar]:
    """Nested fields get dotted names; the items of a list are numbered from zero."""
    flat: dict[str, Scalar] = {}

    def visit(prefix: str, fields: Any, depth: int) -> None:
        if depth > MAX_NESTING:
            raise ValueError(f"nested more than {MAX_NESTING} deep")
        for key, value in fields.items() if isinstance(fields, dict) else enumerate(fields):
            if isinstance(value, dict | list):
                visit(f"{prefix}{key}.", value, depth + 1)
            elif value is not None:
                flat[column_name(f"{prefix}{key}")] = value
            if len(flat) > MAX_COLUMNS:
                raise ValueError(f"more than {MAX_COLUMNS} columns")

    visit("", document, 1)
    return flat


def _read(value: bytes | None) -> dict[str, Any]:
    if not value or value.isspace():
        raise ValueError(EMPTY)
    if len(value) > MAX_RECORD_BYTES:
        raise ValueError(f"the record is larger than {MAX_RECORD_BYTES} bytes")
    try:
        document = msgspec.json.decode(value.decode("utf-8-sig"))
    except UnicodeError:
        raise ValueError("the record is not UTF-8") from None
    except RecursionError:
        raise ValueError(f"nested more than {MAX_NESTING} deep") from None
    except msgspec.DecodeError as error:
        raise ValueError(f"not valid JSON: {str(error).removeprefix('JSON is malformed: ')}") from None
    if not isinstance(document, dict):
        raise ValueError("the record is not a JSON object")
    return document


def _text_frame(columns: dict[str, list[Any]], offsets: np.ndarray) -> pl.DataFrame:
    texts = [_texts(name, values) for name, values in columns.items()]
    return pl.DataFrame([*texts, pl.Series(OFFSET, offsets)])


def _texts(name: str, values: list[Scalar]) -> pl.Series:
    """A column of whole numbers stays so. Any other value that is not text becomes its JSON."""
    with suppress(TypeError):
        return pl.Series(name, values, pl.String)
    spelled = msgspec.json.encode(values)[1:-1].decode()
    if '"' in spelled:
        mixed = [one if isinstance(one, str | None) else msgspec.json.encode(one).decode() for one in values]
        return pl.Series(name, mixed, pl.String)
    if "e" not in spelled:  # or true and false would pass for whole numbers
        with suppress(TypeError, OverflowError):
            return pl.Series(name, values, pl.Int64)
    texts = pl.Series(name, spelled.split(","), pl.String)
    return texts.replace("null", None) if "null" in spelled else texts
