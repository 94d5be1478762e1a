"""A machine of many states, taken apart. Each part is searched with the other states as its inputs.

That costs time in proportion to the states, and lets each part have hidden states and dead times of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.data import Data
from symplant.estimation.noise import Noise
from symplant.estimation.optimiser import Effort
from symplant.estimation.smoothing import smoothed_states
from symplant.expr import Expr, variable
from symplant.identification import hidden
from symplant.identification.candidate import Candidate, Term, slot
from symplant.identification.constraints import Priors
from symplant.identification.problem import Problem
from symplant.statespace.system import System

# Rows over which a position's change is compared with the integral of a speed: the fewest at which noise averages out.
_SPANS = (8, 32, 128)
UNEXPLAINED = 0.05  # of that change's variance
_NOISE_ONLY = Effort(6, 2.0)


def smoothed(problem: Problem, name: str) -> Floats:
    """A state's course without its noise and its gaps, from a model of nothing but a wandering slope."""
    data = problem.data.with_roles((name,), ())
    start = Candidate.empty(System((name,), (), (), True), Noise.of(data, True))
    alone = Problem(data, problem.library, {}, deadline=problem.deadline)
    if (fit := alone.fit(hidden.with_slopes(start, [name], data), alone.likelihood, _NOISE_ONLY)) is None:
        return np.nan_to_num(data.measured[:, 0])
    return smoothed_states(fit.estimate)[:, 0]


def kinematic_pairs(data: Data, courses: Floats) -> dict[str, str]:
    """The states whose rate is another state, and that other one."""
    areas = (courses + np.roll(courses, -1, axis=0)) / 2 * data.steps[:, None]
    integrals, pairs = np.cumsum(areas, axis=0) - areas, {}
    sensor = Noise.of(data.with_measured(courses), True).sensor
    for name, course in zip(data.states, courses.T, strict=True):
        for span in _SPANS:
            rows = np.flatnonzero(np.arange(len(data)) + span <= data.row_extents[1])
            moved = course[rows + span] - course[rows]
            allowed = UNEXPLAINED * np.sum((moved - np.sum(moved) / max(len(moved), 1)) ** 2)
            left = np.sum((integrals[rows + span] - integrals[rows] - moved[:, None]) ** 2, axis=0)
            if left.min() < allowed:
                pairs[name] = data.states[int(np.argmin(left))]
            if name in pairs or 4 * sensor[name] * len(rows) < allowed:
                break
    return {name: speed for name, speed in pairs.items() if speed not in pairs}


def groups_of(names: Sequence[str], pairs: Mapping[str, str]) -> list[tuple[str, ...]]:
    """Each speed with its positions, and every other state alone."""
    leaders = [name for name in names if pairs.get(name) not in names]
    return [tuple(name for name in names if leader in (name, pairs.get(name))) for leader in leaders]


def part_of(problem: Problem, group: tuple[str, ...], courses: Floats, continuous: bool) -> Problem:
    """A differential equation reads the other states halfway through each step."""
    data = problem.data
    if continuous:
        courses = np.where(np.roll(data.follows, -1)[:, None], (courses + np.roll(courses, -1, axis=0)) / 2, courses)
    others = tuple(name for name in data.states if name not in group)
    whole = data.with_measured(np.where([name in group for name in data.states], data.measured, courses))
    return replace(problem, data=whole.with_roles(group, others + data.inputs), priors=Priors())


def with_kinematics(candidate: Candidate, pairs: Mapping[str, str], data: Data) -> Candidate:
    """Each of these positions has its speed as its rate, and no other term."""
    for name, speed in pairs.items():
        if (
            candidate.offered.get(name)
            and not any(term.is_kept for term in candidate.in_slot(name))
            and candidate.template.continuous
        ):
            terms = [term for term in candidate.terms if term.slot != name]
            offered = {**candidate.offered, name: ()}
            candidate = replace(
                candidate, terms=(*terms, Term(name, variable(speed), 1.0, is_fixed=True)), offered=offered
            )
    return candidate


def joined(first: Candidate, parts: Sequence[Candidate]) -> Candidate:
    """The equations of the parts in place of those that are still empty in the first candidate."""
    whole = first
    for part in parts:
        is_open = all(slot(name) in first.template[name].nodes() for name in part.template.states)
        if is_open and not part.template.outputs:
            whole = _with_part(whole, part)
    return whole


def _with_part(whole: Candidate, part: Candidate) -> Candidate:
    names, leaves = {name: name for name in part.template.states}, dict[Expr, Expr]()
    for constant in part.constants:
        whole, leaves[variable(constant.name)] = whole.with_constant(constant.value, constant.low, constant.high)
    for name in part.template.hidden:
        stem, _, role = name.rstrip("0123456789").rpartition("_")
        names[name] = new = hidden.new_name(whole, stem, role)
        leaves |= {variable(name): variable(new), slot(name): slot(new)}
        sides = (*whole.template.right_sides, variable(new))
        whole = whole.with_template(hidden=(*whole.template.hidden, new), right_sides=sides)
    slots = {name: name for name in part.slots} | names
    noise = whole.noise
    for old, new in names.items():
        whole = whole.with_side(new, part.template[old].substitute(leaves))
        noise = noise.with_state(new, part.noise.process[old], part.noise.start[old], part.noise.usual[old])
    noise = replace(noise, sensor={**noise.sensor, **{name: part.noise.sensor[name] for name in part.template.states}})
    terms = [term._replace(slot=slots[term.slot], body=term.body.substitute(leaves)) for term in part.terms]
    taken = {term[:2] for term in terms}
    kept = (term for term in whole.terms if term[:2] not in taken)
    offered = {name: own for name, own in whole.offered.items() if name not in names}
    for name, own in part.offered.items():
        # Only the past values in use stay on offer, since each one enlarges the filter.
        used = part.sums[slot(name)].variables()
        offered[slots[name]] = tuple(leaves.get(leaf, leaf) for leaf in own if not leaf.shift or leaf in used)
    menus = {slots[name]: Expr("", own).substitute(leaves).args for name, own in part.menus.items()}
    return replace(whole, noise=noise, terms=(*kept, *terms), offered=offered, menus={**whole.menus, **menus})
