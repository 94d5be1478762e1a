"""The conservation laws of a fit: those that priors state, and those that the log shows."""

from collections.abc import Sequence
from dataclasses import replace

from symplant.identification.conserved_sums import conserved_sums
from symplant.identification.constraints import Priors
from symplant.identification.problem import Problem
from symplant.identification.result import Result
from symplant.priors.laws import Law


def laws_of(problem: Problem) -> tuple[list[Law], list[Law]]:
    """Those that the priors state, and the sums of other states that the log conserves."""
    stated = list(problem.priors.laws.values())
    covered = {state for law in stated for state in law.weights}
    return stated, [law for law in conserved_sums(problem.data, problem.floors) if not law.weights.keys() <= covered]


def with_noticed(result: Result, sums: Sequence[Law], dt: float | None) -> Result:
    """With a note on each sum. It also joins the priors, so that refitting keeps it."""
    system, noise = result.chosen.equations, result.chosen.noise
    if not sums or noise is None:
        return result
    statements = [f"rate({law}) == 0" if system.continuous else f"next({law}) == {law}" for law in sums]
    statuses = Priors.of(statements, system, result.prepared.ranges, dt).check(system.numeric, noise.usual).statuses
    notes = (f"{law} is constant in each recording, so the equations conserve it" for law in sums)
    return replace(result, priors=(*result.priors, *statuses), notes=(*result.notes, *notes))
