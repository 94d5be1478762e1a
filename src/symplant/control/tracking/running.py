"""A tracking controller during one run."""

import enum
from collections.abc import Mapping
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import ArrayLike

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError, shown, suggest, warn
from symplant.control.realtime import laws, loop, mpc
from symplant.control.tracking.assembly import Assembly
from symplant.realtime import kalman


class Status(enum.IntFlag):
    """What went wrong in the last step. It is 0, and false, if nothing did. The inputs kept to their limits anyway."""

    MISSING_READING = kalman.MISSING_READING
    LOST_STATE = kalman.LOST_STATE
    FAILED_SOLVE = loop.FAILED_SOLVE


_REPORTS = {
    Status.MISSING_READING: "a reading was missing or not finite, and the model's prediction stood in for it",
    Status.LOST_STATE: "the estimate of the state was no longer finite, and was started again from the readings",
    Status.FAILED_SOLVE: "the controller found no finite answer, and fell back on an input within the limits",
}
_STATUSES = [Status(value) for value in range(2 ** len(Status))]


def new_parts(assembly: Assembly, method: str) -> tuple[loop.Loop, Any, Any]:
    """The data that every law shares, the kernel of this one, and its own data."""
    if method == "mpc":
        return assembly.new_loop((assembly.task.horizon or 1) + 1), mpc.run_mpc, assembly.new_mpc()
    if method == "pid":
        return assembly.new_loop(1), laws.run_pid, assembly.new_pid()
    return assembly.new_loop(1), laws.feed_back, assembly.new_feedback()


class Running:
    """Call it once a sample, and apply what it returns. Make a new one for each run.

    `control(measured, goal=None, applied=None)` gives the inputs, within their limits.

    measured: a value for each measured state. One that is NaN is left out.
    goal: by state, a number, or the values from now on, one a step. A goal stays until the next is given.
    applied: the inputs that the machine got since the last call, if they were not those returned. At the first call
        they default to those under which it would rest at the readings.

    After a call, `status` says what went wrong, if anything. Each kind also gives a warning, once in a run.

    >>> control = design.controller()  # doctest: +SKIP
    >>> power = control([temperature], goal={"T": 60})  # doctest: +SKIP
    """

    def __init__(self, assembly: Assembly, method: str, is_quiet: bool = False):
        self.loop, kernel, self.law = new_parts(assembly, method)
        self.status, self._reported = Status(0), ~Status(0) if is_quiet else Status(0)
        self._states, self._inputs = assembly.model.states, assembly.model.inputs
        self._columns = {name: column for column, name in enumerate(assembly.task.goals)}
        self._measured, self._pending = np.zeros(len(self._states)), dict[int, Floats]()
        # Looking up the machine code for such arguments would take longer than a step does.
        self._sense = _entry_point(loop.sense, self.loop, self._measured)
        self._act = _entry_point(kernel, self.loop, self.law)
        self._set_goal = _entry_point(loop.set_goal, self.loop.goals, 0, self._measured, 0)

    def __call__(
        self, measured: ArrayLike, goal: Mapping[str, ArrayLike] | None = None, applied: ArrayLike | None = None
    ) -> Floats:
        status = self.sense(measured, goal, applied) | self._act(self.loop, self.law)
        self.status = _STATUSES[status]
        if status and (new := self.status & ~self._reported):
            self._reported |= new
            warn("; ".join(_REPORTS[own] for own in new))
        return self.loop.inputs.copy()

    def sense(
        self, measured: ArrayLike, goal: Mapping[str, ArrayLike] | None = None, applied: ArrayLike | None = None
    ) -> int:
        """The half of a step that comes before the law."""
        self._measured[:] = _vector(measured, self._states, "measured")
        if applied is not None and not np.isfinite(applied := _vector(applied, self._inputs, "applied")).all():
            raise SymplantError(f"applied must be finite, not {shown(np.asarray(applied).tolist())}")
        if goal is not None:
            self._pending |= self._checked(goal)
        if applied is not None:
            self.loop.inputs[:], self.loop.knows_inputs[0] = applied, 1
        for column, values in list(self._pending.items()):
            self._set_goal(self.loop.goals, column, values, len(values))
            if len(values) > len(self.loop.goals.given):
                self._pending[column] = values[1:]
            else:
                del self._pending[column]
        return int(self._sense(self.loop, self._measured))

    @property
    def estimate(self) -> Floats:
        """Of the measured and then the hidden states, after the last call."""
        return self.loop.filter.estimate[: len(self.loop.target.scales) - len(self._inputs)].copy()

    def _checked(self, goal: Mapping[str, ArrayLike]) -> dict[int, Floats]:
        if not isinstance(goal, Mapping):
            raise SymplantError(
                f"goal must be a dict such as {{{next(iter(self._columns))!r}: 1.0}}, not {shown(goal)}"
            )
        checked = {}
        for name, given in goal.items():
            if name not in self._columns:
                raise SymplantError(f"{name!r} has no goal in the task; {suggest(str(name), self._columns)}")
            try:
                values = np.array(given, np.float64, ndmin=1)
            except (TypeError, ValueError, OverflowError):
                values = np.empty(0)
            if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
                raise SymplantError(
                    f"the goal of {name} must be a finite number or a list of those, not {shown(given)}"
                )
            checked[self._columns[name]] = values
        return checked


def _vector(values: ArrayLike, names: tuple[str, ...], what: str) -> Floats:
    try:
        return np.asarray(values, np.float64).reshape(len(names))
    except (TypeError, ValueError, OverflowError):
        raise SymplantError(f"{what} needs one number for each of {names}, and is {shown(values)}") from None


def _entry_point(kernel: Any, *arguments: Any) -> Any:
    return cast(Any, kernel).compile(tuple(map(numba.typeof, arguments)))
