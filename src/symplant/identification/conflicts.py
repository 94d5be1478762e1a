"""Whether the log plainly speaks against a prior."""

import math
from dataclasses import replace

from symplant.identification.climbing import Search, advanced, begun
from symplant.identification.constraints import Priors
from symplant.identification.pipeline import Pipeline
from symplant.identification.result import Result
from symplant.priors.conflicts import warn_of_conflicts

_COMPARED_ROWS = 1_000
_ROUNDS = 3


def warn_of_contradicted_priors(pipeline: Pipeline, result: Result) -> None:
    """A quick selection without priors shows what the data would have said of one step."""
    priors, problem, system = pipeline.priors, pipeline.validation.problem, result.chosen.equations
    if not priors.hard_statements or problem.deadline.is_past() or system.hidden or result.chosen.noise is None:
        return
    validation = replace(pipeline.validation, problem=replace(problem, priors=Priors()))
    search = Search(validation, pipeline.brief, problem.likelihood)
    climb = begun(search, math.inf, pipeline.brief.first(validation.problem, system.continuous))
    free = climb and problem.as_it_is(advanced(search, _ROUNDS, math.inf, climb).last.candidate, search.criterion)
    if not free:
        return
    data, usual, other = problem.data, result.chosen.noise.usual, free.estimate.system.numeric
    errors = dict(zip(data.states, free.predictions.tracking.errors.T, strict=True))
    for (subject, held), (_, change) in zip(priors.changes(system, usual), priors.changes(other, usual), strict=True):
        constraints = priors.constraint_set(subject, [*held.variables(), *change.variables()])
        rows = data.rows_with(1 - min(leaf.shift for leaf in constraints.leaves))
        rows = rows[:: 1 + len(rows) // _COMPARED_ROWS]
        if constraints.hard and len(rows):
            points, gradient = data.evaluate(constraints.leaves, rows), subject.gradient
            # The free model's errors in one step, added to what it says, are what the log says of the subject.
            residuals = sum(data.evaluate([own], rows)[0] * errors[state][rows + 1] for state, own in gradient.items())
            seconds = data.steps[rows] if subject.form == "rate" else 1.0
            functions = constraints.function(change), constraints.function(held)
            warn_of_conflicts(constraints, *functions, points, functions[0](points) + residuals / seconds)
