"""Reading and checking the entries of a task file."""

import math
import os
from collections.abc import Callable, Collection, Mapping
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from symplant.base.documents import read_toml
from symplant.base.errors import SymplantError, about, check_count, is_finite_number, shown, suggest

LARGEST_END = 1e60  # of a range; its inverse is the least width
_LEAST_RELATIVE_WIDTH = 1e-9  # of a range, so that its points differ by more than rounding
Parsed = TypeVar("Parsed")


def read_task(source: object, parse: Callable[[Mapping[str, Any]], Parsed]) -> Parsed:
    """From a TOML file, or from a mapping of the same form."""
    if isinstance(source, Mapping):
        return parse(source)
    if not isinstance(source, str | os.PathLike):
        raise SymplantError(f"a task is a TOML file or a dict, not {type(source).__name__}")
    table = read_toml(source)
    with about(str(source)):
        return parse(table)


def section_of(table: Mapping[str, Any], section: str, example: str) -> Mapping[str, Any]:
    entries = table.get(section)
    if not isinstance(entries, Mapping) or not entries or not all(isinstance(name, str) for name in entries):
        raise SymplantError(f"the task needs a table [{section}], with lines such as {example}")
    return entries


def starts_of(entries: Any, states: Collection[str], optional: Collection[str] = ()) -> tuple[Mapping[str, float], ...]:
    if not is_list(entries):
        raise SymplantError(f"starts must be a list of tables, such as [{{ x = 0, v = 0 }}], not {shown(entries)}")
    for place, entry in enumerate(entries, 1):
        check_keys(entry, states, f"start {place}")
        if missing := [name for name in states if name not in entry and name not in optional]:
            raise SymplantError(f"start {place} has no value for {missing[0]!r}")
    return tuple(
        {name: number_of(entry[name], f"{name} in a start") for name in states if name in entry} for entry in entries
    )


def range_of(entry: Mapping[str, Any], where: str) -> tuple[float, float]:
    ends: Any = entry.get("range")
    if not is_list(ends) or len(ends) != 2:
        raise SymplantError(f"{where} needs range = [low, high], and has {shown(ends)}")
    low, high = rising(ends, f"{where}.range")
    size = max(abs(low), abs(high))
    if size > LARGEST_END:
        raise SymplantError(f"{where}.range is beyond the limit of {LARGEST_END:g}; use larger units")
    if high - low < max(_LEAST_RELATIVE_WIDTH * size, 1 / LARGEST_END):
        raise SymplantError(f"{where}.range is too narrow to divide; widen it, or measure from an origin within it")
    return low, high


def levels_of(entry: Any, where: str, usual: int, most: int) -> tuple[float, ...]:
    """Those that are listed, or so many over the range."""
    levels = entry.get("levels", usual)
    if is_list(levels):
        listed = tuple(sorted({number_of(level, f"{where}.levels") for level in levels}))
        low, high = range_of(entry, where) if "range" in entry else (-math.inf, math.inf)
        if not listed or listed[0] < low or listed[-1] > high:
            raise SymplantError(f"{where}.levels must list at least one value, and none outside the range")
        return listed
    check_count(f"{where}.levels", levels, 2, most)
    low, high = range_of(entry, where)
    # Rounding makes the level 0.3 equal 0.3, and the middle of a symmetric range exactly 0.
    inside = np.round(np.linspace(low, high, levels)[1:-1], 13 - math.ceil(math.log10(high - low))) + 0.0
    return (low, *inside.tolist(), high)


def rising(entries: Any, where: str) -> tuple[float, ...]:
    values = tuple(number_of(entry, where) for entry in entries)
    if len(values) < 2 or not all(0 < after - before < math.inf for before, after in pairwise(values)):
        raise SymplantError(f"{where} must be at least two numbers, each above the one before")
    return values


def number_of(value: Any, where: str) -> float:
    if not is_finite_number(value) or abs(float(value)) > 1e300:
        raise SymplantError(f"{where} must be a finite number, not {shown(value)}")
    return float(value)


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def check_keys(entry: object, known: Collection[str], where: str) -> None:
    if not isinstance(entry, Mapping):
        raise SymplantError(f"{where} must be a table with keys among {', '.join(known)}, not {shown(entry)}")
    for key in entry:
        if key not in known:
            raise SymplantError(f"{where} has an unknown key {key!r}; {suggest(str(key), known)}")
