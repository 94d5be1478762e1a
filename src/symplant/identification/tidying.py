"""From a candidate to equations as an engineer would write them."""

from dataclasses import replace

import numpy as np

from symplant.expr import Expr, number, total, variable
from symplant.identification.candidate import ONE, ZERO, Candidate, Term, at_row, is_bracket, slot, slot_name
from symplant.identification.flows import without_flows
from symplant.identification.library import root
from symplant.identification.problem import Fit
from symplant.identification.states import name_for, with_names
from symplant.statespace.system import Parameter, System

_SLOWEST_MERGED = 0.005  # `x - 0.2*x` reads better as `0.8*x`, but `x - 0.0002*x` would lose its digits


def written_out(fit: Fit) -> Candidate:
    """Its equations as they will be shown, with no slots left."""
    plain = _renumbered(_without_guards(fit))
    return Candidate(tidied(plain), plain.noise, trail=plain.trail)


def _renumbered(candidate: Candidate) -> Candidate:
    """States that the search has dropped leave no gaps in the names of the others."""
    template, names = candidate.template, dict[str, str]()
    taken = [name for name in (*template.signals, *template.inputs) if name not in candidate.roles]
    for name, hidden in candidate.roles.items():
        names[name] = name_for(hidden._replace(stem=names.get(hidden.stem, hidden.stem)), [*taken, *names.values()])
    return with_names(candidate, {old: new for old, new in names.items() if old != new})


def _without_guards(fit: Fit) -> Candidate:
    """A root needs no guard where the filter's estimate of its argument stays above zero.

    A hidden state keeps it, since the first readings of any log can throw its estimate far off.
    """
    candidate, data = fit.candidate, fit.estimate.data
    lows = {name: float(np.quantile(course, 0.005)) for name, course in fit.courses.items() if name in data.states}
    lows |= dict(zip(data.inputs, np.nanmin(data.applied, axis=0).tolist(), strict=True))
    leaves = [leaf for leaf in candidate.system.variables() if lows.get(leaf.name, -1) > 0]
    bare = {root(leaf).args[0]: leaf for leaf in leaves}
    terms = (term._replace(body=term.body.substitute(bare)) for term in candidate.terms)
    return replace(candidate, template=candidate.template.substituted(bare), terms=tuple(terms))


def tidied(candidate: Candidate) -> System:
    """With the plainest terms first, each weight in front, and no brackets that are not needed."""
    candidate, shared, parameters = without_flows(candidate)
    template, parameters = candidate.template, [*candidate.constants, *parameters]
    origins = _plain_origins(candidate)
    parts: dict[str, list[Expr]] = {}
    carried: dict[Expr, Expr] = {}
    order = {name: place for place, name in enumerate(template.signals + template.inputs)}
    written: dict[Expr, Expr] = {}
    for name in (*candidate.parts, *candidate.slots):
        terms = sorted(_without_origins(candidate, name, origins), key=lambda term: _place_of(term, order))
        parts[name] = []
        for term in terms:
            is_carried = (
                term.body == variable(name)
                and not template.continuous
                and not term.is_fixed
                and abs(term.weight) > _SLOWEST_MERGED
            )
            is_carried &= name in template.signals and variable(name) + slot(name) in template[name].nodes()
            weight = number(term.weight) if term.is_fixed else variable(f" weight {len(parameters)}")
            parameters += [] if term.is_fixed else [Parameter(weight.name, term.weight + is_carried)]
            if is_carried:
                carried[variable(name) + slot(name)] = weight * term.body + slot(name)
            else:
                summand = _weighted(shared.get(term[:2], weight), term.body).substitute(written)
                parts[name].append(at_row(summand, template.inputs) if name in template.outputs else summand)
        if name in candidate.parts:
            written[slot(name)] = total(parts[name])

    def filled(node: Expr, args: list[Expr]) -> Expr:
        if node.op == "div" and args[1] == ONE:  # a denominator that has lost all its terms
            return args[0]
        if node.op == "add" and (name := slot_name(node.args[1])) is not None:
            return total([args[0]] * (args[0] != ZERO or len(parts[name]) < 2) + parts[name])
        return (
            total(parts[name])
            if (name := slot_name(node)) is not None
            else Expr(node.op, tuple(args))
            if args
            else node
        )

    system = template.with_sides(side.substitute(carried).fold(filled) for side in template.right_sides)
    return replace(system, parameters=tuple(parameters))


def _place_of(term: Term, order: dict[str, int]) -> tuple[bool, bool, bool, int, int]:
    """A lag's source comes first, then the plainest terms, and last the offset."""
    is_source = term.is_fixed and term.weight > 0
    return term.body == ONE, not is_source, term.body.size > 1, order.get(term.body.name, 0), -term.body.shift


def _plain_origins(candidate: Candidate) -> set[Expr]:
    """The distances from an origin that are only ever terms of their own, and so only add an offset."""
    inside = {node for term in candidate.terms for node in term.body.nodes()[:-1]}
    return {term.body for term in candidate.terms if is_bracket(term.body) and term.body.args[1].is_constant} - inside


def _without_origins(candidate: Candidate, name: str, origins: set[Expr]) -> list[Term]:
    """Their sum joins the offset. Without an offset they go only if they cancel."""
    terms = candidate.in_slot(name)
    moved = [term for term in terms if term.body in origins and not term.is_fixed]
    offset = next((term for term in terms if term.body == ONE and not term.is_fixed), None)
    parts = [term.weight * term.body.args[1].value * (1 if term.body.op == "add" else -1) for term in moved]
    total_ = sum(parts) + (offset.weight if offset else 0.0)
    cancels = abs(total_) <= 1e-7 * max(map(abs, parts), default=0.0)
    if not moved or not (offset or cancels):
        return terms
    rest = [term._replace(body=term.body.args[0]) if term in moved else term for term in terms if term is not offset]
    return rest if cancels else [*rest, Term(name, ONE, total_)]


def _weighted(weight: Expr, body: Expr) -> Expr:
    if body == ONE:
        return weight
    if body.op in ("mul", "div"):
        return Expr(body.op, (_weighted(weight, body.args[0]), body.args[1]))
    return body if weight == ONE else weight * body
