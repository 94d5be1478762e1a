"""From a candidate to equations as an engineer would write them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from symplant.expr import Expr, number, total, variable
from symplant.identification.candidate import ONE, ZERO, Candidate, Term, is_bracket, slot, slot_name
from symplant.identification.flows import without_flows
from symplant.identification.hidden import lags_of, merged
from symplant.identification.history import in_whole_samples
from symplant.identification.library import root
from symplant.identification.problem import Fit
from symplant.identification.stops import stops_of, without_stop
from symplant.statespace.system import Parameter, System

_SLOWEST_MERGED = 0.005  # `x - 0.2*x` reads better as `0.8*x`, but `x - 0.0002*x` would lose its digits


def simplifications(fit: Fit) -> Iterator[Candidate]:
    """Plainer forms that may fit as well: `rate(x) = v` without a weight, no offset, one lag for two, no end stop."""
    candidate = fit.candidate
    lone = (
        own[0] for name in candidate.slots if len(own := candidate.in_slot(name)) == 1 and candidate.template.continuous
    )
    is_unit = [
        term
        for term in lone
        if term.body.name in candidate.template.dynamic and not term.is_fixed and abs(term.weight - 1) < 0.1
    ]
    if is_unit:
        yield candidate.with_terms(
            term._replace(weight=1.0, is_fixed=True) if term in is_unit else term for term in candidate.terms
        )
    for offset in (term for term in candidate.free_terms if term.body == ONE and term.is_kept):
        if offset.slot in candidate.template.outputs:
            yield candidate.with_terms(term for term in candidate.terms if term is not offset)
    for name in candidate.dead_times:
        yield in_whole_samples(candidate, name, fit.estimate.data.dt)
    lags = {name: (own.op, candidate.numeric(own).variables()) for name, own in lags_of(candidate).items()}
    for first, second in combinations(lags, 2):
        if lags[first] == lags[second]:
            yield merged(candidate, second, variable(first))
    for name in candidate.template.signals:
        for stop in stops_of(candidate.template[name]):
            # A level that the readings hold exactly is a stop, whether or not the model reaches it.
            if any(leaf.name.startswith(" constant") for leaf in stop.args[1].variables()):
                yield without_stop(candidate, name, stop)


def written_out(fit: Fit) -> Candidate:
    """Its equations as they will be shown, with no slots left."""
    plain = _without_aliases(_without_guards(fit))
    return Candidate(tidied(plain), plain.noise, trail=fit.candidate.trail)


def _without_aliases(candidate: Candidate) -> Candidate:
    """Where a sensor reads just one hidden state, as in `y = mode`, the measured signal is that state."""
    for name in candidate.template.outputs:
        template, noise, leaf = candidate.template, candidate.noise, candidate.system[name]
        if not (leaf.is_variable and leaf.name in template.hidden):
            continue
        old, moved = leaf.name, {leaf: variable(name), slot(leaf.name): slot(name)}
        sides = (template[old if own == name else own].substitute(moved) for own in template.signals if own != old)
        terms = [term for term in candidate.terms if term.slot != name]
        candidate = Candidate(
            replace(
                template,
                hidden=tuple(own for own in template.hidden if own != old),
                outputs=tuple(own for own in template.outputs if own != name),
                right_sides=tuple(sides),
            ),
            noise.with_state(name, noise.process[old], noise.start[old], noise.usual[old]),
            tuple(
                term._replace(slot=name if term.slot == old else term.slot, body=term.body.substitute(moved))
                for term in terms
            ),
            dead_times=candidate.dead_times,
        )
    return candidate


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
    for name in candidate.slots:
        own = _without_origins(candidate, name, origins)
        own.sort(
            key=lambda term: (term.body == ONE, term.body.size > 1, order.get(term.body.name, 0), -term.body.shift)
        )
        parts[name] = []
        for term in own:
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
                parts[name].append(_weighted(shared.get(term[:2], weight), term.body))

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
    return replace(candidate.with_delays(system), parameters=tuple(parameters))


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
