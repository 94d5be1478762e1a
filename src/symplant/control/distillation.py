"""A short formula that does what a controller does, by dataset aggregation (Ross, Gordon and Bagnell, 2011).

Each round runs the latest formula in closed loop, asks the controller what it would have done at those states, and fits
the formula again to all answers so far. Size gets cheaper from round to round, and the shortest formula that does about
as well in closed loop as any is kept.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from symplant.base import progress
from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError, warn
from symplant.base.workers import interrupted, interruptible
from symplant.control.design import Settings
from symplant.control.protocol import Design, Runs
from symplant.control.realtime.loop import KNOWS_INPUTS
from symplant.control.tracking.controller import FORMULA, TrackingController
from symplant.control.tracking.linear import USUAL_STEP
from symplant.control.tracking.running import Running
from symplant.control.tracking.trials import Trial
from symplant.control.tracking.verdict import Run
from symplant.control.value.axes import Axis, scattered
from symplant.control.value.evaluation import default_starts, evaluate
from symplant.control.value.feedback import StateFeedback
from symplant.control.value.formula_policy import FormulaPolicy
from symplant.control.value.probing import reward_span
from symplant.control.value.symbolic.fitting import Fitter
from symplant.expr import Expr, number, simplify
from symplant.expr.program import Program

PARAMETERS = 20  # for each input
_ROUNDS, _WORK = 10, 0.15
_ROWS, _NEW_ROWS = 1500, 600  # that a search sees, and that a round adds
_RUNS = 60
_NEAR = 0.03  # of the ranges: closer to the goals than this, all states weigh the same
_PRICES = (30.0, 1.0)  # of size, in the first round and in the last
_BLUR = 0.02
_AS_GOOD = 0.02  # of the least cost
_NOTABLE_LOSS = 0.25


class _Answers(NamedTuple):
    points: Floats  # (rows, axes)
    inputs: Floats  # (rows, inputs)
    sides: Floats  # like those: 1 where the input is as high as it may be, -1 as low, and otherwise 0
    weights: Floats


def distill(
    controller: Design, parameters: int | None = None, seed: int = 0, effort: float = 1.0, search: str = "sngp"
) -> Any:
    """A controller that is a short formula for each input, `u = f(x)`, and is checked in closed loop on the model.

    controller: any result of `design_controller`. The formula has its task and its state estimator.
    parameters: the most numbers in each input's formula. The default is 20.
    seed, effort, search: the random seed, a factor on the work, and the search method.

    Returns a controller that is used like the given one. It warns if that falls short of the task or of the original.

    >>> small = distill(design_controller(model, "task.toml", "mpc"))  # doctest: +SKIP
    >>> print(small)  # doctest: +SKIP
    """
    count = PARAMETERS if parameters is None else parameters
    return distill_and_test(controller, Settings("auto", seed, count, effort, None, search))[0]


def distill_and_test(controller: Design, settings: Settings) -> tuple[Design, Runs]:
    """`distill`, with the closed-loop runs on the model."""
    if not isinstance(controller, TrackingController | StateFeedback):
        raise SymplantError(f"distill takes a result of design_controller, not {type(controller).__name__}")
    if isinstance(controller, TrackingController):
        entries = controller.task.inputs.values()
        if not controller.task.goals or any(entry.measured or entry.levels or entry.price for entry in entries):
            raise SymplantError("a formula cannot honour a band without a goal, measured inputs, levels or prices")
    teacher = _Tracking(controller) if isinstance(controller, TrackingController) else _Rewarded(controller)
    fitter, random = Fitter(teacher.axes, settings.parameters, settings.search), np.random.default_rng(settings.seed)
    iterates, driver = [fitter.zero] * len(controller.inputs), cast(Design, controller)
    tried: list[tuple[int, int, float, Design]] = []
    gathered: list[_Answers] = []
    rounds = max(round(_ROUNDS * settings.effort**0.5), 2)
    prices = np.geomspace(*_PRICES, rounds).tolist()
    with interruptible(), progress.bar("distilling", rounds) as advance, np.errstate(all="ignore"):
        while len(tried) < rounds and not (tried and interrupted()):
            gathered.append(_some(teacher.answers(driver, random), _NEW_ROWS, random))
            points, inputs, sides, weights = _some(
                _Answers(*map(np.concatenate, zip(*gathered, strict=True))), _ROWS, random
            )
            for column, last in enumerate(iterates):
                # Exact answers would reward terms of no consequence, so they are blurred a little.
                blurred = inputs[:, column] * (
                    1 + _BLUR * random.standard_normal(len(inputs)) * (sides[:, column] == 0)
                )
                problem = fitter.clipped_regression(points, blurred, sides[:, column], weights, prices[len(tried)])
                iterates[column] = fitter.fit(problem, last, _WORK * settings.effort**0.5, random)
            driver = teacher.student([fitter.expression(own) for own in iterates])
            tried.append((sum(own.program.nodes.size for own in iterates), len(tried), teacher.cost(driver), driver))
            advance()
        least, own = min(cost for _, _, cost, _ in tried), teacher.cost(controller)
        _, _, cost, student = min(each for each in tried if not each[2] > least + _AS_GOOD * abs(least))
    runs = student.evaluate()
    if runs.shortfall:
        warn(f"as a formula on the model, {runs.shortfall}; try more parameters or effort, or keep the original")
    elif cost - own > _NOTABLE_LOSS * abs(own):
        warn(f"the formula's cost in closed loop is {(cost - own) / abs(own or 1):.0%} above that of the original")
    return student, runs


def _some(answers: _Answers, count: int, random: np.random.Generator) -> _Answers:
    rows = np.flatnonzero(np.isfinite(answers.points + answers.inputs[:, :1]).all(axis=1))
    kept = random.permutation(rows)[:count]
    return _Answers(*(own[kept] for own in answers))


@dataclass(frozen=True, eq=False)
class _Rewarded:
    """A policy, whose formulas are in the coordinates of its value function."""

    teacher: StateFeedback

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.teacher.process.axes

    def student(self, formulas: list[Expr]) -> Design:
        return FormulaPolicy(self.teacher.process, tuple(formulas))

    def answers(self, driver: Any, random: np.random.Generator) -> _Answers:
        process, visited = self.teacher.process, []

        def recorded(states: Floats) -> Floats:
            visited.append(states)
            return driver.answers(states)

        steps = min(process.task.steps, round(2 / (1 - process.task.discount)))
        evaluate(process, recorded, None, self._starts(random), steps)
        states = np.vstack(visited)
        points = process.confined(process.to_coordinates(states))
        # Most steps are spent at the goal, and the way there must not drown in them.
        moves = np.abs(np.diff(points.reshape(len(visited), -1, len(self.axes)), axis=0, append=np.nan)) / [
            axis.width for axis in self.axes
        ]
        kept = ~(moves.max(axis=2).ravel() < 0.01) | (random.random(len(points)) < 0.15)
        inputs, (low, high) = self.teacher.answers(states[kept]), np.quantile(process.actions, [0, 1], axis=0)
        return _Answers(
            points[kept], inputs, 1.0 * (inputs >= high) - (inputs <= low), _nearness(self.axes, points[kept]) ** 0.5
        )

    def cost(self, design: Any) -> float:
        """Less the mean return. A run that ends outside the goal also loses all that it could win."""
        process = self.teacher.process
        outcome = design.evaluate(starts=np.vstack([self._starts(np.random.default_rng(own)) for own in range(3)]))
        lost = (1 - outcome.success_rate) * reward_span(process) / (1 - process.task.discount)
        return float(lost - outcome.mean_return)

    def _starts(self, random: np.random.Generator) -> Floats:
        process = self.teacher.process
        return np.vstack(
            [random.permutation(default_starts(process))[: _RUNS // 3], scattered(process.state_axes, _RUNS, random)]
        )


@dataclass(frozen=True, eq=False)
class _Tracking:
    """A tracking controller, whose formulas are in the deviations from the target, and so leave no offset."""

    teacher: TrackingController

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        own = self.teacher.assembly
        scales = own.scales[own.dynamics.sources].tolist()
        return tuple(Axis(leaf.name, -scale, scale) for leaf, scale in zip(own.deviations, scales, strict=False))

    def student(self, formulas: list[Expr]) -> TrackingController:
        own = self.teacher.assembly
        at_target = Program.compile(formulas, own.deviations)(np.zeros((len(self.axes), 1)))[:, 0].tolist()
        centred = tuple(simplify(formula - offset) for formula, offset in zip(formulas, at_target, strict=True))
        nothing = np.empty((0, 0))
        tuning = replace(own.tuning, formulas=centred, gain=nothing, tail=nothing, value=None)
        tuning = replace(tuning, loops={}, feedforward={}, margins={}, delay_margins={})
        return TrackingController(replace(own, task=replace(own.task, terminal="lqr"), tuning=tuning), FORMULA)

    def answers(self, driver: Any, random: np.random.Generator) -> _Answers:
        own, rows = self.teacher.assembly, []
        blank, shadows = self.student([number(0)] * len(own.task.inputs)), dict[Running, list[Running]]()

        def watch(running: Running) -> None:
            """Two more controllers see what this one saw: the teacher, and one that shows what a formula is given."""
            if running not in shadows:
                # A governor would give each of them a target of its own, so they go without.
                shadows[running] = [
                    Running(
                        replace(each.assembly, tuning=replace(each.assembly.tuning, look_ahead=0)), each.method, True
                    )
                    for each in (self.teacher, blank)
                ]
            last, reference = running.loop.filter.estimate[own.dynamics.previous], running.loop.goals.reference
            if np.isfinite([*last, *reference]).all():
                for shadow in shadows[running]:
                    shadow.loop.inputs[:], shadow.loop.flags[KNOWS_INPUTS] = last, 1
                goal = dict(zip(own.task.goals, reference, strict=True))
                inputs, _ = (shadow(running.loop.filter.readings, goal) for shadow in shadows[running])
                loop = shadows[running][1].loop
                low = np.maximum(loop.actuators.low, last - loop.actuators.largest_moves)
                high = np.minimum(loop.actuators.high, last + loop.actuators.largest_moves)
                margin = 1e-3 * (high - low)
                sides = 1.0 * (inputs > high - margin) - (inputs < low + margin)
                rows.append((loop.deviation.copy(), inputs - loop.steady[len(self.axes) :], sides))

        self._runs(driver, random.uniform(0.1, 2.5, 3), watch)
        points, inputs, sides = map(np.array, zip(*rows, strict=True))
        nearness = _nearness(self.axes, points)
        # Runs that have gone astray say little, and the time spent at the target says much the same over and over.
        kept = (nearness > 0.02 * _NEAR) & (random.random(len(points)) < np.maximum(1 - 2 * nearness, 0.1))
        return _Answers(points[kept], inputs[kept], sides[kept], nearness[kept])

    def cost(self, design: Any) -> float:
        """The integrated absolute error, in tolerances. A limit that is broken counts against it heavily."""
        runs, task = self._runs(design, np.array([0.25, 1.0, 2.0])), self.teacher.task
        error = sum(np.abs(errors).mean() / task.states[name].tolerance for name, errors in runs.errors.items())
        widths = {limit.name: limit.width for limit in self.teacher.assembly.limits}
        beyond = sum(excess / widths[name] for name, excess in runs.limit_excess.items())
        return float(np.nan_to_num(error * (1 + 20 * beyond), nan=np.inf, posinf=np.inf))

    def _runs(self, design: TrackingController, sizes: Floats, watch: Any = None) -> Any:
        trial, own = Trial(design.assembly, design.method), self.teacher.assembly
        starts = [*(rest for size in sizes for rest in trial.rests(USUAL_STEP * size)), *own.task.starts]
        noise = np.sqrt([own.tuning.sensor[name] for name in own.model.states])
        runs = [Run(scenario) for scenario in trial.loaded(starts)]
        return trial.run([(own.model, runs)], min(own.task.steps or 1, 600), noise, watch)


def _nearness(axes: tuple[Axis, ...], points: Floats) -> Floats:
    """1 at the goals, and falling with the distance, so that it is the relative error of a formula that counts."""
    errors = [axis.error(column) / axis.width for axis, column in zip(axes, points.T, strict=True)]
    return _NEAR / np.hypot(_NEAR, np.linalg.norm(errors, axis=0))
