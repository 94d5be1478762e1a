"""Equations while they are being searched for: a template whose slots are sums of weighted terms."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import NamedTuple

from symplant.estimation.from_rest import Trail
from symplant.estimation.noise import Noise
from symplant.estimation.terms import Column
from symplant.expr import Expr, call, derivative, number, variable
from symplant.expr.tree import DELAY
from symplant.statespace.system import Parameter, System

ONE, ZERO = number(1), number(0)
CURVE = " curve"  # the slot of a static nonlinearity between two filters
_ORIGIN = "origin"


class Term(NamedTuple):
    slot: str
    body: Expr  # the constants in it that are tuned are the candidate's
    weight: float = 0.0
    is_kept: bool = False  # it is never dropped
    is_fixed: bool = False  # nor is its weight tuned


def slot(name: str) -> Expr:
    """What stands for a sum of terms in a template. The slot of a signal's own equation has that signal's name."""
    return variable(f" sum {name}")


def slot_name(leaf: Expr) -> str | None:
    return leaf.name.removeprefix(" sum ") if leaf.name.startswith(" sum ") else None


def from_origin(leaf: Expr, origin: float) -> Expr:
    """Like `p - 100000`. The number has a tag, by which it is known not to be one that is tuned."""
    return Expr("sub" if origin > 0 else "add", (leaf, Expr("constant", value=abs(origin), name=_ORIGIN)))


def is_bracket(node: Expr) -> bool:
    """A signal's change in time, or its distance from an origin. Such a part is never taken apart."""
    if node.op not in ("add", "sub") or not node.args[0].is_variable:
        return False
    return node.args[1].name == (_ORIGIN if node.args[1].is_constant else node.args[0].name)


@dataclass(frozen=True, eq=False)
class Candidate:
    """The template's parameters are the constants in it and inside the terms."""

    template: System
    noise: Noise
    terms: tuple[Term, ...] = ()
    offered: Mapping[str, tuple[Expr, ...]] = field(default_factory=dict)  # by slot, the signals that terms may read
    is_linear: bool = False  # no other terms are to be added
    menus: Mapping[str, tuple[Expr, ...]] = field(default_factory=dict)  # the only terms that some slots may have
    dead_times: Mapping[str, Expr] = field(
        default_factory=dict
    )  # by input, the constant for the seconds by which it is late
    trail: Trail | None = None  # of the estimate that it comes from

    @classmethod
    def empty(cls, frame: System, noise: Noise) -> "Candidate":
        """Nothing changes yet, and each equation may read every signal as it is now."""
        sides = (slot(name) if frame.continuous else variable(name) + slot(name) for name in frame.states)
        leaves = tuple(map(variable, frame.states + frame.inputs))
        return cls(frame.with_sides(sides), noise, (), dict.fromkeys(frame.states, leaves))

    @cached_property
    def slots(self) -> list[str]:
        return [name for leaf in self.template.variables() if (name := slot_name(leaf)) is not None]

    @cached_property
    def free_terms(self) -> list[Term]:
        return [term for term in self.terms if not term.is_fixed]

    @cached_property
    def sums(self) -> dict[Expr, Expr]:
        """What stands in each slot."""
        sums, places = dict.fromkeys(map(slot, self.slots), ZERO), count()
        for term in self.terms:
            weight = number(term.weight) if term.is_fixed else variable(f" weight {next(places)}")
            part = weight if term.body == ONE else term.body if weight == ONE else weight * term.body
            sums[slot(term.slot)] = part if sums[slot(term.slot)] == ZERO else sums[slot(term.slot)] + part
        return sums

    @cached_property
    def system(self) -> System:
        """Its parameters are the free terms' weights, and then those of the template that are in use."""
        filled = self.with_delays(self.template.substituted(self.sums))
        used = {leaf.name for leaf in filled.variables()}
        weights = (Parameter(f" weight {place}", term.weight) for place, term in enumerate(self.free_terms))
        return replace(filled, parameters=(*weights, *(own for own in self.template.parameters if own.name in used)))

    def with_delays(self, system: System) -> System:
        """Terms read a late input at the nearest sample, for which its dead time stands in here."""
        return system.substituted(self._delays(system.variables())) if self.dead_times else system

    def _delays(self, leaves: Iterable[Expr]) -> dict[Expr, Expr]:
        late = (leaf for leaf in leaves if leaf.name in self.dead_times)
        return {leaf: call(DELAY, variable(leaf.name), self.dead_times[leaf.name]) for leaf in late}

    @cached_property
    def memory(self) -> list[Expr]:
        """The past values that terms may come to read."""
        return [leaf for own in self.offered.values() for leaf in own if leaf.shift]

    @property
    def has_history(self) -> bool:
        """Whether it is a difference equation that may read past values."""
        return bool(self.memory) and not self.template.continuous

    @property
    def constants(self) -> tuple[Parameter, ...]:
        return self.system.parameters[len(self.free_terms) :]

    def with_values(self, values: Sequence[float]) -> "Candidate":
        """In the order of the system's parameters."""
        weights = iter(values)
        terms = tuple(term if term.is_fixed else term._replace(weight=float(next(weights))) for term in self.terms)
        constants = tuple(own._replace(value=float(next(weights))) for own in self.constants)
        return replace(self, terms=terms, template=replace(self.template, parameters=constants))

    def with_terms(self, terms: Iterable[Term]) -> "Candidate":
        return replace(self, terms=tuple(terms))

    def with_template(self, **changes: object) -> "Candidate":
        return replace(self, template=replace(self.template, **changes))  # type: ignore[arg-type]

    def with_side(self, name: str, side: Expr) -> "Candidate":
        pairs = zip(self.template.signals, self.template.right_sides, strict=True)
        return self.with_template(right_sides=tuple(side if own == name else old for own, old in pairs))

    def with_constant(
        self, value: float, low: float = -float("inf"), high: float = float("inf")
    ) -> tuple["Candidate", Expr]:
        taken = {parameter.name for parameter in self.template.parameters}
        name = next(name for place in count() if (name := f" constant {place}") not in taken)
        return self.with_template(parameters=(*self.template.parameters, Parameter(name, value, low, high))), variable(
            name
        )

    def with_new_terms(self, terms: Iterable[Term]) -> "Candidate":
        """The numbers inside them become constants, each one of its own."""
        grown = self

        def freed(node: Expr) -> Expr:
            nonlocal grown
            if node.is_constant and is_tunable(node):
                grown, constant = grown.with_constant(node.value)
                return constant
            if node.op == "pow":
                return Expr("pow", (freed(node.args[0]), node.args[1]))
            return Expr(node.op, tuple(map(freed, node.args))) if node.args else node

        added = [
            term if term.is_kept or term.is_fixed or term.slot in self.menus else term._replace(body=freed(term.body))
            for term in terms
        ]
        return grown.with_terms([*self.terms, *added])

    def numeric(self, body: Expr) -> Expr:
        """With the constants' values written in."""
        return body.substitute({variable(own.name): number(own.value) for own in self.template.parameters})

    def in_slot(self, name: str) -> list[Term]:
        return [term for term in self.terms if term.slot == name]

    @property
    def is_coupled(self) -> bool:
        """Whether one state's slot acts on another too, as the forces of a mechanism do."""
        return any(len(gains) > 1 for name, gains in self._gains.items() if name in self.template.signals)

    def is_series(self, name: str) -> bool:
        """Whether a slot has several nonlinear terms in one signal, which may be a series for something shorter."""
        bent = [term.body for term in self.in_slot(name) if term.body.args and not is_bracket(term.body)]
        return any(sum(leaf in body.variables() for body in bent) > 1 for leaf in self.offered.get(name, ()))

    def column(self, term: Term) -> Column:
        gains = self._gains[term.slot]
        if not self.dead_times:
            return Column(term.body, gains)
        delays = self._delays(Expr("", (term.body, *(gain for _, gain in gains))).variables())
        return Column(term.body.substitute(delays), tuple((name, gain.substitute(delays)) for name, gain in gains))

    @cached_property
    def structural(self) -> set[str]:
        """The names of the constants that belong to no single term."""
        return {leaf.name for leaf in (*self.template.variables(), *self.dead_times.values())}

    @cached_property
    def _gains(self) -> dict[str, tuple[tuple[str, Expr], ...]]:
        """For each slot, the derivatives by it of the right sides that it stands in."""
        gains: dict[str, tuple[tuple[str, Expr], ...]] = dict.fromkeys(self.slots, ())
        for signal, side in zip(self.template.signals, self.template.right_sides, strict=True):
            for name, gain in _slot_derivatives(side):
                gains[name] += ((signal, gain.substitute(self.sums) if gain.args or gain.name else gain),)
        return gains

    def renamed(self, replacements: Mapping[Expr, Expr]) -> "Candidate":
        """With other signals in the place of some, wherever they are read."""
        terms = (term._replace(body=term.body.substitute(replacements)) for term in self.terms)
        offered = {
            name: tuple(dict.fromkeys(replacements.get(leaf, leaf) for leaf in own))
            for name, own in self.offered.items()
        }
        menus = {name: Expr("", own).substitute(replacements).args for name, own in self.menus.items()}
        return replace(
            self, template=self.template.substituted(replacements), terms=tuple(terms), offered=offered, menus=menus
        )

    def pruned(self) -> "Candidate":
        """Without the hidden states that no measurement depends on."""
        system, needed = self.system, set(self.template.states)
        for _ in system.hidden:
            needed |= {leaf.name for name in needed & set(system.signals) for leaf in system[name].variables()}
        if not (gone := set(system.hidden) - needed):
            return self
        kept = [name for name in system.signals if name not in gone]
        hidden = tuple(name for name in system.hidden if name not in gone)
        shorter = self.with_template(hidden=hidden, right_sides=tuple(self.template[name] for name in kept))
        offered = {
            name: tuple(leaf for leaf in own if leaf.name not in gone)
            for name, own in self.offered.items()
            if name in shorter.slots
        }
        return replace(shorter, terms=tuple(term for term in self.terms if term.slot in shorter.slots), offered=offered)


def is_tunable(constant: Expr) -> bool:
    """All numbers in a term are, but for origins, the 1 of `1/x` and `-x`, and the 0 of a guard."""
    return constant.name != _ORIGIN and abs(constant.value) not in (0, 1)


@functools.lru_cache(maxsize=1024)
def _slot_derivatives(side: Expr) -> list[tuple[str, Expr]]:
    return [(name, derivative(side, leaf)) for leaf in side.variables() if (name := slot_name(leaf)) is not None]
