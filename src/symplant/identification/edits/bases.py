"""An edit that changes what a hidden state stands for, and not what the equations predict."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from symplant.expr import Expr, derivative, total, variable
from symplant.expr.simplification import expand
from symplant.expr.tree import DELAY
from symplant.identification import states
from symplant.identification.candidate import Candidate, Hidden, Role, Term, slot
from symplant.identification.library import terms_of
from symplant.identification.problem import Fit

_MOST_TERMS = 24


def in_slopes(fit: Fit) -> Iterator[Candidate]:
    """Wherever a measured state's rate reads one hidden state, with that rate itself as the hidden state."""
    candidate, template = fit.candidate, fit.candidate.template
    if not template.continuous or candidate.menus or candidate.parts or any(term.is_kept for term in candidate.terms):
        return
    for name in (name for name in template.states if name in template.dynamic):
        terms = candidate.in_slot(name)
        drivers = [term for term in terms if set(candidate.roles) & candidate.reads(term.body)]
        if len(drivers) != 1 or candidate.role_of(drivers[0].body.name) in (None, Role.LOAD) or not drivers[0].weight:
            continue
        is_exact = len(terms) == 1 and name in states.sloped(candidate)
        if not is_exact and (changed := _with_slope(fit, name, drivers[0].body)) is not None:
            yield changed


def _with_slope(fit: Fit, name: str, old: Expr) -> Candidate | None:
    """With `rate(x) = w*h + g(x)`, the new state is `v = w*h + g(x)`. What the inputs add to the rate stays there."""
    candidate, system = fit.candidate, fit.candidate.system.numeric
    if not all(candidate.is_bare(each) or states.time_constant_of(candidate, each) for each in system.dynamic):
        return None
    parts = {body: weight for weight, body in _expanded(system[name])}
    driven = {body for body in parts if any(leaf.name in system.inputs for leaf in body.variables())}
    rest = total(weight * body for body, weight in parts.items() if body != old and body not in driven)
    if old not in parts or any(node.op in ("sign", "abs", "min", "max") for node in rest.nodes()):
        return None
    changes = (derivative(rest, variable(each)) * system[each] for each in system.dynamic)
    sides = {each: system[each] for each in system.signals if each != name and old in system[each].variables()}
    sides[old.name] = total([parts[old] * system[old.name], *changes])
    terms = [Term(name, body, parts[body]) for body in parts if body in driven]
    for each, side in sides.items():
        terms += [
            Term(each, body, weight) for weight, body in _expanded(side.substitute({old: (old - rest) / parts[old]}))
        ]
    if len(terms) > _MOST_TERMS or not all(abs(term.weight) < 1e100 for term in terms):
        return None
    for each in (name, *sides):
        candidate = candidate.with_side(each, slot(each))
    kept = [term for term in candidate.terms if term.slot != name and term.slot not in sides]
    candidate = candidate.with_terms([*kept, Term(name, old, 1.0, is_fixed=True)]).with_new_terms(terms)
    steps = np.diff(fit.courses[name])[fit.estimate.data.follows[1:]] / fit.estimate.data.dt
    process = parts[old] ** 2 * candidate.noise.process[old.name]
    noise = candidate.noise.with_state(old.name, process, float(np.var(steps)))
    candidate = replace(
        candidate,
        noise=noise,
        roles={**candidate.roles, old.name: Hidden(Role.SLOPE, name)},
        offered={**candidate.offered, old.name: candidate.offered[name]},
        trail=None,
    )
    taken = [each for each in (*system.signals, *system.inputs) if each != old.name]
    return states.with_names(candidate, {old.name: states.name_for(candidate.roles[old.name], taken)})


def _expanded(side: Expr) -> list[tuple[float, Expr]]:
    delays = {node: variable(f"{node} ") for node in side.nodes() if node.op == DELAY}
    restored = {leaf: node for node, leaf in delays.items()}
    return [(weight, body.substitute(restored)) for weight, body in terms_of(expand(side.substitute(delays))) if weight]
