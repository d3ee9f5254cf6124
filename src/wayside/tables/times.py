"""Times as people write them: numbers in a unit, clock times, and dates in any time zone."""

import re
from datetime import UTC, datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wayside.tables.numbers import CellError, refuse_first

DAY_S = 86_400.0
_UNITS_S = {
    "s|secs?|seconds?": 1.0,
    "ms|msecs?|millis|milliseconds?": 1e-3,
    "us|μs|usecs?|microseconds?": 1e-6,
    "ns|nanoseconds?": 1e-9,
}
_TIME = (
    r"(?i)^(?P<date>.*?)(?:^|[\sT_:]|,\s*)(?P<hour>[0-9]{1,2}):(?P<minute>[0-5][0-9])"
    r"(?::(?P<second>[0-6][0-9](?:[.,][0-9]+)?))?\s*(?P<half>[AP]M)?"
    r"\s*(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?[-+][0-9]{1,2}(?::?[0-9]{2})?)?$"
)
_COMPACT = r"^((?:19|20)[0-9]{2})([01][0-9])([0-3][0-9])T?([0-2][0-9])([0-5][0-9])([0-5][0-9])"
_CERTAIN_DATES = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_DAY_FIRST = ("%d %m %Y", "%d %m %y")
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")
_ADVICE = "Write seconds, or a date such as 2026-01-26 15:57:02+01:00"


def unit_s(heading: str) -> float | None:
    """The unit that ends a column's name, such as `delay (ms)` or `delayMs`, in seconds."""
    words = re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).casefold())
    last = words[-1] if words else ""
    return next((size for unit, size in _UNITS_S.items() if re.fullmatch(unit, last)), None)


def unix_unit_s(values: pl.Series) -> float:
    """The unit of bare numbers: seconds, unless only a finer unit makes them a recent Unix time."""
    middle = values.median()
    size = middle if isinstance(middle, float) else 0.0
    return next((unit for unit in (1e-9, 1e-6, 1e-3) if size * unit > 1e8), 1.0)


def could_be_serial_days(values: NDArray[np.float64]) -> bool:
    """Whether numbers are what a spreadsheet makes of times from 1970 to 2100 in a plain cell."""
    some = values[:: len(values) // 1000 + 1]
    finer_than_ms = np.abs(some - some.round(3)).max() > 1e-7
    return bool(values.min() > 25_569 and values.max() < 73_051 and finer_than_ms)


def is_compact(cells: pl.Series) -> bool:
    """Whether the cells are dates without marks, such as 20260126155702."""
    return bool(cells.head(1).str.contains(_COMPACT + r"(?:\.[0-9]+)?$").all())


def parse(cells: pl.Series) -> pl.Series:
    """Clock times as seconds since midnight, and dates as Unix time. No zone means UTC."""
    cells = cells.str.replace(_COMPACT, "${1}-${2}-${3} ${4}:${5}:${6}")
    cells = cells.str.replace(r"^([^:]*[^\d:][^:]*)$", "${1} 00:00")  # a date alone
    parts = cells.str.extract_groups(_TIME).struct.unnest()
    refuse_first(parts["hour"].is_null(), f"is not a time. {_ADVICE}")
    date, zone, half = parts["date"].str.strip_chars(), parts["zone"], parts["half"]
    hour = parts["hour"].cast(pl.Float64)
    second = parts["second"].str.replace(",", ".").cast(pl.Float64)
    is_date = ~date.str.contains(r"^[0-9]{0,4}$")  # SUMO puts a count of days before its clock
    refuse_first(is_date != is_date[0], "mixes dates and clock times. Write all in one way")
    refuse_first(is_date & (hour > 24), f"is not a time. {_ADVICE}")
    refuse_first(
        ~is_date & second.is_null() & half.is_null(),
        "could be hours and minutes, or minutes and seconds. Write it as HH:MM:SS",
    )
    refuse_first(
        zone.is_null() != zone.is_null()[0], "mixes times with and without a zone. Give all a zone"
    )
    after_noon = (half.str.to_uppercase() == "PM").cast(pl.Float64)
    hour = (hour % 12 + 12 * after_noon).fill_null(hour)
    clock_s = hour * 3600 + parts["minute"].cast(pl.Float64) * 60 + second.fill_null(0)
    if not is_date[0]:
        clock_s += date.cast(pl.Float64, strict=False).fill_null(0) * DAY_S
        if (clock_s.sort().diff() > DAY_S / 2).any():
            refuse_first(clock_s.diff() < -DAY_S / 2, "may be past midnight. Add the date")
        return clock_s - _zone_s(zone)
    return _midnight_s(date) + clock_s - _zone_s(zone)


def _zone_s(zone: pl.Series) -> pl.Series:
    parts = zone.str.extract_groups(r"([-+])([0-9]{1,2}?):?([0-9]{2})?$").struct.unnest()
    sign, hours, minutes = parts.get_columns()
    size_s = hours.cast(pl.Float64) * 3600 + minutes.cast(pl.Float64).fill_null(0) * 60
    return (size_s * (sign + "1").cast(pl.Float64)).fill_null(0)


def _midnight_s(date: pl.Series) -> pl.Series:
    """The start of each date. Day and month must be in an order that the column itself proves."""
    spellings = date.unique(maintain_order=True).to_list()
    readings = []
    for order in (_DAY_FIRST, _MONTH_FIRST):
        reading = []
        for spelling in spellings:
            start_s = _date_s(spelling, _DAY_FIRST if "." in spelling else order)
            if start_s is None:
                break
            reading.append(start_s)
        readings.append(reading)
    best = max(readings, key=len)
    if len(best) < len(spellings):
        row = (date == spellings[len(best)]).arg_true()[0]
        raise CellError(row, f"is not a time. {_ADVICE}")
    starts = [
        date.replace_strict(spellings, reading, return_dtype=pl.Float64)
        for reading in readings
        if len(reading) == len(spellings)
    ]
    refuse_first(starts[0] != starts[-1], f"could have the day or the month first. {_ADVICE}")
    return starts[0]


def _date_s(spelling: str, order: tuple[str, ...]) -> float | None:
    spelling = re.sub(
        r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)", "", spelling
    )
    words = " ".join(re.findall(r"\w+", spelling))
    for form in (*_CERTAIN_DATES, *order):
        try:
            return datetime.strptime(words, form).replace(tzinfo=UTC).timestamp()
        except ValueError:
            continue
    return None
