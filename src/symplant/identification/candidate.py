"""Equations while they are being searched for: a template whose slots are sums of weighted terms.

A term may read a slot that is no equation. Such a part is a signal that several terms can share, as a curve is.
"""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from itertools import count
from typing import NamedTuple

from symplant.estimation.from_rest import Trail
from symplant.estimation.noise import Noise
from symplant.estimation.terms import Column
from symplant.expr import Expr, derivative, number, variable
from symplant.expr.tree import DELAY
from symplant.identification.curves import ORIGIN, SHAPES, from_origin, spelt_out
from symplant.statespace.system import Parameter, System

ONE, ZERO = number(1), number(0)


class Role(Enum):
    """What a state stands for. The value ends its name."""

    LAG = "lag"
    SLOPE = "rate"
    INTEGRAL = "integral"
    HYSTERESIS = "hysteresis"
    MODE = "mode"
    LOAD = "drift"
    SENSED = "state"  # what a slow or bent sensor reads


class Hidden(NamedTuple):
    role: Role
    stem: str  # the signal that it is named after


class Term(NamedTuple):
    slot: str
    body: Expr  # the constants in it that are tuned are the candidate's
    weight: float = 0.0
    is_kept: bool = False  # it is never dropped
    is_fixed: bool = False  # nor is its weight tuned


def slot(name: str) -> Expr:
    """What stands for a sum of terms. The slot of a signal's own equation has that signal's name."""
    return variable(f" sum {name}")


def slot_name(leaf: Expr) -> str | None:
    return leaf.name.removeprefix(" sum ") if leaf.name.startswith(" sum ") else None


def is_constant_name(name: str) -> bool:
    return name.startswith(" ") and not name.startswith(" sum ")


def is_bracket(node: Expr) -> bool:
    """A signal's change in time, or its distance from an origin. Such a part is never taken apart."""
    if node.op not in ("add", "sub") or not (node.args[0].is_variable or node.args[0].op == DELAY):
        return False
    return node.args[1].name == (ORIGIN if node.args[1].is_constant else node.args[0].name or None)


@functools.lru_cache(maxsize=16_384)
def names_in(expr: Expr) -> tuple[str, ...]:
    """Of the signals, slots and constants that it reads. A slot counts by its name."""
    return tuple(dict.fromkeys(slot_name(leaf) or leaf.name for leaf in expr.variables()))


@dataclass(frozen=True, eq=False)
class Candidate:
    """The template's parameters are the constants in it and inside the terms.

    Terms read an input as a rate does. So in an output equation `u` is the input that was held up to that row.
    """

    template: System
    noise: Noise
    terms: tuple[Term, ...] = ()
    offered: Mapping[str, tuple[Expr, ...]] = field(default_factory=dict)  # by slot, the signals that terms may read
    menus: Mapping[str, tuple[Expr, ...]] = field(default_factory=dict)  # the only terms that some slots may have
    roles: Mapping[str, Hidden] = field(default_factory=dict)  # of the states that the search has added
    origins: Mapping[str, float] = field(default_factory=dict)  # from which terms measure the signals, if centred
    trail: Trail | None = None  # of the estimate that it comes from

    @classmethod
    def empty(cls, frame: System, noise: Noise) -> "Candidate":
        """Nothing changes yet, and each equation may read every signal as it is now."""
        sides = (slot(name) if frame.continuous else variable(name) + slot(name) for name in frame.states)
        leaves = tuple(map(variable, frame.states + frame.inputs))
        return cls(frame.with_sides(sides), noise, (), dict.fromkeys(frame.states, leaves))

    @property
    def is_centred(self) -> bool:
        return bool(self.origins)

    def signal(self, leaf: Expr) -> Expr:
        """A state or an input, as the terms read it."""
        name = (leaf.args[0] if leaf.op == DELAY else leaf).name
        return from_origin(leaf, self.origins[name]) if name in self.origins else leaf

    @cached_property
    def slots(self) -> list[str]:
        """Those of the template."""
        return [name for leaf in self.template.variables() if (name := slot_name(leaf)) is not None]

    @cached_property
    def parts(self) -> list[str]:
        """The slots that terms read, each after those that it reads itself."""
        ordered: dict[str, None] = {}

        def visit(name: str) -> None:
            for term in self.in_slot(name):
                for part in names_in(term.body):
                    if part.startswith(" part") and part not in ordered:
                        visit(part)
                        ordered[part] = None

        for name in self.slots:
            visit(name)
        return list(ordered)

    @cached_property
    def free_terms(self) -> list[Term]:
        return [term for term in self.terms if not term.is_fixed]

    @cached_property
    def _weights(self) -> list[Expr]:
        """Of each term. Their names count within a slot, so that an edit leaves the other equations as they were."""
        counts, weights = Counter[str](), []
        for term in self.terms:
            counts[term.slot] += 1
            weights.append(
                number(term.weight) if term.is_fixed else variable(f" weight {term.slot} {counts[term.slot]}")
            )
        return weights

    @cached_property
    def sums(self) -> dict[Expr, Expr]:
        """What stands in each slot, with the parts written in."""
        sums = dict.fromkeys(map(slot, (*self.parts, *self.slots)), ZERO)
        for term, weight in zip(self.terms, self._weights, strict=True):
            body, leaf = spelt_out(term.body), slot(term.slot)
            part = weight if body == ONE else body if weight == ONE else weight * body
            sums[leaf] = part if sums[leaf] == ZERO else sums[leaf] + part
        written: dict[Expr, Expr] = {}
        for name in self.parts:
            written[slot(name)] = sums[slot(name)].substitute(written)
        return written | {slot(name): sums[slot(name)].substitute(written) for name in self.slots}

    def filled(self, sums: Mapping[Expr, Expr]) -> System:
        """The template with these in its slots."""
        template = self.template
        outputs = {
            slot(name): at_row(sums[slot(name)], template.inputs) for name in template.outputs if slot(name) in sums
        }
        sums = {**sums, **outputs}
        return template.with_sides(sums.get(side) or side.substitute(sums) for side in template.right_sides)

    @cached_property
    def system(self) -> System:
        """Its parameters are the free terms' weights, and then the constants."""
        pairs = zip(self.terms, self._weights, strict=True)
        weights = (Parameter(weight.name, term.weight) for term, weight in pairs if not term.is_fixed)
        return replace(self.filled(self.sums), parameters=(*weights, *self.constants))

    @cached_property
    def constants(self) -> tuple[Parameter, ...]:
        """The template's parameters that are in use."""
        used = {
            name
            for expr in (*self.template.right_sides, *(term.body for term in self.terms))
            for name in names_in(expr)
        }
        return tuple(constant for constant in self.template.parameters if constant.name in used)

    @cached_property
    def memory(self) -> list[Expr]:
        """The past values that terms may come to read."""
        return [leaf for leaves in self.offered.values() for leaf in leaves if leaf.shift]

    def with_values(self, values: Sequence[float]) -> "Candidate":
        """In the order of the system's parameters."""
        weights = iter(values)
        terms = tuple(term if term.is_fixed else term._replace(weight=float(next(weights))) for term in self.terms)
        constants = tuple(constant._replace(value=float(next(weights))) for constant in self.constants)
        return replace(self, terms=terms, template=replace(self.template, parameters=constants))

    def with_terms(self, terms: Iterable[Term]) -> "Candidate":
        return replace(self, terms=tuple(terms))

    def with_template(self, **changes: object) -> "Candidate":
        return replace(self, template=replace(self.template, **changes))  # type: ignore[arg-type]

    def with_side(self, name: str, side: Expr) -> "Candidate":
        pairs = zip(self.template.signals, self.template.right_sides, strict=True)
        return self.with_template(right_sides=tuple(side if signal == name else old for signal, old in pairs))

    def with_constant(
        self, value: float, low: float = -float("inf"), high: float = float("inf")
    ) -> tuple["Candidate", Expr]:
        taken = {parameter.name for parameter in self.template.parameters}
        name = next(name for place in count() if (name := f" constant {place}") not in taken)
        parameters = (*self.template.parameters, Parameter(name, min(max(value, low), high), low, high))
        return self.with_template(parameters=parameters), variable(name)

    def with_part(self, terms: Iterable[Term]) -> tuple["Candidate", Expr]:
        """These terms in a new part, whatever slots they name."""
        taken = {name for term in self.terms for name in (term.slot, *names_in(term.body))}
        name = next(name for place in count() if (name := f" part {place}") not in taken)
        return self.with_terms([*self.terms, *(term._replace(slot=name) for term in terms)]), slot(name)

    def with_numbers_freed(self, body: Expr) -> tuple["Candidate", Expr]:
        """Each number in it becomes a constant."""
        grown, constants = self, {}
        exponents = {node.args[1] for node in body.nodes() if node.op == "pow"}
        for node in body.nodes():
            if node.is_constant and is_tunable(node) and node not in exponents:
                grown, constants[node] = grown.with_constant(node.value)
        return grown, body.substitute(constants)

    def with_new_terms(self, terms: Iterable[Term]) -> "Candidate":
        """The numbers inside them become constants, those of each term its own."""
        grown, added = self, []
        for term in terms:
            if not (term.is_kept or term.is_fixed or term.slot in self.menus):
                grown, body = grown.with_numbers_freed(term.body)
                term = term._replace(body=body)
            added.append(term)
        return grown.with_terms([*self.terms, *added])

    def numeric(self, body: Expr) -> Expr:
        """With the constants' values written in."""
        if not any(map(is_constant_name, names_in(body))):
            return body
        return body.substitute({variable(each.name): number(each.value) for each in self.template.parameters})

    @cached_property
    def _by_slot(self) -> dict[str, list[Term]]:
        found: dict[str, list[Term]] = {}
        for term in self.terms:
            found.setdefault(term.slot, []).append(term)
        return found

    def in_slot(self, name: str) -> list[Term]:
        return self._by_slot.get(name, [])

    def reads(self, body: Expr) -> set[str]:
        """The names in a term, and those in the parts that it reads."""
        inner = (term.body for name in names_in(body) if name.startswith(" part") for term in self.in_slot(name))
        return set(names_in(body)).union(*map(self.reads, inner))

    def is_bare(self, name: str) -> bool:
        """Whether a signal's rate, increment or value is its slot and nothing else."""
        return self.template.change(name) == slot(name)

    @property
    def loads(self) -> list[str]:
        return [name for name, hidden in self.roles.items() if hidden.role is Role.LOAD]

    def is_bent(self, part: str) -> bool:
        """Whether a part is more than a weighted sum of signals."""
        bodies = (term.body for term in self.in_slot(part))
        return any(
            self.is_bent(name) if (name := slot_name(body)) else body.args and not is_bracket(body) and body.op != DELAY
            for body in bodies
        )

    @cached_property
    def is_nested(self) -> bool:
        """Whether a power or a curve reads another. Those can imitate anything, and nobody can read them."""
        nodes = (node for term in self.terms for node in term.body.nodes())
        inner = (slot_name(node.args[0]) for node in nodes if node.op in (*SHAPES, "square", "cube"))
        return any(name is not None and self.is_bent(name) for name in inner)

    def role_of(self, name: str) -> Role | None:
        return self.roles[name].role if name in self.roles else None

    def curve_in(self, part: str) -> Expr | None:
        return next((term.body for term in self.in_slot(part) if term.body.op in SHAPES), None)

    def is_series(self, name: str) -> bool:
        """Whether a slot has several nonlinear terms in one signal, which may be a series for something shorter."""
        bent = [term.body for term in self.in_slot(name) if term.body.args and not is_bracket(term.body)]
        return any(sum(leaf in body.variables() for body in bent) > 1 for leaf in self.offered.get(name, ()))

    def column(self, term: Term) -> Column:
        """For a term in one of the template's slots."""
        pairs = zip(self.template.signals, self.template.right_sides, strict=True)
        gains = ((signal, derivative(side, slot(term.slot))) for signal, side in pairs if term.slot in names_in(side))
        return Column(term.body, tuple((signal, gain.substitute(self.sums)) for signal, gain in gains if gain != ZERO))

    def renamed(self, replacements: Mapping[Expr, Expr]) -> "Candidate":
        """With other signals in the place of some, wherever they are read."""
        terms = (term._replace(body=term.body.substitute(replacements)) for term in self.terms)
        offered = {
            name: tuple(dict.fromkeys(replacements.get(leaf, leaf) for leaf in leaves))
            for name, leaves in self.offered.items()
        }
        menus = {name: Expr("", bodies).substitute(replacements).args for name, bodies in self.menus.items()}
        return replace(
            self, template=self.template.substituted(replacements), terms=tuple(terms), offered=offered, menus=menus
        )

    def pruned(self) -> "Candidate":
        """Without the hidden states and the parts that no measurement depends on, and with like terms added up."""
        template, needed, pending = self.template, set(self.template.states), list(self.template.states)
        sides = dict(zip(template.signals, template.right_sides, strict=True))
        while pending:
            name = pending.pop()
            read = [*[sides.get(name, ZERO)], *(term.body for term in self.in_slot(name))]
            found = {other for expr in read for other in names_in(expr)} - needed
            needed |= found
            pending += found
        terms: dict[tuple[str, Expr], Term] = {}
        for term in self.terms:
            if (like := terms.get(term[:2])) is not None:
                flags = like.is_kept or term.is_kept, like.is_fixed and term.is_fixed
                term = Term(term.slot, term.body, like.weight + term.weight, *flags)
            if term.slot in needed:
                terms[term[:2]] = term
        gone = set(template.hidden) - needed
        if not gone:
            return self if len(terms) == len(self.terms) else self.with_terms(terms.values())
        hidden = tuple(name for name in template.hidden if name not in gone)
        offered = {
            name: tuple(leaf for leaf in leaves if leaf.name not in gone)
            for name, leaves in self.offered.items()
            if name in needed
        }
        return replace(
            self.with_template(hidden=hidden, right_sides=tuple(sides[name] for name in template.states + hidden)),
            terms=tuple(terms.values()),
            offered=offered,
            menus={
                name: tuple(body for body in bodies if gone.isdisjoint(names_in(body)))
                for name, bodies in self.menus.items()
            },
            roles={name: role for name, role in self.roles.items() if name not in gone},
        )


def is_tunable(constant: Expr) -> bool:
    """All numbers in a term are, but for origins, the 1 of `1/x` and `-x`, and the 0 of a guard."""
    return constant.name != ORIGIN and abs(constant.value) not in (0, 1)


def at_row(expr: Expr, inputs: tuple[str, ...]) -> Expr:
    """Terms as an output equation has them, at the end of the step."""
    earlier = {leaf: variable(leaf.name, leaf.shift - 1) for leaf in expr.variables() if leaf.name in inputs}
    return expr.substitute(earlier | {node: node for node in expr.nodes() if node.op == DELAY})
