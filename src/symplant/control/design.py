"""`design_controller`: from a model and a task to a controller, and from there to a score of the model."""

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from symplant.base.errors import SymplantError, check_count, suggest, warn
from symplant.base.workers import interrupted, interruptible
from symplant.control.entries import read_task
from symplant.control.protocol import Design, Plant, Runs
from symplant.control.tracking import controller as tracking
from symplant.control.tracking.design import design_tracker, value_task
from symplant.control.tracking.task import TrackingTask, check_honoured, tracking_task, value_keys
from symplant.control.value.evaluation import evaluate
from symplant.control.value.fuzzy import fuzzy_iteration, suits_a_grid
from symplant.control.value.outcome import Outcome
from symplant.control.value.policy import Policy
from symplant.control.value.probing import check_model, check_movable, prepare, settling_steps, warn_of_extrapolation
from symplant.control.value.process import Process
from symplant.control.value.task import Task, TaskLike
from symplant.model.model import Model
from symplant.search.runner import method_named

METHODS = ("auto", "fuzzy", "value", "policy", "direct", *tracking.METHODS)
DEFAULT_PARAMETERS = 89
_MAX_EFFORT = 1000


@dataclass(frozen=True)
class Settings:
    method: str = "auto"
    seed: int = 0
    parameters: int = DEFAULT_PARAMETERS
    effort: float = 1.0
    jobs: int | None = None
    search: str = "sngp"

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise SymplantError(
                f"method: there is no control method {self.method!r}; {suggest(str(self.method), METHODS)}"
            )
        method_named(self.search)
        check_count("seed", self.seed, 0, 2**63 - 1)
        check_count("parameters", self.parameters, 5, 1000)
        if not isinstance(self.effort, numbers.Real) or not 0 < float(self.effort) <= _MAX_EFFORT:
            raise SymplantError(f"effort must be above 0 and at most {_MAX_EFFORT}, not {self.effort!r}")
        if self.jobs not in (None, -1):
            check_count("jobs", self.jobs, 1, 4096)


def design_controller(
    model: Model,
    task: TaskLike,
    method: str = "auto",
    seed: int = 0,
    parameters: int = DEFAULT_PARAMETERS,
    effort: float = 1.0,
    jobs: int | None = None,
    search: str = "sngp",
) -> Any:
    """A controller for a task. It is tried in closed loop on the model, with a warning if it falls short there.

    model: a learnt or a written one.
    task: a TOML file, or a dict of the same form.
    method: `mpc`, `lqr` and `pid` follow goals with continuous inputs. `fuzzy` finds a value function on a grid, and
        `value`, `policy` and `direct` find one as a formula. `auto` takes `fuzzy`, or `value` where there are too many
        states for a grid, or `mpc` for a task that those do not accept.
    seed, parameters, effort, jobs, search: for a value function: the random seed, the most numbers in a formula, a
        factor on the grid or the search, the cores to use, and the search method.

    Returns a `TrackingController` for the first three methods, and otherwise a `Policy`.

    >>> model = Model.from_equations("rate(T) = (0.8*power - T)/30", inputs="power", dt=1)
    >>> task = {"states": {"T": {"goal": 50, "tolerance": 0.5}}, "inputs": {"power": {"range": [0, 100]}}}
    >>> control = design_controller(model, task).controller()
    >>> control([20.0]).round().tolist()
    [100.0]
    """
    return design_and_test(model, task, Settings(method, seed, parameters, effort, jobs, search))[0]


def design_and_test(model: Model, task: TaskLike, settings: Settings) -> tuple[Design, Runs]:
    """`design_controller`, with the closed-loop runs on the model."""
    check_model(model)
    source = task.to_dict() if isinstance(task, Task) else task
    table, parsed = read_task(source, partial(_parsed, model, settings.method))
    if model.equations.has_feedthrough:
        warn("an input of this model acts within its own row; it is chosen from the states of the row before")
    if isinstance(parsed, TrackingTask):
        design = _tracker(model, table, parsed, settings)
        verdict = design.evaluate()
        if verdict.shortfall:
            warn(f"on the model, {verdict.shortfall}")
        return design, verdict
    process = prepare(model, parsed)
    check_movable(process)
    warn_of_extrapolation(process)
    with interruptible():
        policy = _solve(process, settings)
        was_cut_short = interrupted()
    outcome = evaluate(policy.process, policy.answers, jobs=settings.jobs)
    if outcome.shortfall:
        remedy = (
            "more points or effort" if policy.method == "fuzzy" else "more effort or another seed, the method fuzzy"
        )
        advice = (
            "" if was_cut_short else f"; if the inputs allow it at all, try {remedy}, more steps or a higher discount"
        )
        warn(f"on the model, {outcome.shortfall}{advice}")
    return policy, outcome


def _parsed(model: Model, method: str, table: Mapping[str, Any]) -> tuple[Mapping[str, Any], Task | TrackingTask]:
    """With `auto`, a task with a key that only value functions use is meant for one, and is refused as such."""
    if method in tracking.METHODS:
        return table, tracking_task(table, model)
    try:
        return table, Process(model, Task.of(table)).task
    except SymplantError:
        if method != "auto" or (value_keys(table) and table.get("terminal") != "value"):
            raise
    return table, tracking_task(table, model)


def _tracker(
    model: Model, table: Mapping[str, Any], task: TrackingTask, settings: Settings
) -> tracking.TrackingController:
    method = settings.method if settings.method in tracking.METHODS else "mpc"
    check_honoured(table, task, method)
    design = design_tracker(model, task, method)
    if task.terminal != "value":
        return design
    with interruptible():
        policy = _solve(prepare(model, value_task(design, table)), replace(settings, method="auto"))
    return replace(design, assembly=replace(design.assembly, tuning=replace(design.assembly.tuning, value=policy)))


def control_score(
    task: TaskLike,
    plant: Plant,
    starts: ArrayLike | None = None,
    method: str = "auto",
    seed: int = 0,
    effort: float = 1.0,
    jobs: int | None = None,
) -> Callable[[Model], Outcome]:
    """A function that designs a controller on a model and runs it on the plant. A poor model just scores poorly.

    task: of a value function. plant, starts: as in `Policy.evaluate`. The others are those of `design_controller`.

    To stop selecting samples once control works:

    >>> score = control_score("task.toml", plant)  # doctest: +SKIP
    >>> model = fit(log, stop=lambda model: score(model).success_rate >= 0.9)  # doctest: +SKIP
    """
    if method in tracking.METHODS:
        raise SymplantError(f"a score is the return of a value function's policy, which {method} has not")
    checked, settings = Task.of(task), Settings(method, seed, effort=effort, jobs=jobs)

    def score(model: Model) -> Outcome:
        return _solve(prepare(model, checked), settings).evaluate(plant, starts)

    return score


def _solve(process: Process, settings: Settings) -> Policy:
    method, effort, jobs = settings.method, settings.effort, settings.jobs
    if process.task.settling is None and not suits_a_grid(process):
        process = Process(process.model, replace(process.task, settling=settling_steps(process)))
    if method == "auto":
        method = "fuzzy" if suits_a_grid(process) else "value"
    if method == "fuzzy":
        return Policy(process, fuzzy_iteration(process, effort, jobs), method)
    from symplant.control.value.symbolic.fitting import Fitter
    from symplant.control.value.symbolic.iteration import symbolic_value

    fitter = Fitter(process.axes, settings.parameters, settings.search)
    return Policy(process, symbolic_value(process, method, fitter, effort, settings.seed, jobs), method)
