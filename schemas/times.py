"""Times and durations. Both are whole microseconds everywhere inside the engine."""

import re
import time
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from churnwatch.schemas.errors import ChurnwatchError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
NEVER = -(2**62)  # before every event, yet safe to subtract from
FOREVER = 2**62

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}


def parse_duration(text: str) -> int:
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([dhms])", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a duration such as 14d, 6h, 5m or 30s")
    return round(float(match[1]) * _UNITS[match[2]])


def format_duration(duration: int) -> str:
    unit = next((unit for unit, size in _UNITS.items() if duration % size == 0), "s")
    return f"{duration / _UNITS[unit]:g}{unit}"


def to_datetime(moment: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(moment))


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def iso(moment: int) -> str:
    return to_datetime(moment).isoformat().replace("+00:00", "Z")


def now() -> int:
    return time.time_ns() // 1000


class Calendar:
    """Windows of one length, aligned to local midnight."""

    def __init__(self, window: int, timezone: str) -> None:
        self.window = window
        self.zone = ZoneInfo(timezone)

    def moment(self, given: str | date | None) -> int | None:
        """A time without a zone is local."""
        if given is None:
            return None
        try:
            time = datetime.fromisoformat(str(given))
        except ValueError:
            raise ChurnwatchError(
                f"{given!r} is not a time such as 2024-03-01 or 2024-03-01T00:00:00Z"
            ) from None
        return from_datetime(time if time.tzinfo else time.replace(tzinfo=self.zone))

    def utc_offset(self, moment: int) -> int:
        offset = to_datetime(moment).astimezone(self.zone).utcoffset() or timedelta()
        return offset // timedelta(microseconds=1)

    def window_end(self, moment: int) -> int:
        """The first window boundary after `moment`."""
        offset = self.utc_offset(moment)
        local_end = ((moment + offset) // self.window + 1) * self.window
        if HOUR % self.window == 0:
            return local_end - offset
        # Other windows follow the wall clock, so a day may have 23 or 25 hours. Where it skips or repeats an
        # hour, the next boundary in time need not be the next on its face.
        reach = (HOUR // self.window + 1) * self.window
        nearby = range(local_end - reach, local_end + reach + 1, self.window)
        ends = (from_datetime(to_datetime(local).replace(tzinfo=self.zone)) for local in nearby)
        return min(end for end in ends if end > moment)

    def window_start(self, end: int) -> int:
        """The last window boundary before `end`."""
        earlier = end - self.window - 1
        while (start := self.window_end(earlier)) >= end:
            earlier -= self.window
        while (following := self.window_end(start)) < end:
            start = following
        return start
