"""Priors as they apply to the equations of a system, and checking equations against them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from symplant.dynamics.equations import Equations
from symplant.expr import Expr, total, variable
from symplant.priors.checking import Checked, PriorStatus, check
from symplant.priors.demands import Demands
from symplant.priors.sources import Sources
from symplant.priors.statements import Prior, Scope, parse_priors


def change_of(equations: Equations, state: str) -> Expr:
    """The rate of a state, or its increment."""
    side, carried = equations.right_sides[equations.states.index(state)], variable(state)
    if equations.continuous:
        return side
    terms = side.terms()
    if carried not in terms:
        return side - carried
    terms.remove(carried)
    return total(terms)


@dataclass(frozen=True)
class Knowledge:
    priors: tuple[Prior, ...]
    scope: Scope
    _demands: dict[tuple[str, tuple[Expr, ...]], Demands] = field(default_factory=dict)
    _outcomes: dict[tuple[str, Expr], Checked] = field(default_factory=dict)

    @classmethod
    def of(cls, sources: Sources, frame: Equations, ranges: Mapping[str, tuple[float, float]]) -> "Knowledge":
        scope = Scope("rate" if frame.continuous else "next", frame.states + frame.inputs, frame.states, ranges)
        return cls(parse_priors(sources, scope), scope)

    @property
    def states(self) -> list[str]:
        """Those whose equation has a prior."""
        return [state for state in self.scope.states if any(prior.output == state for prior in self.priors)]

    def demands(self, state: str, used: Iterable[Expr]) -> Demands:
        """On an equation of that state in these variables. Any that are not signals are left out."""
        taps = {leaf for leaf in used if leaf.name in self.scope.names}
        taps |= {variable(name) for name in self.scope.ranges}
        leaves = tuple(sorted(taps, key=lambda leaf: (self.scope.names.index(leaf.name), -leaf.shift)))
        if (state, leaves) not in self._demands:
            own = tuple(prior for prior in self.priors if prior.output == state)
            self._demands[state, leaves] = Demands(own, leaves, self.scope)
        return self._demands[state, leaves]

    def check(self, equations: Equations) -> Checked:
        parts = [self._checked(state, change_of(equations, state)) for state in self.states]
        by_text = {status.statement: status for part in parts for status in part.statuses}
        counterexamples = {condition: probes for part in parts for condition, probes in part.counterexamples.items()}
        return Checked(tuple(by_text[prior.text] for prior in self.priors), counterexamples)

    def _checked(self, state: str, change: Expr) -> Checked:
        """The points of a front share many of their equations."""
        if (state, change) not in self._outcomes:
            self._outcomes[state, change] = check(self.demands(state, change.variables()), change)
        return self._outcomes[state, change]

    def soft_violations(self, equations: Equations) -> dict[str, float]:
        """By state, in the units of its equation."""
        violations = {}
        for state in dict.fromkeys(prior.output for prior in self.priors if prior.is_soft):
            change = change_of(equations, state)
            demands = self.demands(state, change.variables())
            violations[state] = demands.soft_violation(demands.function(change))
        return violations


def statements_of(statuses: Sequence[PriorStatus]) -> list[str]:
    return [status.statement for status in statuses]
