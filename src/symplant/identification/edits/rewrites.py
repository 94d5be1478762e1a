"""Edits that write whole equations anew: as a mechanism, with a quotient or a factor, or as they were evolved."""

from collections.abc import Iterator

from symplant.identification.candidate import Candidate
from symplant.identification.mechanisms import coupled, with_kinematics
from symplant.identification.problem import Fit, Problem
from symplant.identification.proposals import weak_form
from symplant.identification.quotients import open_equations, other_forms
from symplant.identification.states import speeds_of
from symplant.statespace.mechanics import MOST_COUPLED

_LEAST_WINDOWS = 30


def rewrites(problem: Problem, fit: Fit) -> Iterator[Candidate]:
    """Of the equations that leave errors, or that look like a series for something shorter."""
    candidate = fit.candidate
    names = [name for name in open_equations(candidate) if not fit.is_adequate or candidate.is_series(name)]
    if not names or (candidate.memory and not candidate.template.continuous) or candidate.parts:
        return
    if len(weak := weak_form(problem, fit)) < _LEAST_WINDOWS:
        return
    pairs = {name: speed for name, speed in speeds_of(candidate).items() if speed in open_equations(candidate)}
    if 1 < len(set(pairs.values())) == len(pairs) <= MOST_COUPLED:
        yield from filter(None, [coupled(problem, weak, with_kinematics(candidate, pairs), pairs)])
    yield from other_forms(problem, weak, candidate, names, 0.0 if any(map(candidate.is_series, names)) else 1.0)
