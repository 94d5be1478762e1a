"""`Guide`: what each stage of a fit asks when the user has given priors or a starting model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.dynamics.data.recording import Recording
from symplant.dynamics.data.regressors import Regressors
from symplant.dynamics.data.structure import Plan
from symplant.dynamics.equations import Equations
from symplant.dynamics.guided.groundwork import Groundwork, check_start, weighted_terms
from symplant.dynamics.knowledge import Knowledge
from symplant.dynamics.multistep.sketch import Sketch, Term, sum_of, terms_of
from symplant.expr import Expr
from symplant.expr.program import Program
from symplant.priors.algebra import has_term, without_point_switches
from symplant.priors.conditions import ZERO
from symplant.priors.contradictions import refuse_contradictions
from symplant.priors.demands import Demands
from symplant.priors.settling import Settler, mirror_images, soft_charge
from symplant.priors.sources import Sources
from symplant.priors.steering import Steering
from symplant.search import Formula, Problem
from symplant.selection.loop import Samples

if TYPE_CHECKING:
    from symplant.dynamics.model import Model

Pose = Callable[[Floats, Floats], Problem]
_SOFT_NOTICE = 0.01  # of a state's usual change: a smaller violation of a soft prior costs next to nothing
_UNIT_ROWS = 5_000
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Remainder(Regressors):
    """Regressors whose target is what the known terms leave."""

    known: Expr = ZERO

    def samples(self, rows: Ints) -> Samples:
        samples = super().samples(rows)
        return samples._replace(target=samples.target - self.recording.evaluate([self.known], rows)[0])


@dataclass(frozen=True, eq=False)
class Guide:
    knowledge: Knowledge
    states: tuple[str, ...]
    groundwork: tuple[Groundwork, ...]  # by state
    units: Floats  # by state, the usual size of its increment or rate

    @classmethod
    def of(
        cls,
        priors: Sources,
        recording: Recording,
        ranges: Mapping[str, tuple[float, float]],
        start: "Model | None" = None,
        dt: float | None = None,
    ) -> "Guide":
        """Refuses at once what cannot be read, or cannot be met."""
        frame = recording.frame()
        knowledge = Knowledge.of(priors, frame, ranges)
        if start is not None:
            check_start(start, frame, dt)
        for state in knowledge.states:
            demands = knowledge.demands(state, (leaf for prior in knowledge.priors for leaf in prior.variables()))
            _ = demands.pools
            refuse_contradictions(demands)
        known = [Groundwork.of(state, frame, knowledge, start) for state in range(len(frame.states))]
        rows = recording.rows(1)
        units = np.sqrt(np.mean(recording.changes(rows[:: 1 + len(rows) // _UNIT_ROWS]) ** 2, axis=0))
        tuned = tuple(own.tuned(recording, knowledge) for own in known)
        return cls(knowledge, frame.states, tuned, np.where(units > 0, units, 1.0))

    def narrowed(self, states: Sequence[int]) -> "Guide":
        """For the equations of these states alone."""
        names = tuple(self.states[state] for state in states)
        knowledge = replace(self.knowledge, priors=tuple(own for own in self.knowledge.priors if own.output in names))
        known = tuple(self.groundwork[state].at(place) for place, state in enumerate(states))
        return Guide(knowledge, names, known, self.units[list(states)])

    @property
    def hard_statements(self) -> list[str]:
        return [prior.text for prior in self.knowledge.priors if not prior.is_soft]

    def demands(self, state: int, used: Sequence[Expr]) -> Demands:
        return self.knowledge.demands(self.states[state], used)

    @property
    def allows_strides(self) -> bool:
        """Whether all that is known stays true when a step of the model is several rows."""
        return not (
            any(own.fixed or own.guessed for own in self.groundwork)
            or any(leaf.shift for prior in self.knowledge.priors for leaf in prior.variables())
            or any(
                not own.is_homogeneous
                for state in range(len(self.states))
                for own in self.demands(state, ()).conditions
            )
        )

    def widened(self, plan: Plan) -> Plan:
        """With the past samples that the known terms need."""
        pairs = zip(plan.taps, self.groundwork, strict=True)
        taps = [tuple(dict.fromkeys([*taps, *sum_of(own.terms).variables()])) for taps, own in pairs]
        return replace(plan, taps=tuple(taps))

    def remainder(self, regressors: Regressors) -> Remainder:
        known = sum_of(self.groundwork[self.states.index(regressors.state)].terms)
        return Remainder(regressors.recording, regressors.state, regressors.taps, regressors.hidden_levels, known)

    def is_complete(self, state: str) -> bool:
        return self.groundwork[self.states.index(state)].is_complete

    def steering(self, regressors: Regressors) -> Steering:
        state = self.states.index(regressors.state)
        demands = self.demands(state, regressors.taps)
        known = demands.function(sum_of(self.groundwork[state].terms))
        return Steering(demands, Program.compile(regressors.features, demands.leaves), known)

    def posing(self, regressors: Regressors, pose: Pose, seed: int) -> Pose:
        """Like `pose`, with the priors as rows."""
        return partial(_steered, pose, self.steering(regressors).drawn(np.random.default_rng(seed)))

    def adopted(self, earlier: Sketch) -> Sketch:
        """An earlier result, in which the fixed terms have been mixed in with the rest."""
        fixed = [term for own in self.groundwork for term in own.fixed]
        undone = [term._replace(weight=-term.weight, is_fixed=False) for term in fixed]
        states = {term.state for term in fixed}
        freed = [term._replace(is_fixed=term.is_fixed and term.state not in states) for term in earlier.terms]
        return earlier.with_terms([*freed, *undone]).tidied()

    def whole(self, found: Sketch) -> Sketch:
        """The known terms, and those that a search found for the remainder."""
        return found.with_terms([*(term for own in self.groundwork for term in own.terms), *found.terms]).tidied()

    def conformed(self, sketch: Sketch) -> Sketch:
        """With each term that has to be there, and with the mirror images that a symmetry calls for."""
        terms: list[Term] = []
        for state, known in enumerate(self.groundwork):
            own = [] if known.is_complete else sketch.of_state(state)
            if self.states[state] in self.knowledge.states:
                own = [term._replace(body=without_point_switches(term.body)) for term in own]
            own = [*known.fixed, *(term for term in own if not (term.is_fixed and known.fixed))]
            bodies = [term.body for term in own]
            own += [term for term in known.kept if not any(has_term(body, term.body) for body in bodies)]
            if not known.is_complete:
                images = mirror_images(self.demands(state, sum_of(own).variables()), [term.body for term in own])
                own += [term._replace(weight=0.0) for image in images for term in weighted_terms(state, image)]
            terms += own
        limits = tuple(limit for limit in sketch.limits if not self.groundwork[limit.state].is_complete)
        return replace(sketch, terms=tuple(terms), limits=limits)

    def with_plain_terms(self, sketch: Sketch) -> Sketch:
        """With what may let equations meet priors that their own terms cannot."""
        present = {(term.state, term.body) for term in sketch.terms if not term.is_fixed}
        extra = [
            term._replace(weight=0.0)
            for state in map(self.states.index, self.knowledge.states)
            for body in self.demands(state, ()).plain_terms
            for term in weighted_terms(state, body)
            if (state, term.body) not in present
        ]
        return self.conformed(sketch.with_terms([*sketch.terms, *extra]))

    def admissible(self, terms: Sequence[Term]) -> list[Term]:
        """The spare terms that break no equality on their own, and so can join an equation as they are."""
        kept: list[Term] = []
        for state, known in enumerate(self.groundwork):
            own = [term for term in terms if term.state == state and not known.is_complete]
            demands = self.demands(state, sum_of(own).variables())
            equalities = [one for one in demands.hard if one.is_equality and one.is_homogeneous]
            fits = np.ones(len(own), bool)
            program = Program.compile([term.body for term in own], demands.leaves)
            for condition in (one for one in equalities if one.prior.kind != "symmetric" and own):
                probes = demands.pools[condition]
                with np.errstate(all="ignore"):
                    values = program(probes.flat_points).reshape(len(own), *probes.factors.shape)
                    sums = np.abs(np.sum(values * probes.factors, axis=2)) / np.maximum(probes.leverage, 1e-300)
                    fits &= sums.max(axis=1) <= _ROUNDING * np.abs(program(demands.typical_points)).max(axis=1)
            kept += [term for term, is_fit in zip(own, fits, strict=True) if is_fit]
        return kept

    def charges(self, equations: Equations) -> Floats:
        """Nats by state, for the violation of the soft priors."""
        violations = self.knowledge.soft_violations(equations)
        pairs = zip(self.states, self.units, strict=True)
        return np.array([soft_charge(violations.get(state, 0.0), _SOFT_NOTICE * unit) for state, unit in pairs])

    def tidied(self, equations: Equations) -> Equations:
        """A learnt correction to a known term is written as one with it."""
        sketch = Sketch.of(equations)
        merged = sketch.with_terms(term._replace(is_fixed=False) for term in sketch.terms).tidied()
        return equations if len(merged.terms) == len(sketch.terms) else merged.equations

    def on_samples(self, regressors: Regressors, rows: Ints, formulas: Sequence[Formula]) -> list[Term]:
        """The first of the formulas for the remainder that can hold the priors, fitted to these rows alone."""
        state, recording = self.states.index(regressors.state), regressors.recording
        known, demands = self.groundwork[state], self.demands(state, regressors.taps)
        if known.is_complete:
            return list(known.fixed)
        points, target = recording.read(demands.leaves, rows), recording.changes(rows)[:, state]
        settler = Settler(demands, points, target, sum_of(known.fixed))
        choices = ([*known.kept, *known.guessed, *terms_of(formula, regressors.legend)] for formula in formulas)
        settled = (settler.settled([term[1:3] for term in terms]) for terms in choices)
        by_score = (sorted(candidates, key=lambda candidate: candidate.score) for candidates in settled)
        return weighted_terms(state, settler.first_sound(chain.from_iterable(by_score)).expr)


def _steered(pose: Pose, steering: Steering, points: Floats, target: Floats) -> Problem:
    return steering.extend(pose(points, target))
