"""A time column as seconds: plain numbers, counts since 1970, dates and times of day."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.errors import warn
from symplant.logs.cells import MISSING, BadCell, is_number, standard_numbers
from symplant.logs.table import Column, loose_text, plain_text

_TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9, "min": 1 / 60, "h": 1 / 3600}
_UNIT_SPELLINGS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "[uμ]s|usecs?|micros|microseconds?",
    "ns": "ns|nsecs?|nanos|nanoseconds?",
    "min": "mins?|minutes?",
    "h": "h|hours?",
}
# The years 2001 to 2096, in seconds since 1970.
_EPOCH_RANGE = (1e9, 4e9)
# The years 1982 to 2064, in the days that spreadsheets count, and a step of under a minute in those.
_SERIAL_RANGE, _SERIAL_STEP = (30_000, 60_000), 6e-4
# Beyond this, a float has too few digits left for nanoseconds.
_OFFSET_THAT_COSTS_DIGITS = 1e7
_LARGEST_DECIMAL = 1e21
_ROWS_AT_A_TIME = 100_000
# Whole steps from this size on are more often milliseconds or microseconds than seconds.
_SUSPECT_STEP = 10
_TIME_OF_DAY = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)\2\d{2,4}\b")
_FRACTION = re.compile(r"(?<=:\d\d)[.,](\d+)")


def to_seconds(column: Column, label: str, scale: float | None, decimal_mark: str | None, source: str) -> Floats:
    """Seconds for each row, NaN where the cell is empty. Large counts and dates start from the first row.

    `label` is the column's name and unit as the source gives them; `scale` is the user's seconds per tick.
    """
    if isinstance(column, np.ndarray):
        origin, offsets = _split_origin(column)
        is_count = column.dtype.kind not in "mM"
    else:
        origin, offsets, is_count = _parse(column, decimal_mark)
    offsets[~np.isfinite(offsets)] = np.nan
    if not is_count:
        return offsets
    if scale is not None:
        return offsets * scale
    offsets /= _TICKS_PER_SECOND[_unit(origin, offsets, label, source)]
    return offsets


def seconds_per_tick(label: str) -> float:
    """What one count of a time column stands for, judged by its name alone."""
    return 1 / _TICKS_PER_SECOND[_stated_unit(label) or "s"]


def _stated_unit(label: str) -> str | None:
    words = loose_text(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label))
    stated = (unit for unit, spelled in _UNIT_SPELLINGS.items() if re.search(rf"(^|[\W_])({spelled})[\])]?$", words))
    return next(stated, None)


def _unit(origin: float, offsets: Floats, label: str, source: str) -> str:
    if unit := _stated_unit(label):
        return unit
    for unit in ("ms", "us", "ns"):
        if _EPOCH_RANGE[0] <= origin / _TICKS_PER_SECOND[unit] <= _EPOCH_RANGE[1]:
            warn(f"{source}: the time {label!r} was read as {unit} since 1970")
            return unit
    steps = np.diff(offsets[:1000])
    steps = steps[steps > 0]
    if not len(steps):
        return "s"
    if _SERIAL_RANGE[0] < offsets[0] < _SERIAL_RANGE[1] and np.median(steps) < _SERIAL_STEP:
        raise BadCell(
            0,
            f"{float(offsets[0])!r} could be seconds or a spreadsheet's date in days; "
            f"write --time 't={label}*86400' for days or --time 't={label}*1' for seconds",
        )
    if np.median(steps) >= _SUSPECT_STEP and not np.any(steps % 1):
        warn(
            f"{source}: the time {label!r} has no unit and was read as seconds, {np.median(steps):g} between rows; "
            f"for milliseconds write --time 't={label}*0.001'"
        )
    return "s"


def _split_origin(values: Column) -> tuple[float, Floats]:
    """The first value if it is large, and what the rows add to it. Integers are subtracted before rounding."""
    if values.dtype.kind not in "biufmM":
        raise BadCell(0, f"it holds {values.dtype.name} values, which are not times")
    first = values[np.argmax(np.isfinite(values))]
    if values.dtype.kind in "mM":
        return 0.0, (values - first) / np.timedelta64(1, "s")
    if not _OFFSET_THAT_COSTS_DIGITS < abs(float(first)) < np.inf:
        return 0.0, values.astype(np.float64)
    exact = values.astype(np.float64 if values.dtype.kind == "f" else np.int64, copy=False)
    return float(first), (exact - first.astype(exact.dtype)).astype(np.float64)


def _parse(texts: Column, decimal_mark: str | None) -> tuple[float, Floats, bool]:
    """The origin, the offsets from it, and whether they are counts in a unit that is still unknown."""
    import pyarrow as pa

    from symplant.logs import arrow

    numbers = arrow.cast(texts, pa.float64(), decimal_mark)
    if numbers is None:
        first = next((text for cell in texts if loose_text(text := cell.as_py() or "") not in MISSING), "0")
        if not is_number(first):
            for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
                if (dates := arrow.cast(texts, kind)) is not None:
                    return *_split_origin(dates), False
            return 0.0, _parse_dates(arrow.to_texts(texts)), False
        texts, decimal_mark = arrow.from_texts(standard_numbers(arrow.to_texts(texts), decimal_mark)), None
        numbers = arrow.cast(texts, pa.float64())
    origin, offsets = _split_origin(numbers)
    if not origin or abs(origin) + np.abs(offsets[np.isfinite(offsets)]).max() > _LARGEST_DECIMAL:
        return origin, offsets, True
    del numbers
    if (integers := arrow.cast(texts, pa.int64())) is not None and integers.dtype.kind == "i":
        return *_split_origin(integers), True
    _subtract_exactly(texts, decimal_mark, offsets)
    return origin, offsets, True


def _subtract_exactly(texts: Column, decimal_mark: str | None, offsets: Floats) -> None:
    """Redo the offsets from the first time in decimal: a float keeps 16 digits, and such times have 19."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from symplant.logs import arrow

    origin = None
    for start in range(0, len(texts), _ROWS_AT_A_TIME):
        part = offsets[start : start + _ROWS_AT_A_TIME]
        if len(rows := np.flatnonzero(np.isfinite(part))):
            known = arrow.tidy(arrow.take(texts[start : start + _ROWS_AT_A_TIME], rows), decimal_mark)
            exact = known.cast(pa.decimal128(37, 15), safe=False)
            origin = exact[0] if origin is None else origin
            part[rows] = arrow.to_column(pc.subtract(exact, origin).cast(pa.float64()))


def _parse_dates(cells: list[str]) -> Floats:
    """Dates in any usual spelling. Where day and month could be swapped, both readings must agree."""
    texts = [plain_text(cell) for cell in cells]
    pairs = {(int(match[1]), int(match[3]), match[2]) for text in texts if (match := _DAY_AND_MONTH.match(text))}
    is_day_first = any(first > 12 or mark == "." for first, _, mark in pairs)
    seconds = _date_offsets(texts, is_day_first)
    if len(pairs) > 1 and not is_day_first and all(second <= 12 for _, second, _ in pairs):
        swapped = _date_offsets(texts, day_first=True)
        # A log that runs past midnight goes on a moment later in one reading, and a month later in the other.
        spans = np.nanmax(np.abs(seconds)), np.nanmax(np.abs(swapped))
        if max(spans) < 10 * min(spans) and not np.array_equal(seconds, swapped, equal_nan=True):
            row = int(np.nanargmax(np.abs(seconds - swapped) > 0))
            raise BadCell(row, f"{cells[row]!r} could have the day or the month first; write dates as 2024-01-31")
        return seconds if spans[0] <= spans[1] else swapped
    return seconds


def _date_offsets(texts: list[str], day_first: bool) -> Floats:
    from dateutil import parser

    seconds = np.full(len(texts), np.nan)
    origin: datetime | None = None
    # Rows within one second share their text but for the fraction, and parsing is slow.
    parsed: dict[str, datetime] = {}
    midnight = datetime(2000, 1, 1)
    for row, text in enumerate(texts):
        if text.casefold() in MISSING:
            continue
        whole, fraction = _FRACTION.sub("", text), _FRACTION.search(text)
        if whole not in parsed:
            try:
                if clock := _TIME_OF_DAY.fullmatch(whole):
                    date = midnight + timedelta(hours=int(clock[1] or 0), minutes=int(clock[2]), seconds=int(clock[3]))
                elif is_number(whole) or not re.search(r"\d\W+\w+\W+\d", whole):
                    raise ValueError(whole)
                else:
                    date = parser.parse(
                        whole, default=midnight, dayfirst=day_first and bool(_DAY_AND_MONTH.match(whole))
                    )
            except (ValueError, OverflowError):
                raise BadCell(
                    row, f"{text!r:.60} is not a time; write seconds, or a date as 2024-01-31 12:00:00"
                ) from None
            parsed[whole] = date if date.tzinfo else date.replace(tzinfo=UTC)
        origin = origin or parsed[whole]
        seconds[row] = (parsed[whole] - origin).total_seconds() + (float("." + fraction[1]) if fraction else 0)
    seconds -= seconds[np.argmax(np.isfinite(seconds))]
    return seconds
