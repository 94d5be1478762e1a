"""`TrackingController`: a designed MPC, LQR or PID."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from symplant.base.arrays import Floats
from symplant.base.documents import Document
from symplant.base.files import PathLike
from symplant.base.tables import aligned
from symplant.control.formulas import count_parameters, formula_lines
from symplant.control.protocol import Design, Plant
from symplant.control.tracking.assembly import Assembly
from symplant.control.tracking.frequency import Margins
from symplant.control.tracking.running import Running
from symplant.control.tracking.settings import tuning_to_document
from symplant.control.tracking.task import TrackingTask
from symplant.control.tracking.trials import Trial
from symplant.control.tracking.verdict import Verdict
from symplant.model.model import Model

METHODS = ("mpc", "lqr", "pid")
FORMULA = "formula"  # the method of one that was distilled


@dataclass(frozen=True, eq=False, repr=False)
class TrackingController(Design):
    """A controller that follows goals with continuous inputs, from `symplant.design_controller` or `symplant.load`.

    It works from the measured states through a Kalman filter, which also estimates steady disturbances.

    >>> model = Model.from_equations("rate(T) = (0.8*power - T)/30", inputs="power", dt=1)
    >>> task = {"states": {"T": {"goal": 50, "tolerance": 0.5}}, "inputs": {"power": {"range": [0, 100]}}}
    >>> control = design_controller(model, task, "mpc").controller()
    >>> control([50.0]).round(3).tolist()
    [62.5]
    """

    assembly: Assembly
    method: str

    @property
    def model(self) -> Model:
        return self.assembly.model

    @property
    def task(self) -> TrackingTask:
        """With the horizon, the tolerances and the weights that the design chose."""
        return self.assembly.task

    @property
    def states(self) -> tuple[str, ...]:
        """The measured ones, which a call takes."""
        return self.model.states

    @property
    def operating_point(self) -> dict[str, float]:
        """The steady value of each state and input at the task's goals."""
        return dict(self.assembly.tuning.operating_point)

    @property
    def margins(self) -> dict[str, Margins]:
        """By input, the `gain` margin, the `phase` margin in degrees and the peak `sensitivity`, estimator included."""
        return dict(self.assembly.tuning.margins)

    @property
    def gain(self) -> Floats:
        """Of the regulator, (inputs, extended state and last inputs). It is empty for PID."""
        return self.assembly.tuning.gain.copy()

    def controller(self) -> Running:
        """A function for one run: `control(measured, goal=None, ...)` gives the inputs. See `Running`.

        >>> control = design.controller()  # doctest: +SKIP
        >>> power = control([temperature], goal={"T": [50, 55, 60]})  # doctest: +SKIP
        """
        return Running(self.assembly, self.method)

    def evaluate(
        self,
        plant: Plant | None = None,
        starts: ArrayLike | None = None,
        steps: int | None = None,
        scenarios: Sequence[Mapping[str, Any]] = (),
    ) -> Verdict:
        """Look for a failure in closed loop, with sensor noise, loads, far goals and dropouts.

        plant: another `Model`, or a function `plant(state, inputs)`. The default is the controller's own model, and
            models drawn from the uncertainty of its constants.
        starts: rows of measured states. The default is the task's, or steady states on either side of the goals,
            and then also runs from end to end of what the machine can reach.
        steps: of each run. The load comes halfway.
        scenarios: further runs, each a dict with any of `name`, `start`, `goal`, `load`, `given` and `dropout`.

        >>> design.evaluate().overshoot  # doctest: +SKIP
        {'T': 0.004}
        """
        if plant is None and starts is None and steps is None and scenarios == ():
            return self._usual_verdict
        return Trial(self.assembly, self.method).verdict(plant, starts, steps, scenarios)

    @cached_property
    def _usual_verdict(self) -> Verdict:
        """The design has already asked for it, and its runs are always the same."""
        return Trial(self.assembly, self.method).verdict(None, None, None)

    def plot(self, path: PathLike | None = None, outcome: Verdict | None = None) -> Any:
        """A Matplotlib figure of the states and the inputs in the runs of `outcome`, also written to `path`.

        >>> design.plot("runs.png")  # doctest: +SKIP
        """
        from symplant.control.tracking.plots import plot_runs

        return plot_runs(outcome or self.evaluate(), path)

    def parts(self) -> Document:
        return {"task": self.task.to_dict(), "tuning": tuning_to_document(self.assembly.tuning)}

    def __str__(self) -> str:
        tuning = self.assembly.tuning
        point = ", ".join(
            f"{name} = {_tidy(value, tuning.scales.get(name, 1.0)):.4g}"
            for name, value in tuning.operating_point.items()
        )
        lines = [*self._law_lines(), f"operating point: {point}"]
        if tuning.look_ahead:
            lines.append(f"a goal is approached as fast as is safe in a run of {tuning.look_ahead} steps on the model")
        rows = [["loop at", "gain margin", "phase margin", "peak sensitivity"]]
        for name, own in tuning.margins.items():
            texts = (
                f"{value:.3g}{unit}" if value < 1e3 else "no limit"
                for value, unit in zip(own, ("", " degrees", ""), strict=True)
            )
            rows.append([name, *texts])
        return "\n".join([*lines, *[aligned(rows)] * bool(tuning.margins)])

    def _law_lines(self) -> list[str]:
        tuning, task, names = self.assembly.tuning, self.task, [leaf.name for leaf in self.assembly.deviations]
        if self.method == "pid":
            seconds, unit = (self.dt, " s") if self.dt else (1, " steps")
            rows = [["input", "state", "gain", "integral time", "derivative time", "goal weight"]]
            for name, own in tuning.loops.items():
                times = (f"{time * seconds:.4g}{unit}" for time in (own.integral_time, own.derivative_time))
                rows.append([name, own.state, f"{own.gain:.4g}", *times, f"{own.goal_weight:g}"])
            served = {loop.state for loop in tuning.loops.values()}
            lines = ["PID with anti-windup", aligned(rows)]
            lines += [
                f"{name} has no loop: no input is left that moves it apart from the others"
                for name in task.goals
                if name not in served
            ]
            rows = [["feedforward to", "from", "gain", "dead time", "lead time", "lag time"]]
            for name, paths in tuning.feedforward.items():
                for source, path in paths.items():
                    times = (f"{time * seconds:.4g}{unit}" for time in path[1:])
                    rows.append([name, source, f"{path.gain:.4g}", *times])
            return [*lines, aligned(rows)] if len(rows) > 1 else lines
        if tuning.formulas:
            lines = [
                line
                for name, own in zip(self.inputs, tuning.formulas, strict=True)
                for line in formula_lines(name, own, {*names, *self.inputs})
            ]
            count = sum(map(count_parameters, tuning.formulas))
            return [*lines, f"with {count} parameters; each signal is its deviation from the steady state at the goals"]
        weights = [f"{name} {task.states[name].weight:.3g}" for name in task.goals]
        entries = {name: entry for name, entry in task.inputs.items() if not entry.measured}
        weights += [f"{name} {entry.weight:.3g}, its moves {entry.move_weight:.3g}" for name, entry in entries.items()]
        if self.method == "mpc":
            ending = {"lqr": "the regulator's cost", "none": "no terminal cost", "value": "a value function"}[
                task.terminal
            ]
            return [f"MPC over {task.horizon} steps, and then {ending}", f"weights: {'; '.join(weights)}"]
        rows = [["gain", *self.inputs]]
        rows += [[name, *(f"{own:.4g}" for own in column)] for name, column in zip(names, tuning.gain.T, strict=True)]
        return ["LQR with steady disturbances estimated", f"weights: {'; '.join(weights)}", aligned(rows)]


def _tidy(value: float, scale: float) -> float:
    return 0.0 if np.abs(value) < 1e-7 * scale else value
