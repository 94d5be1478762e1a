"""The one error and the one warning that users see."""

import difflib
import math
import numbers
import warnings
from collections.abc import Iterable


class SymplantError(ValueError):
    """Bad input. The message names the cause, and the command line prints it without a traceback."""


class SymplantWarning(UserWarning):
    """Something was set aside, assumed or found doubtful, and the work went on."""


def warn(message: str) -> None:
    warnings.warn(message, SymplantWarning, stacklevel=2)


def check_count(name: str, value: object, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise SymplantError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")


def check_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise SymplantError(f"{name} must be a positive number, not {value!r}")


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else the list."""
    names = list(known)
    if nearest := difflib.get_close_matches(name, names, n=1):
        return f"did you mean {nearest[0]!r}?"
    return "choose from " + ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
