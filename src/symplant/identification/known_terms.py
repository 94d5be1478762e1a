"""What is known of the equations before any search: from a starting model, and from priors that state it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from symplant.base.arrays import Bools
from symplant.base.errors import SymplantError, suggest
from symplant.estimation.data import Data
from symplant.expr import Expr, call, number, simplify, variable
from symplant.expr.program import Program
from symplant.identification.candidate import Candidate, Term, is_bracket, slot
from symplant.identification.constraints import Priors
from symplant.identification.curves import from_origin
from symplant.identification.library import terms_of
from symplant.priors.algebra import has_term
from symplant.priors.conditions import solved
from symplant.priors.constrained_fit import mirror_images
from symplant.priors.constraint_set import ConstraintSet
from symplant.priors.statements import OUTPUT, Prior
from symplant.priors.subjects import Subject
from symplant.statespace.system import System, without_limits

_ROUNDING = 1e-12
_TRACE = 1e-9  # the first weight of a known term, since a weight of zero would take it out of the equation
_BEYOND = 0.02  # of the rows: a bound that more of them pass by more than noise does is no end stop of this machine


def needs_difference_equations(priors: Priors) -> bool:
    """Whether a statement about one step spells out something that no differential equation has."""
    return any(prior.subject.form == "next" and _spells_out_a_step(prior, priors) for prior in priors.statements)


def _spells_out_a_step(prior: Prior, priors: Priors) -> bool:
    if prior in priors.laws:
        return not priors.laws[prior].is_closed
    has_index = any(leaf.shift for leaf in prior.variables())
    return prior.is_bound or prior.kind == "contains" or _stated(prior) is not None or has_index


def with_priors(candidate: Candidate, priors: Priors, data: Data) -> Candidate:
    """With the equations and the terms that statements give outright, and with bounds as end stops."""
    form = "rate" if candidate.template.continuous else "next"
    for prior in priors.statements:
        name = prior.subject.state
        if prior.is_soft or prior.subject.form != form or name is None or name not in candidate.offered:
            continue
        if (side := _stated(prior)) is not None:
            offered = {own: leaves for own, leaves in candidate.offered.items() if own != name}
            terms = tuple(term for term in candidate.terms if term.slot != name)
            candidate = replace(candidate.with_side(name, side), terms=terms, offered=offered)
        for body in prior.arguments if prior.kind == "contains" else ():
            if not has_term(candidate.system.numeric.change(name), body):
                known = Term(name, terms_of(body)[0][1], _TRACE, is_kept=True)
                candidate = candidate.with_terms([*candidate.terms, known])
        for claim, _ in prior.claims if prior.is_bound else ():
            level, op = simplify(solved(claim) or OUTPUT), "max" if _rises(claim) else "min"
            if level.is_constant and _keeps_within(data, name, form, op, level.value):
                candidate = candidate.with_side(name, call(op, candidate.template[name], level))
    return candidate


def _stated(prior: Prior) -> Expr | None:
    """The right side, if a statement such as `rate(x) == v` gives it outright."""
    claims = [claim for claim, is_equality in prior.claims if is_equality and not prior.region.expressions()]
    return None if prior.is_soft or not (claims and prior.subject.state) else solved(claims[0])


def _rises(claim: Expr) -> bool:
    return simplify(claim.substitute({OUTPUT: number(1)}) - claim.substitute({OUTPUT: number(0)})).value > 0


def _keeps_within(data: Data, name: str, form: str, op: str, level: float) -> bool:
    if name not in data.states:
        return True
    column = data.measured[:, data.states.index(name)]
    values = column if form == "next" else (np.diff(column) / data.steps[:-1])[data.follows[1:]]
    margin = _BEYOND * (np.nanmax(values) - np.nanmin(values))
    return bool(np.mean(values > level + margin if op == "min" else values < level - margin) < _BEYOND)


def with_start(candidate: Candidate, start: System) -> Candidate:
    """Its equations stay as they are written, with their named constants tuned, and learnt terms are added to them."""
    template = candidate.template
    constants = {variable(own.name): variable(f" start {own.name}") for own in start.parameters}
    start = replace(
        start.substituted(constants),
        parameters=tuple(own._replace(name=f" start {own.name}") for own in start.parameters),
    )
    sides = []
    for name in template.states + start.hidden:
        free, limits = without_limits(start[name]) if name in start.signals else (None, ())
        side = template[name] if free is None else free + slot(name)
        for op, level in limits:
            side = call(op, side, level)
        sides.append(side)
    leaves = [
        *(variable(name) for name in template.states + start.hidden if name not in start.outputs),
        *map(variable, template.inputs),
    ]
    leaves += [leaf for leaf in start.variables() if leaf.shift]
    grown = candidate.with_template(
        right_sides=tuple(sides),
        hidden=start.hidden,
        outputs=start.outputs,
        parameters=start.parameters,
    )
    offered = {
        name: tuple(leaf for leaf in leaves if leaf.shift <= 0 or name not in start.outputs)
        for name in grown.template.signals
    }
    return replace(grown, offered=offered)


def check_start(start: System, start_dt: float | None, frame: System, dt: float | None) -> None:
    known = frame.states + frame.inputs
    for names, own, role in ((start.states, frame.states, "state"), (start.inputs, known, "signal")):
        for name in names:
            if name not in own:
                raise SymplantError(f"start: the log has no {role} {name!r}; {suggest(name, own)}")
    if taken := set(start.hidden) & set(known):
        raise SymplantError(f"start: {taken.pop()!r} is hidden in the starting model, and measured in the log")
    if start.continuous != frame.continuous:
        form, options = ("continuous", "order and discrete") if start.continuous else ("discrete", "continuous")
        raise SymplantError(f"start: the starting model is {form}, so leave out {options}")
    if not frame.continuous and start_dt and dt and not np.isclose(start_dt, dt, rtol=1e-3, atol=0):
        raise SymplantError(f"start: the model steps by {start_dt:g} s and the log by {dt:g} s")


def with_mirror_images(candidate: Candidate, priors: Priors) -> Candidate:
    """With the terms that a symmetry asks for beside the present ones."""
    added = []
    for name, subject in _single_equations(priors):
        bodies = [candidate.numeric(term.body) for term in candidate.in_slot(name)]
        constraints = priors.constraint_set(subject, Expr("", tuple(bodies)).variables())
        added += [Term(name, body) for image in mirror_images(constraints, bodies) for _, body in terms_of(image)]
    return candidate.with_new_terms(added) if added else candidate


def with_plain_terms(candidate: Candidate, priors: Priors) -> Candidate:
    """With what may let equations meet priors that their own terms cannot.

    For a function of several states that includes its gradient, along which an energy flows from one to another.
    """
    present, plain = {term[:2] for term in candidate.terms}, []
    for subject in priors.subjects:
        sums = [*priors.constraint_set(subject, ()).plain_terms, *subject.gradient.values()]
        bodies = [body for own in sums for _, body in terms_of(own)]
        for name in subject.states:
            readable = set(candidate.offered.get(name, ()))
            plain += [Term(name, body) for body in bodies if readable and readable >= set(body.variables())]
    return candidate.with_terms([*candidate.terms, *(term for term in dict.fromkeys(plain) if term[:2] not in present)])


def admissible(candidate: Candidate, priors: Priors, terms: Sequence[Term]) -> list[Term]:
    """The spare terms that break no equality on their own, and so can join an equation as they are.

    A signal that a statement pins to a value is measured from that value, so that terms can vanish there.
    """
    if not priors.statements:
        return list(terms)
    present = {(term.slot, candidate.numeric(term.body)) for term in candidate.terms}
    terms = [term for term in dict.fromkeys(_from_pins(terms, priors)) if term[:2] not in present]
    broken = set[Term]()
    for name, subject in _single_equations(priors):
        # The terms of a state's hidden speed act on that state.
        acting = {name, without_limits(candidate.template.change(name))[0].name}
        if own := [term for term in terms if term.slot in acting]:
            resting = priors.at_rest(subject, candidate.system, candidate.noise.usual)
            bodies = Expr("", tuple(term.body for term in own)).substitute(resting)
            is_fit = _meet_equalities(bodies.args, priors.constraint_set(subject, bodies.variables()))
            broken |= {term for term, fits in zip(own, is_fit, strict=True) if not fits}
    return [term for term in terms if term not in broken]


def _from_pins(terms: Sequence[Term], priors: Priors) -> Iterator[Term]:
    pins = {
        leaf.name: value.value
        for prior in reversed(priors.statements)
        for leaf, value in prior.region.pins.items()
        if value.is_constant and any(is_equality for _, is_equality in prior.claims)
    }
    for term in terms:
        moved = {
            node: from_origin(node.args[0], pin) if pin else node.args[0]
            for node in (term.body.nodes() if pins else ())
            if is_bracket(node) and node.args[1].is_constant and (pin := pins.get(node.args[0].name)) is not None
        }
        parts = terms_of(term.body.substitute(moved)) if moved else [(1.0, term.body)]
        yield from (term._replace(body=body) for _, body in parts)


def _meet_equalities(bodies: Sequence[Expr], constraints: ConstraintSet) -> Bools:
    """Only those count that any multiple of a term meets if the term does. A symmetry is met by pairs of terms."""
    program, is_fit = Program.compile(bodies, constraints.leaves), np.ones(len(bodies), bool)
    for condition in constraints.hard:
        if condition.is_equality and condition.is_homogeneous and condition.prior.kind != "symmetric":
            samples = constraints.samples[condition]
            with np.errstate(all="ignore"):
                values = program(samples.flat_points).reshape(len(bodies), *samples.factors.shape)
                sums = np.abs(np.sum(values * samples.factors, axis=2)) / np.maximum(samples.leverage, 1e-300)
                is_fit &= sums.max(axis=1) <= _ROUNDING * np.abs(program(constraints.typical_points)).max(axis=1)
    return is_fit


def _single_equations(priors: Priors) -> list[tuple[str, Subject]]:
    return [(subject.state, subject) for subject in priors.subjects if subject.state]
