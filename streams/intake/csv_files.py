"""CSV files as spreadsheets and databases save them."""

import csv
import io
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from churnwatch.schemas.events import MAX_COLUMNS, MAX_RECORD_BYTES, column_name
from churnwatch.streams.intake.csv_blocks import record_blocks, unclosed_line
from churnwatch.streams.intake.raw import OFFSET, PROBLEM, RawBatch

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_MEASURED = r"^\s*-?\d+,\d+\s*$"
_IDS = ("event_id", "text")


def read_csv(stream: io.BufferedReader, name: str, required: list[str]) -> Iterator[RawBatch]:
    head = stream.peek(MAX_RECORD_BYTES)[: 4 * MAX_RECORD_BYTES].splitlines(keepends=True)[
        :_HEADER_WITHIN_LINES
    ]
    if not b"".join(head).strip():
        return
    header_line, separator, names = _find_header(head, required)
    stream.read(sum(map(len, head[:header_line])))
    with_decimal_commas = [] if separator == "," else [n for n in names if n not in (*required, *_IDS)]
    rows_before = header_line
    for block in record_blocks(stream, separator, len(names)):
        cells, ragged = _parse(block, separator, len(names), rows_before)
        rows_before += cells.height + len(ragged)
        cells = cells.filter(pl.any_horizontal(pl.exclude(OFFSET).str.strip_chars() != ""))
        frame = _decoded(cells, names, with_decimal_commas)
        yield RawBatch(name, frame, partial(_originals, cells, separator))
        yield from _ragged(name, ragged, separator)


def _parse(
    block: bytes, separator: str, width: int, rows_before: int
) -> tuple[pl.DataFrame, dict[int, arrow_csv.InvalidRow]]:
    """The rows of the right width as Latin-1 text with their OFFSET, and the others by theirs."""
    ragged: dict[int, arrow_csv.InvalidRow] = {}

    def note(row: arrow_csv.InvalidRow) -> str:
        ragged[rows_before + row.number] = row
        return "skip"

    text = block if block.isascii() else block.decode("latin-1").encode()
    fields = [str(n) for n in range(width)]
    table = arrow_csv.read_csv(
        pa.BufferReader(text),
        arrow_csv.ReadOptions(column_names=fields, block_size=len(text) + 1, use_threads=False),
        arrow_csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=note
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(fields, pa.string())),
    )
    numbers = rows_before + 1 + np.arange(table.num_rows + len(ragged))
    numbers = numbers[~np.isin(numbers, list(ragged))]
    return pl.DataFrame(table).with_columns(pl.Series(OFFSET, numbers)), ragged


def _find_header(lines: list[bytes], required: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names the required columns; with none required, the first of the widest."""
    candidates = [
        (number, separator, [column_name(cell) for cell in cells])
        for number, line in enumerate(lines, 1)
        for separator in _SEPARATORS
        for cells in csv.reader([line.decode("utf-8-sig", "replace")[:MAX_RECORD_BYTES]], delimiter=separator)
    ]
    header = max(candidates, key=lambda c: (len({*required} & {*c[2]}), len([name for name in c[2] if name])))
    names = [name for name in header[2] if name]
    if missing := [name for name in required if name not in names]:
        raise ValueError(
            f"it has no column {', '.join(missing)} (it has {', '.join(names)[:80]}); try `churnwatch init`"
        )
    if len(names) > MAX_COLUMNS:
        raise ValueError(f"it has more than {MAX_COLUMNS} columns")
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"it has two columns named {twice[0]}")
    return header


def _decoded(cells: pl.DataFrame, names: list[str], with_decimal_commas: list[str]) -> pl.DataFrame:
    """Cells were read as Latin-1, which any bytes are, so that a bad byte costs only its own row."""
    columns, problems = [cells[OFFSET]], cells[OFFSET].cast(pl.String).clear(cells.height).alias(PROBLEM)
    for name, texts in zip(names, cells, strict=False):
        foreign = (texts.str.len_bytes() != texts.str.len_chars()).arg_true()
        if len(foreign):
            decoded = pl.Series([_utf8(text) for text in texts.gather(foreign)], dtype=pl.String)
            texts = texts.clone().scatter(foreign, decoded)
            problems = problems.set(texts.is_null(), "the record is not UTF-8; set the stream's encoding")
        if name in with_decimal_commas:
            texts = texts.str.replace(",", ".").zip_with(texts.str.contains(_MEASURED), texts)
        if name:
            columns.append(texts.replace("", None).alias(name))
    size = cells.select(pl.sum_horizontal(pl.exclude(OFFSET).str.len_chars())).to_series()
    problems = problems.set(size > MAX_RECORD_BYTES, f"the record is larger than {MAX_RECORD_BYTES} bytes")
    return pl.DataFrame([*columns, problems])


def _utf8(latin: str) -> str | None:
    try:
        return latin.encode("latin-1").decode()
    except UnicodeError:
        return None


def _originals(cells: pl.DataFrame, separator: str, offsets: np.ndarray) -> list[bytes]:
    originals = []
    for row in cells[np.searchsorted(cells[OFFSET].to_numpy(), offsets)].drop(OFFSET).iter_rows():
        csv.writer(line := io.StringIO(), delimiter=separator).writerow(row)
        originals.append(line.getvalue().removesuffix("\r\n").encode("latin-1"))
    return originals


def _ragged(name: str, rows: dict[int, arrow_csv.InvalidRow], separator: str) -> Iterator[RawBatch]:
    rows = {number: row for number, row in rows.items() if row.text.strip(separator + " \t\r")}
    if rows:
        problems, lines = zip(*map(_fault, rows.values()), strict=True)
        originals = dict(zip(rows, lines, strict=True))
        frame = pl.DataFrame({OFFSET: list(rows), PROBLEM: problems})
        yield RawBatch(name, frame, lambda offsets: [originals[at] for at in offsets])


def _fault(row: arrow_csv.InvalidRow) -> tuple[str, bytes]:
    """What is wrong with the row, and its bytes."""
    if line := unclosed_line(row.text):
        return "a quote is never closed", line
    problem = f"{row.actual_columns} fields, but the header has {row.expected_columns}"
    return problem, row.text.encode("latin-1")
