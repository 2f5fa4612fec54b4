"""Finding and reading the files of a folder, a bounded batch at a time."""

import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from churnwatch.schemas.config import Config
from churnwatch.schemas.errors import ChurnwatchError
from churnwatch.schemas.events import MAX_COLUMNS, MAX_RECORD_BYTES, STREAMS, TIME_COLUMNS, column_name
from churnwatch.streams.intake.csv_files import read_csv
from churnwatch.streams.intake.decoder import Decoder
from churnwatch.streams.intake.json_records import EMPTY, JsonParser
from churnwatch.streams.intake.lines import Lines
from churnwatch.streams.intake.raw import OFFSET, PROBLEM, RawBatch
from churnwatch.streams.intake.timestamps import AMBIGUOUS, DAY_AND_MONTH

_FORMATS = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
_BLOCK_BYTES = 2**23
_PARQUET_ROWS = 65_536


@dataclass(frozen=True)
class InputFile:
    stream: str
    path: Path


def file_format(path: Path) -> str | None:
    return _FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def find_files(folder: Path, config: Config) -> list[InputFile]:
    if not folder.is_dir():
        raise ChurnwatchError(f"{folder} is not a folder" if folder.exists() else f"{folder} does not exist")
    readable = sorted(path for path in folder.iterdir() if path.is_file() and file_format(path))
    files = []
    for stream in STREAMS:
        named = config.source(stream).file
        stems = {path: Path(path.name.lower().removesuffix(".gz")).stem for path in readable}
        paths = (
            [folder / named] if named else [path for path in readable if column_name(stems[path]) == stream]
        )
        if len(paths) > 1:
            names = " and ".join(path.name for path in paths)
            raise ChurnwatchError(f"{names} are both {stream}; keep one, or set streams.{stream}.file")
        if named and not (paths[0].is_file() and file_format(paths[0])):
            raise ChurnwatchError(f"{paths[0]} (streams.{stream}.file) is not a CSV, JSONL or Parquet file")
        files += [InputFile(stream, path) for path in paths]
    if not any(STREAMS[file.stream].is_event for file in files):
        raise ChurnwatchError(
            f"{folder} has no plays, calls, app_logs or transactions file "
            "(.csv, .csv.gz, .jsonl or .parquet); `churnwatch init` maps other names"
        )
    return files


def read_stream(file: InputFile, decoder: Decoder, progress: Callable[[int], None]) -> Iterator[RawBatch]:
    """If a file's dates need an order of day and month, `decoder` gets the one that the file proves."""
    required = [decoder.their_name(name) for name in decoder.stream.required]
    times = [decoder.their_name(name) for name in TIME_COLUMNS if name in decoder.stream.known]
    encoding, source = decoder.source.encoding, decoder.source
    undecided = not (source.date_order or source.time_format)
    for batch in read_file(file.path, required, encoding, progress):
        if undecided and has_day_and_month(batch, times):
            order = date_order(file.path, read_file(file.path, required, encoding), times)
            decoder.source, undecided = source.model_copy(update={"date_order": order}), False
        yield batch


def has_day_and_month(batch: RawBatch, columns: list[str]) -> bool:
    samples = (batch.frame[name].head(200) for name in columns if batch.frame.schema.get(name) == pl.String)
    return any(text and re.match(DAY_AND_MONTH, text) for sample in samples for text in sample.to_list())


def date_order(path: Path | str, batches: Iterator[RawBatch], columns: list[str]) -> str:
    orders = set()
    for batch in batches:
        first, second = (part.max() or 0 for part in _day_and_month(batch, columns))
        orders |= {order for order, day in (("dmy", first), ("mdy", second)) if 12 < day <= 31}  # type: ignore[operator]
    if len(orders) != 1:
        raise ChurnwatchError(f"{path}: its dates {AMBIGUOUS}")
    return orders.pop()


def read_file(
    path: Path, required: list[str], encoding: str = "utf-8", progress: Callable[[int], None] = lambda _: None
) -> Iterator[RawBatch]:
    """Reports each further run of bytes that it has read to `progress`."""
    try:
        with pa.OSFile(str(path)) as stored:
            done = 0
            for batch in _read(stored, path, required, encoding):
                position = stored.size() if file_format(path) == "parquet" else stored.tell()
                progress(position - done)
                done = position
                yield batch
    except (OSError, ValueError, pa.ArrowException, pl.exceptions.PolarsError) as error:
        raise ChurnwatchError(f"cannot read {path}: {str(error).splitlines()[0][:200]}") from None


def _read(stored: pa.NativeFile, path: Path, required: list[str], encoding: str) -> Iterator[RawBatch]:
    if file_format(path) == "parquet":
        yield from _read_parquet(stored, path.name)
        return
    unzipped = pa.CompressedInputStream(stored, "gzip") if path.suffix.lower() == ".gz" else stored
    stream = io.BufferedReader(unzipped, _BLOCK_BYTES)
    # A byte order mark, which Excel and PowerShell write, overrides the setting.
    marked = json.detect_encoding(stream.peek(4)[:4])
    encoding = encoding if marked == "utf-8" else marked.removesuffix("-sig")
    if encoding != "utf-8":
        stream = io.BufferedReader(
            pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8"), _BLOCK_BYTES
        )
    yield from (
        read_csv(stream, path.name, required)
        if file_format(path) == "csv"
        else _read_lines(stream, path.name)
    )


def _read_lines(stream: io.BufferedReader, name: str) -> Iterator[RawBatch]:
    parser, line_number = JsonParser(), 1
    while block := stream.read(_BLOCK_BYTES):
        rest = stream.readline(MAX_RECORD_BYTES + 1)
        lines = Lines.of(block + rest)
        while rest and not rest.endswith(b"\n"):  # an overlong line is rejected, not held in memory
            rest = stream.readline(_BLOCK_BYTES)
        numbers = np.arange(line_number, line_number + len(lines))
        line_number += len(lines)
        for batch in parser.parse(name, lines, numbers):
            if PROBLEM in batch.frame.columns:  # in a file, an empty line is no record
                yield replace(batch, frame=batch.frame.filter(batch.frame[PROBLEM].ne_missing(EMPTY)))
            else:
                yield batch


def _read_parquet(stored: pa.NativeFile, name: str) -> Iterator[RawBatch]:
    from pyarrow import parquet

    row = 1
    for part in parquet.ParquetFile(stored).iter_batches(_PARQUET_ROWS, use_threads=False):
        table = pa.Table.from_batches([part])
        while any(pa.types.is_struct(kind) for kind in table.schema.types):
            table = table.flatten()
        yield from_frame(pl.DataFrame(table), name, row)
        row += part.num_rows


def from_frame(frame: pl.DataFrame, name: str, first_row: int = 1) -> RawBatch:
    """Times and whole numbers stay so, other values become text, and lists are left out."""
    if frame.width > MAX_COLUMNS:
        raise ValueError(f"it has more than {MAX_COLUMNS} columns")
    flat = [
        column
        for column in frame
        if not column.dtype.is_nested() and column.dtype not in (pl.Duration, pl.Time)
    ]
    columns = [
        (c if c.dtype.is_temporal() or c.dtype.is_integer() else c.cast(pl.String)).alias(column_name(c.name))
        for c in flat
    ]
    offsets = pl.Series(OFFSET, np.arange(first_row, first_row + frame.height))
    return RawBatch(
        name,
        pl.DataFrame([*columns, offsets]),
        lambda rows: frame[rows - first_row].write_ndjson().encode().splitlines(),
    )


def _day_and_month(batch: RawBatch, columns: list[str]) -> pl.DataFrame:
    """The first two numbers of each date that starts with a day and a month, in either order."""
    texts = [batch.frame[name].alias("") for name in columns if batch.frame.schema.get(name) == pl.String]
    values = pl.concat([pl.Series("", [], pl.String), *texts])
    dates = values.filter(values.str.contains(DAY_AND_MONTH))
    return dates.str.extract_groups(DAY_AND_MONTH).struct.unnest().cast(pl.Int32)
