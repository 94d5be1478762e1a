"""Refining constants on multi-step error without leaving what the priors allow."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from symplant.base.arrays import Bools, Floats
from symplant.dynamics.equations import Equations
from symplant.dynamics.guided.guidance import Guide
from symplant.dynamics.knowledge import change_of
from symplant.dynamics.multistep.course import Course
from symplant.dynamics.multistep.refinement import refine
from symplant.dynamics.multistep.simulator import Simulator
from symplant.dynamics.multistep.sketch import Sketch, free_constants
from symplant.expr import Expr
from symplant.priors.algebra import has_term
from symplant.priors.conditions import Condition
from symplant.priors.enforcement import Duty, Enforcer
from symplant.priors.probes import Probes
from symplant.priors.settling import REPAIRS

Counterexamples = Sequence[Mapping[Condition, Probes]]
Family = tuple[Equations, Sequence[Expr]]  # with its parameters
Kinds = tuple[Bools, Bools]  # which parameters are weights, and which are inner constants
_MOST_STEPS = 4
_EVALUATIONS_PER_STEP = 3


class _SimulationLoss:
    """Errors are weighed by their size at the first values given."""

    def __init__(self, simulator: Simulator):
        self._simulator, self._scales = simulator, np.empty(0)

    def misses(self, values: Floats) -> Floats | None:
        course, misses = self._simulator.course, self._simulator.misses(values)
        if misses is None:
            return None
        if self._scales.size == 0:
            self._scales = course.scales(course.mean_squares(misses) + course.negligible)
        return (misses * self._scales).ravel()

    def slopes(self) -> Floats:
        return self._simulator.sensitivities(self._scales)


def held_values(
    guide: Guide,
    course: Course,
    family: Family,
    values: Floats,
    evaluations: int,
    kinds: Kinds | None = None,
    with_soft: bool = False,
    known: Counterexamples = (),
) -> Floats | None:
    """The best values of the family's parameters that hold the priors; with no evaluations, the nearest.

    They are refined freely first, so that priors which hold anyway cost next to nothing.
    """
    (equations, parameters), duties = family, []
    for name in guide.knowledge.states:
        state, change = guide.states.index(name), change_of(equations, name)
        demands = guide.demands(state, change.variables())
        duties.append(Duty(demands, demands.conditions if with_soft else demands.hard, change, guide.units[state]))
    is_weight, is_inner = kinds or (np.ones(len(values), bool), np.zeros(len(values), bool))
    enforcer = Enforcer(duties, parameters, is_weight, is_inner)
    for counterexamples in known:
        enforcer.learn(counterexamples)
    simulator, is_tuned = Simulator(course, equations, parameters), is_weight | is_inner
    if (refined := refine(simulator, values, evaluations)) is None:
        return None
    values = np.where(is_tuned, refined, values)
    if is_tuned.all() and enforcer.holds(values):
        return values
    steps = min(-(-evaluations // _EVALUATIONS_PER_STEP), _MOST_STEPS)
    return enforcer.fitted(_SimulationLoss(simulator), values, steps)


def obedient(
    guide: Guide, sketch: Sketch, course: Course, evaluations: int, with_soft: bool = False, known: Counterexamples = ()
) -> Sketch | None:
    """The sketch with all that is known in it, refined under the priors. None if it diverges or cannot meet them."""
    for form in _forms(guide, guide.conformed(sketch)):
        kinds = kinds_of(guide, form)
        values = held_values(guide, course, form.parametrised(), form.values, evaluations, kinds, with_soft, known)
        if values is not None and _has_kept_terms(guide, held := form.with_values(values).tidied()):
            return held
    return None


def refitted_values(
    guide: Guide, course: Course, family: Family, values: Floats, evaluations: int, kinds: Kinds | None
) -> Floats | None:
    """Like `held_values`, for equations whose terms stay, and repaired until they pass the thorough check."""
    equations, parameters = family
    known: list[Mapping[Condition, Probes]] = []
    while len(known) <= REPAIRS:
        if (held := held_values(guide, course, family, values, evaluations, kinds, known=known)) is None:
            break
        outcome = guide.knowledge.check(
            equations.with_constants(dict(zip((own.name for own in parameters), held, strict=True)))
        )
        if not outcome.broken:
            return held
        known.append(outcome.counterexamples)
    return None


def kinds_of(guide: Guide, sketch: Sketch) -> Kinds:
    """The constants inside a known term are of neither kind."""
    frozen = [value for own in guide.groundwork for term in own.kept for value in free_constants(term.body)]
    is_weight = np.arange(len(sketch.values)) < len(sketch.free_terms)
    return is_weight, ~is_weight & ~np.isin(sketch.values, frozen)


def _forms(guide: Guide, sketch: Sketch) -> Iterator[Sketch]:
    """Each more likely than the last to be able to meet the priors."""
    yield sketch
    limits = tuple(limit for limit in sketch.limits if guide.states[limit.state] not in guide.knowledge.states)
    if limits != sketch.limits:
        yield (sketch := replace(sketch, limits=limits))
    if guide.knowledge.states:
        yield guide.with_plain_terms(sketch)


def _has_kept_terms(guide: Guide, sketch: Sketch) -> bool:
    """Those that a prior states, that is. One from a starting model may be ruled out by the priors."""
    return all(
        any(has_term(term.body, body) for term in sketch.of_state(state))
        for state, known in enumerate(guide.groundwork)
        for body in guide.demands(state, ()).known_terms
        if not known.is_complete
    )
