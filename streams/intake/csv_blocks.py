"""Cuts CSV text between records, and keeps a quote that is never closed from swallowing the rows after it."""

import io
import re
from collections.abc import Iterator

import numpy as np

_BLOCK_BYTES = 2**22
_LONGEST_RECORD = 2**20  # how far ahead a closing quote is looked for
_LONGEST_LINE = 2**24
_LINE_END = re.compile(rb"\r\n?|\n|\Z")
_MARK = "unclosed quote \x00"


def record_blocks(stream: io.BufferedReader, separator: str, fields: int) -> Iterator[bytes]:
    """Runs of whole records, with a stand-in for each line that leaves a quote open.

    A stand-in has too many fields, so the parser reports it with its row number; see `unclosed_line`.
    """
    text = b""
    while more := stream.read(_BLOCK_BYTES):
        text += more
        settled = max(len(text) - _LONGEST_RECORD, 0)
        if (until := max(text.rfind(b"\n", 0, settled), text.rfind(b"\r", 0, settled))) > 0:
            block, text = _cut(text, until, separator, fields)
            yield block
        elif len(text) > _LONGEST_LINE:
            raise ValueError(f"it has a line of more than {_LONGEST_LINE // 2**20} MB")
    if text:
        yield _cut(text, len(text), separator, fields)[0]


def unclosed_line(row: str) -> bytes | None:
    """The original line, if this row stands in for one."""
    stand_in = re.match(f"{_MARK}((?:[0-9a-f]{{2}})+)", row)
    return bytes.fromhex(stand_in[1]) if stand_in else None


def _cut(text: bytes, until: int, separator: str, fields: int) -> tuple[bytes, bytes]:
    """The records that start before the line end at `until`, and the rest of the text."""
    quoted, plain = r'"(?:[^"]++|"")*+"', f"[^{separator}\r\n]*+"
    # Within one line, text may follow a closing quote. A record of several lines must be well formed.
    one_line, several_lines = (
        re.compile(rf"{field}(?:[{separator}]{field})*+(?=[\r\n]|\Z)".encode())
        for field in (f'(?:{quoted}|(?!")){plain}', f'(?:{quoted}|(?!"){plain})')
    )
    parts, done = [], 0
    for start, end in _lines_with_odd_quotes(text, until):
        if start < done or one_line.fullmatch(text, start, end):
            continue
        if record := several_lines.match(text, start):
            parts.append(text[done : record.end()])
            done = record.end()
        else:
            parts += text[done:start], (_MARK + text[start:end].hex() + separator * fields).encode()
            done = end
    rest = next(_LINE_END.finditer(text, max(done, until))).end()
    return b"".join([*parts, text[done:rest]]), text[rest:]


def _lines_with_odd_quotes(text: bytes, until: int) -> list[list[int]]:
    """Where each starts and ends."""
    if text.find(b'"', 0, until) < 0:
        return []
    letters = np.frombuffer(text, np.uint8, until)
    ends = np.r_[np.flatnonzero((letters == ord("\n")) | (letters == ord("\r"))), until]
    quotes = np.diff(np.flatnonzero(letters == ord('"')).searchsorted(ends), prepend=0)
    return np.c_[np.r_[0, ends[:-1] + 1], ends][quotes % 2 == 1].tolist()
