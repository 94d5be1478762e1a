"""Checking that what was read from a file has the form that its reader expects."""

import math
from typing import Any, NamedTuple

from symplant.base.errors import SymplantError, check_count, shown


class Nullable(NamedTuple):
    shape: Any


class Between(NamedTuple):
    """A number from `low` to `high`."""

    low: float
    high: float


COUNT = range(2**62)
_NAMES = {str: "text", bool: "true or false", list: "a list", dict: "a table", float: "a finite number"}


def shaped(value: Any, shape: Any, where: str = "") -> Any:
    """`value`, with floats for its numbers and without the entries that the shape does not name.

    A shape is one of: `object` for anything; `str`, `bool`, `float` or `dict`; a `range` of whole numbers;
    `Between`; `Nullable`; a set of texts; `[shape]` for a list; `[first, second]` for a pair;
    `{"key": shape, ...}`; and `{str: shape}` for a table with any keys.
    """
    match shape:
        case Nullable(inner):
            return None if value is None else shaped(value, inner, where)
        case Between(low, high):
            if not low <= shaped(value, float, where) <= high:
                raise SymplantError(f"{where} must lie between {low:g} and {high:g}, not {shown(value)}")
            return float(value)
        case range():
            check_count(where, value, shape[0], shape[-1])
        case set() if shaped(value, str, where) not in shape:
            raise SymplantError(f"{where} must be one of {', '.join(sorted(shape))}, not {shown(value)}")
        case list():
            return _list(shaped(value, list, where), shape, where)
        case dict():
            return _table(shaped(value, dict, where), shape, where)
        case type() if shape is float and type(value) in (int, float) and math.isfinite(value):
            return float(value)
        case type() if shape is float or not isinstance(value, shape):
            raise SymplantError(f"{where} must be {_NAMES[shape]}, not {shown(value)}")
    return value


def _list(items: list[Any], shapes: list[Any], where: str) -> list[Any]:
    if shapes == [float] and set(map(type, items)) <= {float} and all(map(math.isfinite, items)):
        return items  # a grid has millions
    if len(shapes) > 1 and len(items) != len(shapes):
        raise SymplantError(f"{where} must have {len(shapes)} entries, not {len(items):,}")
    return [shaped(item, shapes[place % len(shapes)], f"{where}[{place}]") for place, item in enumerate(items)]


def _table(table: dict[str, Any], shapes: dict[Any, Any], where: str) -> dict[str, Any]:
    checked = {}
    for key, shape in (dict.fromkeys(table, shapes[str]) if str in shapes else shapes).items():
        inner = f"{where}.{key}" if where else key
        if key not in table:
            raise SymplantError(f"the entry {inner!r} is missing")
        checked[key] = shaped(table[key], shape, inner)
    return checked
