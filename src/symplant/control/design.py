"""`design_controller`: from a model and a task to a policy, and from there to a score of the model."""

import numbers
from collections.abc import Callable

from numpy.typing import ArrayLike

from symplant.base.errors import SymplantError, check_count, suggest, warn
from symplant.base.workers import interrupted, interruptible
from symplant.control.evaluation import Outcome, Plant
from symplant.control.fuzzy import fuzzy_iteration
from symplant.control.policy import Policy
from symplant.control.probing import prepare, warn_of_extrapolation
from symplant.control.process import Process
from symplant.control.task import Task, TaskLike
from symplant.dynamics.model import Model

METHODS = ("fuzzy", "value", "policy", "direct")
DEFAULT_PARAMETERS = 89
_MAX_EFFORT = 1000


def design_controller(
    model: Model,
    task: TaskLike,
    method: str = "fuzzy",
    seed: int = 0,
    parameters: int = DEFAULT_PARAMETERS,
    effort: float = 1.0,
    jobs: int | None = None,
) -> Policy:
    """A policy for a task file, or for a dict of the same form. It warns if the policy misses the goal on the model.

    `fuzzy` finds the value function on a grid; the other methods find a formula of at most `parameters` numbers.
    """
    return design_and_test(model, task, method, seed, parameters, effort, jobs)[0]


def design_and_test(
    model: Model, task: TaskLike, method: str, seed: int, parameters: int, effort: float, jobs: int | None
) -> tuple[Policy, Outcome]:
    """`design_controller`, with the closed-loop runs on the model."""
    _check_settings(method, seed, parameters, effort, jobs)
    process = prepare(model, task)
    warn_of_extrapolation(process)
    if model.equations.has_feedthrough:
        warn("an input of this model acts within its own row; the policy chooses it from the states of the row before")
    with interruptible():
        policy = _solve(process, method, seed, parameters, effort, jobs)
        was_cut_short = interrupted()
    outcome = policy.evaluate()
    if outcome.shortfall:
        remedy = "more points or effort" if method == "fuzzy" else "more effort or another seed, the method fuzzy"
        advice = (
            "" if was_cut_short else f"; if the inputs allow it at all, try {remedy}, more steps or a higher discount"
        )
        warn(f"on the model, {outcome.shortfall}{advice}")
    return policy, outcome


def control_score(
    task: TaskLike,
    plant: Plant,
    starts: ArrayLike | None = None,
    method: str = "fuzzy",
    seed: int = 0,
    effort: float = 1.0,
    jobs: int | None = None,
) -> Callable[[Model], Outcome]:
    """A function that designs a controller on a model and runs it on the plant. A poor model just scores poorly.

    To stop selecting samples once control works: `fit(log, stop=lambda model: score(model).success_rate >= 0.9)`.
    """
    _check_settings(method, seed, DEFAULT_PARAMETERS, effort, jobs)
    checked = Task.of(task)

    def score(model: Model) -> Outcome:
        return _solve(prepare(model, checked), method, seed, DEFAULT_PARAMETERS, effort, jobs).evaluate(plant, starts)

    return score


def _solve(process: Process, method: str, seed: int, parameters: int, effort: float, jobs: int | None) -> Policy:
    if method == "fuzzy":
        return Policy(process, fuzzy_iteration(process, effort, jobs), method)
    from symplant.control.symbolic.tournament import symbolic_value

    return Policy(process, symbolic_value(process, method, parameters, effort, seed, jobs), method)


def _check_settings(method: str, seed: int, parameters: int, effort: float, jobs: int | None) -> None:
    if method not in METHODS:
        raise SymplantError(f"method: there is no control method {method!r}; {suggest(str(method), METHODS)}")
    check_count("seed", seed, 0, 2**63 - 1)
    check_count("parameters", parameters, 5, 1000)
    if not isinstance(effort, numbers.Real) or not 0 < float(effort) <= _MAX_EFFORT:
        raise SymplantError(f"effort must be above 0 and at most {_MAX_EFFORT}, not {effort!r}")
    if jobs not in (None, -1):
        check_count("jobs", jobs, 1, 4096)
