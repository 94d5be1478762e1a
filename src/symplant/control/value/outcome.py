"""The measures of closed-loop runs."""

from dataclasses import dataclass
from functools import cached_property
from textwrap import indent

import numpy as np

from symplant.base.arrays import Bools, Floats
from symplant.base.documents import Document
from symplant.base.tables import aligned
from symplant.control.value.axes import Axis


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """Closed-loop runs. One that diverged is NaN from there on; it counts as failed, with a return of -inf."""

    states: Floats  # (runs, steps + 1, states); angles are not wrapped
    inputs: Floats  # (runs, steps, inputs)
    returns: Floats  # of each run: the discounted sum of the task's reward
    axes: tuple[Axis, ...]
    dt: float | None

    @property
    def has_goal(self) -> bool:
        return any(axis.goal is not None for axis in self.axes)

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @cached_property
    def errors(self) -> Floats:
        """Like `states`: the distance from the goal, 0 for a state without one, and inf once a run has diverged."""
        columns = [
            np.abs(axis.error(self.states[..., i])) * (axis.goal is not None) for i, axis in enumerate(self.axes)
        ]
        errors: Floats = np.nan_to_num(np.stack(columns, axis=-1), nan=np.inf, posinf=np.inf)
        return errors

    @cached_property
    def steps_to_goal(self) -> Floats:
        """For each run, the step from which it stays within every tolerance; inf if it ends outside."""
        inside = np.all(self.errors <= [min(axis.tolerance, 1e300) for axis in self.axes], axis=-1)
        stayed = np.cumprod(inside[:, ::-1], axis=1).sum(axis=1)
        return np.where(stayed > 0, inside.shape[1] - stayed, np.inf)

    @property
    def reached(self) -> Bools:
        return np.isfinite(self.steps_to_goal)

    @property
    def success_rate(self) -> float:
        return float(self.reached.mean())

    @property
    def time_to_goal(self) -> float:
        """The mean over the runs that reached it, in seconds, or in steps if the model has no dt."""
        return float(self.steps_to_goal[self.reached].mean() * (self.dt or 1)) if self.reached.any() else np.inf

    @property
    def mean_distance(self) -> float:
        """The mean over runs and steps of the distance to the goal in position, which leaves out a heading."""
        is_position = [bool(axis.period) == bool(self._unit.period) for axis in self.axes]
        return float(np.hypot.reduce(self._scaled_errors[:, 1:, is_position], axis=-1).mean())

    @property
    def final_error(self) -> float:
        """The mean over runs of the last state's distance to the goal."""
        return float(np.hypot.reduce(self._scaled_errors[:, -1], axis=-1).mean())

    @property
    def shortfall(self) -> str | None:
        """What to tell the user if some runs missed the goal or diverged."""
        runs, missed = len(self.returns), np.flatnonzero(~self.reached)
        if not len(missed):
            return None
        start = ", ".join(
            f"{axis.name} = {at:.4g}" for axis, at in zip(self.axes, self.states[missed[0], 0], strict=True)
        )
        failure = f"does not reach the goal in {self.inputs.shape[1]} steps" if self.has_goal else "diverges"
        return f"the policy {failure} from {len(missed)} of {runs} starts, such as {start}"

    def to_dict(self) -> Document:
        """The figures, with None for one that is not finite."""
        names = ["mean_return", *["success_rate", "time_to_goal", "mean_distance", "final_error"] * self.has_goal]
        figures = {name: value if np.isfinite(value := getattr(self, name)) else None for name in names}
        return {"runs": len(self.returns), "steps": self.inputs.shape[1], **figures}

    def titled(self, plant: str) -> str:
        return f"In closed loop on {plant}:\n{indent(str(self), '  ')}"

    def __str__(self) -> str:
        rows = [["mean return", f"{self.mean_return:.5g}"]]
        if self.has_goal:
            time = f"{self.time_to_goal:.3g} {'s' if self.dt else 'steps'}" if self.reached.any() else "never"
            rows += [
                [
                    "at the goal",
                    f"{self.reached.sum()} of {len(self.returns)} runs, after {self.inputs.shape[1]} steps",
                ],
                ["mean time to the goal", time],
                ["mean distance", f"{self.mean_distance:.3g}"],
                ["mean final error", f"{self.final_error:.3g}"],
            ]
        return aligned(rows)

    __repr__ = __str__

    @property
    def _unit(self) -> Axis:
        return next((axis for axis in self.axes if axis.goal is not None), self.axes[0])

    @property
    def _scaled_errors(self) -> Floats:
        """Each state's range is stretched to that of the first state with a goal."""
        stretch: Floats = np.array([self._unit.width / axis.width for axis in self.axes])
        return self.errors * stretch
