"""Priors as they apply to the equations of a system: checking them, and keeping an estimate within them."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from symplant.base.errors import SymplantError
from symplant.estimation.gauss_newton import bounds_of
from symplant.expr import Expr, call, total, variable
from symplant.identification.candidate import Candidate
from symplant.priors.changes import LEVEL_SHARE, Usual, change_of, hidden_at_rest, size_of
from symplant.priors.checking import HELD, PROVED, TOLERANCE, Checked, PriorStatus, check
from symplant.priors.conditions import Condition, conditions_of
from symplant.priors.constrained_fit import soft_charge
from symplant.priors.constraint_set import ConstraintSet
from symplant.priors.contradictions import refuse_contradictions
from symplant.priors.cutting_planes import ConstrainedEquation, CuttingPlanes
from symplant.priors.laws import Law
from symplant.priors.proofs import prove
from symplant.priors.region import OpenRange
from symplant.priors.samples import ConstraintSamples
from symplant.priors.sources import Sources
from symplant.priors.statements import Prior, Scope, parse_priors
from symplant.priors.subjects import Subject
from symplant.statespace.system import System

Units = Mapping[str, float]  # the usual increment of each measured state in one step
_ANY_VALUE = (-1e30, 1e30)  # of a hidden state, which no range keeps in


@dataclass(frozen=True, eq=False)
class Priors:
    """Statements, and what has been worked out about them so far.

    A hidden state that no statement about a subject names is taken to be at rest there, as a signal's past is steady.
    """

    statements: tuple[Prior, ...] = ()
    scope: Scope = field(default_factory=lambda: Scope("next", ()))
    dt: float | None = None
    counterexamples: list[Mapping[Condition, ConstraintSamples]] = field(default_factory=list)  # from thorough checks
    _sets: dict[tuple[Subject, tuple[Expr, ...]], ConstraintSet] = field(default_factory=dict)
    _checked: dict[tuple[Subject, Expr], Checked] = field(default_factory=dict)

    @classmethod
    def of(
        cls, sources: Sources, frame: System, ranges: Mapping[str, tuple[float, float]], dt: float | None
    ) -> "Priors":
        """For systems like `frame`. `next(x)` means one step in any, and `rate(x)` needs a continuous one."""
        scope = Scope("rate" if frame.continuous else "next", frame.signals + frame.inputs, frame.signals, ranges)
        statements = parse_priors(sources, scope)
        if frame.continuous and dt is None and any(prior.subject.form == "next" for prior in statements):
            raise SymplantError("a prior on next(...) needs the time between samples; give this continuous model a dt")
        return cls(statements, scope, dt)

    @cached_property
    def subjects(self) -> list[Subject]:
        return list(dict.fromkeys(prior.subject for prior in self.statements))

    @cached_property
    def laws(self) -> dict[Prior, Law]:
        """The linear conservation laws among the statements."""
        return {prior: law for prior in self.statements if (law := Law.of(prior, self.scope.ranges))}

    @property
    def hard_statements(self) -> list[str]:
        return [prior.text for prior in self.statements if not prior.is_soft]

    @property
    def has_soft(self) -> bool:
        return any(prior.is_soft for prior in self.statements)

    @property
    def rated_states(self) -> set[str]:
        """Those whose rate a statement speaks of."""
        return {state for subject in self.subjects if subject.form == "rate" for state in subject.states}

    def refuse_contradictions(self) -> None:
        """Raise an error for statements that no function could meet, or that ask nothing within their ranges."""
        named = [leaf for prior in self.statements for leaf in prior.variables()]
        for subject in self.subjects:
            constraints = self.constraint_set(subject, named)
            if constraints.samples:
                refuse_contradictions(constraints)

    def constraint_set(self, subject: Subject, used: Iterable[Expr]) -> ConstraintSet:
        """For a change that reads these variables. Any that are not signals, such as parameters, are left out."""
        names = self.scope.names
        signals = {leaf for leaf in (*used, *map(variable, self.scope.ranges)) if leaf.name in names}
        leaves = tuple(sorted(signals, key=lambda leaf: (names.index(leaf.name), -leaf.shift)))
        if (subject, leaves) not in self._sets:
            self._sets[subject, leaves] = ConstraintSet(self._about(subject), leaves, self.scope)
        return self._sets[subject, leaves]

    def at_rest(self, subject: Subject, system: System, usual: Usual) -> dict[Expr, Expr]:
        """What stands for the hidden states in the statements about a subject."""
        named = {leaf.name for prior in self._about(subject) for leaf in prior.variables()}
        return hidden_at_rest(system, usual, but=named | set(subject.states))

    def changes(self, system: System, usual: Usual) -> Iterator[tuple[Subject, Expr]]:
        """Each subject with its rate, or with its increment in one step."""
        for subject in self.subjects:
            yield subject, change_of(subject, system, self.dt).substitute(self.at_rest(subject, system, usual))

    def check(self, system: System, usual: Usual) -> Checked:
        """The status of each statement, for equations whose constants are numbers."""
        statuses: dict[Prior, PriorStatus] = {}
        counterexamples: dict[Condition, ConstraintSamples] = {}
        for subject in self.subjects:
            checked = self._check(subject, system, usual)
            statuses.update(zip(self._about(subject), checked.statuses, strict=True))
            counterexamples.update(checked.counterexamples)
        return Checked(tuple(statuses[prior] for prior in self.statements), counterexamples)

    def soft_violations(self, system: System, usual: Usual) -> dict[str, float]:
        """Under the names of the states that they concern, and in the units of their equations."""
        violations: dict[str, float] = {}
        for subject, violation in self._soft_violations(system, usual):
            name = ", ".join(subject.states)
            violations[name] = math.hypot(violations.get(name, 0.0), violation)
        return violations

    def soft_penalty(self, system: System, usual: Usual, units: Units, share: float) -> float:
        """In units of -2 log likelihood. A violation below this share of a subject's usual change costs little."""
        violations = self._soft_violations(system, usual)
        return sum(2 * soft_charge(own, share * self._unit(subject, units)) for subject, own in violations)

    def constraints(self, candidate: Candidate, units: Units, with_soft: bool, errors: float) -> CuttingPlanes:
        """On the steps of an estimate from so many errors.

        Equations that are still searched for are free of the conservation laws, which are built into them afterwards.
        """
        system, equations = candidate.system, []
        for subject, change in self.changes(system.sampled, candidate.noise.usual):
            own = self.constraint_set(subject, change.variables())
            conditions = [
                condition
                for condition in (own.conditions if with_soft else own.hard)
                if not (candidate.slots and condition.prior in self.laws)
            ]
            if conditions:
                equations.append(ConstrainedEquation(own, conditions, change, self._unit(subject, units)))
        is_inner = np.array([own.name.startswith(" constant") for own in system.parameters], bool)
        parameters = [variable(own.name) for own in system.parameters]
        planes = CuttingPlanes(equations, parameters, is_inner, bounds_of(system), errors)
        for found in self.counterexamples:
            planes.learn(found)
        return planes

    def _about(self, subject: Subject) -> tuple[Prior, ...]:
        return tuple(prior for prior in self.statements if prior.subject == subject)

    def _unit(self, subject: Subject, units: Units) -> float:
        """The usual size of a subject's change, as the log shows it."""
        seconds = (self.dt or 1.0) if subject.form == "rate" else 1.0
        if subject.state:
            return units.get(subject.state, 1.0) / seconds
        parts = [units.get(state, 1.0) / seconds * call("abs", own) for state, own in subject.gradient.items()]
        size = total([*parts, LEVEL_SHARE * call("abs", subject.unchanged)])
        constraints = self.constraint_set(subject, size.variables())
        return constraints.unit(constraints.function(size)) or 1.0

    def _soft_violations(self, system: System, usual: Usual) -> Iterator[tuple[Subject, float]]:
        for subject, change in self.changes(system, usual) if self.has_soft else ():
            if (constraints := self.constraint_set(subject, change.variables())).soft:
                yield subject, constraints.soft_violation(constraints.function(change))

    def _check(self, subject: Subject, system: System, usual: Usual) -> Checked:
        """The points of a front share many of their equations, so the results are remembered."""
        change, resting = change_of(subject, system, self.dt), self.at_rest(subject, system, usual)
        steady = change.substitute(resting)
        if (key := (subject, Expr("", (change, steady)))) not in self._checked:
            size = steady if subject.state else size_of(subject, system, self.dt).substitute(resting)
            constraints = self.constraint_set(subject, [*steady.variables(), *size.variables()])
            unit = constraints.unit(constraints.function(size))
            checked = check(constraints, steady, unit)
            statuses = (
                self._in_any_run(prior, status, change, system.hidden, unit)
                for prior, status in zip(constraints.priors, checked.statuses, strict=True)
            )
            self._checked[key] = replace(checked, statuses=tuple(statuses))
        return self._checked[key]

    def _in_any_run(
        self, prior: Prior, status: PriorStatus, change: Expr, hidden: Sequence[str], unit: float
    ) -> PriorStatus:
        """A statement stays proved only if its proof goes through for any past and any values of the hidden states."""
        named = {*prior.subject.states, *(leaf.name for leaf in prior.variables())}
        unnamed = [leaf.name for leaf in change.variables() if leaf.name in hidden and leaf.name not in named]
        has_steady_past = prior.takes_steady_past and any(leaf.shift for leaf in change.variables())
        if prior.kind == "contains" or not (unnamed or has_steady_past):
            return status
        if status.outcome != PROVED:
            return replace(status, is_steady=True)
        scope = replace(self.scope, ranges={**self.scope.ranges, **dict.fromkeys(unnamed, _ANY_VALUE)})
        try:
            conditions = conditions_of(prior, change.variables(), scope, any_past=True)
        except OpenRange:
            conditions = []
        is_proved = conditions and all(prove(condition, change, TOLERANCE * unit) for condition in conditions)
        return status if is_proved else replace(status, outcome=HELD, is_steady=True)


def statements_of(statuses: Sequence[PriorStatus]) -> list[str]:
    return [status.statement for status in statuses]
