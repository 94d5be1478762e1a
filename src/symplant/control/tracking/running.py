"""A tracking controller during one run."""

import enum
from collections.abc import Mapping
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import ArrayLike

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError, shown, suggest, warn
from symplant.base.packing import packed
from symplant.control.entries import is_list
from symplant.control.realtime import governor, loop, readings
from symplant.control.realtime.schedule import set_column
from symplant.control.tracking.assembly import UNBOUNDED, Assembly
from symplant.control.tracking.parts import new_parts
from symplant.realtime import kalman

Courses = Mapping[str, ArrayLike]  # by name, a number or the values from now on


class Status(enum.IntFlag):
    """What went wrong in the last step. It is 0, and false, if nothing did. The inputs kept to their limits anyway."""

    MISSING_READING = kalman.MISSING_READING
    LOST_STATE = kalman.LOST_STATE
    FAILED_SOLVE = loop.FAILED_SOLVE
    IMPLAUSIBLE_READING = readings.IMPLAUSIBLE_READING
    UNSAFE = governor.UNSAFE
    PARTED_ESTIMATE = readings.PARTED_ESTIMATE


_REPORTS = {
    Status.MISSING_READING: "a reading was missing or not finite, and the model's prediction stood in for it, "
    "or for a measured input its last value",
    Status.LOST_STATE: "the estimate of the state was no longer finite, or far from readings that lasted, "
    "and was started again from the readings",
    Status.FAILED_SOLVE: "the controller found no finite answer, and fell back on its simplest law",
    Status.IMPLAUSIBLE_READING: "a reading that the machine cannot have produced was left out",
    Status.UNSAFE: "a state is beyond its limits, or the controller sees no way to keep it within them or to hold it",
    Status.PARTED_ESTIMATE: "the estimate has been far from the readings for long; check the sensors and the model",
}
_STATUSES = [Status(value) for value in range(2 ** len(Status))]
# For each argument of a call: what its values are, and what a name that it does not take lacks.
_WORDS = {
    "goal": ("the goal", "has no goal in the task"),
    "given": ("the given value", "is no measured input of the task"),
    "price": ("the price", "is no input that the controller sets"),
    "limits": ("a limit", "has no limits in the task"),
}


class Running:
    """Call it once a sample, and apply what it returns. Make a new one for each run.

    `control(measured, goal=None, applied=None, given=None, price=None, limits=None)` gives all of the model's inputs,
    within their limits, and the measured ones as they were given.

    measured: a value for each measured state. One that is NaN is left out.
    goal: by state, a number, or the values from now on, one a step. A goal stays until the next is given.
    applied: the inputs that the machine got since the last call, if they were not those returned. At the first call
        they default to those under which it would rest at the readings.
    given: the same as `goal`, for the measured inputs and their forecasts.
    price: the same, for the prices of inputs. Only `mpc` takes it.
    limits: by state, a pair of such values for its low and its high limit. Only `mpc` takes it.

    After a call, `status` says what went wrong, if anything. Each kind also gives a warning, once in a run.

    >>> control = design.controller()  # doctest: +SKIP
    >>> power = control([temperature], goal={"T": 60})  # doctest: +SKIP
    """

    def __init__(self, assembly: Assembly, method: str, is_quiet: bool = False):
        self.loop, kernel, self.law, self._schedules = new_parts(assembly, method)
        self.status, self._reported = Status(0), ~Status(0) if is_quiet else Status(0)
        self._states, self._inputs, self._method = assembly.model.states, assembly.model.inputs, method
        self._measured, self._pending = np.zeros(len(self._states)), dict[tuple[str, int], Floats]()
        self._loop, self._law = packed(self.loop), packed(self.law)
        self._packed_schedules = {kind: packed(schedule) for kind, (schedule, _) in self._schedules.items()}
        # Looking up the machine code for such arguments would take longer than a step does.
        self._sense = _entry_point(loop.sense, self._loop, self._measured)
        self._act = _entry_point(kernel, self._loop, self._law)

    def __call__(
        self,
        measured: ArrayLike,
        goal: Courses | None = None,
        applied: ArrayLike | None = None,
        given: Courses | None = None,
        price: Courses | None = None,
        limits: Mapping[str, tuple[ArrayLike, ArrayLike]] | None = None,
    ) -> Floats:
        self._measured[:] = _vector(measured, self._states, "measured")
        if applied is not None and not np.isfinite(applied := _vector(applied, self._inputs, "applied")).all():
            raise SymplantError(f"applied must be finite, not {shown(np.asarray(applied).tolist())}")
        # Nothing is taken over until all has been checked, so that a refused call changes nothing.
        checked: dict[tuple[str, int], Floats] = {}
        for kind, courses in (("goal", goal), ("given", given), ("price", price), ("limits", limits)):
            if courses is not None:
                checked |= self._checked(kind, courses)
        self._pending |= checked
        if applied is not None:
            loop.set_applied(self._loop, np.array(applied))
        for (kind, column), values in list(self._pending.items()):
            set_column(self._packed_schedules[kind], column, values, len(values))
            if len(values) > len(self.loop.goals.schedule.rows):
                self._pending[kind, column] = values[1:]
            else:
                del self._pending[kind, column]
        status = self._sense(self._loop, self._measured) | self._act(self._loop, self._law)
        self.status = _STATUSES[status]
        if status and (new := self.status & ~self._reported):
            self._reported |= new
            warn("; ".join(_REPORTS[kind] for kind in new))
        return self.loop.inputs.copy()

    @property
    def estimate(self) -> Floats:
        """Of the measured and then the hidden states, after the last call."""
        return self.loop.filter.estimate[: self.loop.target.signals].copy()

    def _checked(self, kind: str, courses: Mapping[str, Any]) -> dict[tuple[str, int], Floats]:
        if not isinstance(courses, Mapping):
            raise SymplantError(f"{kind} must be a dict by name, not {shown(courses)}")
        if courses and kind not in self._schedules:
            raise SymplantError(f"{self._method} cannot honour {kind} in a call; use the method mpc")
        checked: dict[tuple[str, int], Floats] = {}
        for name, course in courses.items():
            keys = self._schedules[kind][1]
            names = [key[0] for key in keys] if kind == "limits" else keys
            if name not in names or name is None:
                raise SymplantError(f"{name!r} {_WORDS[kind][1]}; {suggest(str(name), filter(None, names))}")
            if kind == "limits":
                checked |= {(kind, keys.index(key)): ends for key, ends in _limits(name, course, keys).items()}
            else:
                checked[kind, keys.index(name)] = _values(kind, name, course)
        return checked


def _values(kind: str, name: str, course: Any) -> Floats:
    """A measured input may be missing, as any reading may, and a limit may be infinite."""
    try:
        values = np.array(course, np.float64, ndmin=1)
    except (TypeError, ValueError, OverflowError):
        values = np.empty(0)
    if kind == "limits":
        values = np.clip(values, -UNBOUNDED, UNBOUNDED)
    if values.ndim != 1 or not len(values) or not (kind == "given" or np.abs(values).max() <= UNBOUNDED):
        raise SymplantError(
            f"{_WORDS[kind][0]} of {name} must be a finite number or a list of those, not {shown(course)}"
        )
    return values


def _limits(name: str, pair: Any, keys: list[tuple[str, int]]) -> dict[tuple[str, int], Floats]:
    if not is_list(pair) or len(pair) != 2:
        raise SymplantError(f"the limits of {name} must be a pair (low, high), not {shown(pair)}")
    low, high = (_values("limits", name, course) for course in pair)
    steps = np.arange(max(len(low), len(high)))
    if np.any(low.take(steps, mode="clip") >= high.take(steps, mode="clip")):
        raise SymplantError(f"the low limit of {name} must stay below the high one")
    found = {(name, -1): low, (name, 1): high}
    for (_, sign), ends in found.items():
        if (name, sign) not in keys and np.any(sign * ends < UNBOUNDED):
            raise SymplantError(
                f"the task gives {name} no {'high' if sign > 0 else 'low'} limit, so a call cannot move it"
            )
    return {key: ends for key, ends in found.items() if key in keys}


def _vector(values: ArrayLike, names: tuple[str, ...], what: str) -> Floats:
    try:
        return np.asarray(values, np.float64).reshape(len(names))
    except (TypeError, ValueError, OverflowError):
        raise SymplantError(f"{what} needs one number for each of {names}, and is {shown(values)}") from None


def _entry_point(kernel: Any, *arguments: Any) -> Any:
    return cast(Any, kernel).compile(tuple(map(numba.typeof, arguments)))
