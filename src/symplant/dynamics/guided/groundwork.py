"""The terms that are known before any search: from a starting model, and from priors that state them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from symplant.base.errors import SymplantError, suggest
from symplant.dynamics.data.recording import Recording, order_of
from symplant.dynamics.equations import Equations
from symplant.dynamics.knowledge import Knowledge, change_of
from symplant.dynamics.multistep.sketch import Term, free_constants, split_weight, sum_of
from symplant.expr import Expr, number, simplify, variable
from symplant.priors.algebra import has_term
from symplant.priors.conditions import solved
from symplant.priors.demands import Demands
from symplant.priors.settling import Settler

if TYPE_CHECKING:
    from symplant.dynamics.model import Model

_TUNING_ROWS = 3_000


def weighted_terms(state: int, expr: Expr, is_fixed: bool = False) -> list[Term]:
    return [Term(state, *split_weight(term), is_fixed) for term in simplify(expr).terms()]


@dataclass(frozen=True)
class Groundwork:
    """What is known of one equation."""

    fixed: tuple[Term, ...] = ()  # with all their numbers
    kept: tuple[Term, ...] = ()  # but for their weights
    guessed: tuple[Term, ...] = ()  # only in their form: they are tuned, and may be dropped
    is_complete: bool = False

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.fixed + self.kept + self.guessed

    @classmethod
    def of(cls, state: int, frame: Equations, knowledge: Knowledge, start: "Model | None" = None) -> "Groundwork":
        name = frame.states[state]
        if (stated := _stated_equation(name, knowledge)) is not None:
            return cls(tuple(weighted_terms(state, stated, True)), is_complete=True)
        fixed, kept, guessed = list[Term](), list[Term](), list[Term]()
        if start is not None and name in start.states:
            values = {variable(constant): number(value) for constant, value in start.constants.items()}
            for term in simplify(change_of(start.equations, name)).terms():
                is_fixed = not values.keys() & term.variables()
                for part in weighted_terms(state, term.substitute(values), is_fixed):
                    (fixed if is_fixed else guessed if free_constants(part.body) else kept).append(part)
        for body in knowledge.demands(name, ()).known_terms:
            if not any(has_term(term.body, body) for term in fixed + kept):
                kept += weighted_terms(state, body)
        return cls(tuple(fixed), tuple(kept), tuple(guessed))

    def at(self, state: int) -> "Groundwork":
        """For an equation that has another place."""
        fixed, kept, guessed = (
            tuple(term._replace(state=state) for term in terms) for terms in (self.fixed, self.kept, self.guessed)
        )
        return Groundwork(fixed, kept, guessed, self.is_complete)

    def tuned(self, recording: Recording, knowledge: Knowledge) -> "Groundwork":
        """With first values from one-step error, so that the search is left with what these terms cannot explain."""
        loose = self.kept + self.guessed
        taps = tuple(sum_of(self.terms).variables())
        rows = recording.rows(order_of(taps))
        if not loose or len(rows) == 0:
            return self
        state, rows = loose[0].state, rows[:: 1 + len(rows) // _TUNING_ROWS]
        points, target = recording.read(taps, rows), recording.changes(rows)[:, state]
        settler = Settler(Demands((), taps, knowledge.scope), points, target, sum_of(self.fixed))
        tuned = settler.tuned([(term.weight, term.body) for term in loose], len(self.kept))
        if tuned is None:
            raise SymplantError(
                f"the known terms of {recording.states[state]} are not finite on the log: {sum_of(self.terms)}"
            )
        terms = tuple(Term(state, *pair) for pair in tuned)
        return replace(self, kept=terms[: len(self.kept)], guessed=terms[len(self.kept) :])


def _stated_equation(state: str, knowledge: Knowledge) -> Expr | None:
    """The rate or increment, if a prior such as `rate(x) == v` gives it outright."""
    carried = variable(state) if knowledge.scope.form == "next" else number(0)
    for prior in knowledge.priors:
        if prior.output == state and not prior.is_soft and not prior.region.expressions():
            for claim, is_equality in prior.claims:
                if is_equality and (side := solved(claim)) is not None:
                    return side - carried
    return None


def check_start(start: "Model", frame: Equations, dt: float | None) -> None:
    for names, own, role in (
        (start.states, frame.states, "state"),
        (start.inputs, frame.states + frame.inputs, "signal"),
    ):
        for name in names:
            if name not in own:
                raise SymplantError(f"start: the log has no {role} {name!r}; {suggest(name, own)}")
    if start.equations.continuous != frame.continuous:
        raise SymplantError("start: the starting model is discrete, so leave out continuous")
    if frame.continuous:
        return
    if start.equations.stride != 1:
        raise SymplantError(f"start: one step of this model is {start.equations.stride} rows; it has to be one")
    if start.dt and dt and not np.isclose(start.dt, dt, rtol=1e-3, atol=0):
        raise SymplantError(f"start: the model steps by {start.dt:g} s and the log by {dt:g} s")
