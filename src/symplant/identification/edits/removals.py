"""Edits that take something out of a structure, or put another curve in the place of one. An estimate judges each."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from symplant.expr import Expr, call, number, variable
from symplant.expr.tree import DELAY
from symplant.identification import states
from symplant.identification.candidate import (
    ONE,
    ZERO,
    Candidate,
    Role,
    Term,
    is_bracket,
    is_constant_name,
    names_in,
    slot,
)
from symplant.identification.curves import SHAPES
from symplant.identification.edits.derived import SCREENED_CURVES, Source, curve_on
from symplant.identification.edits.selection import Significance, tidy_parts
from symplant.identification.edits.survey import Survey
from symplant.identification.penalty import Prices
from symplant.identification.problem import Fit
from symplant.identification.stops import stops_of, without_stop
from symplant.identification.subsets import RIDGE

_QUICK = 1.5  # rows, within which a state has to settle for its source to be tried in its place
_DOUBTFUL = 4.0  # times the price that it would save: a predicted loss below this is put to the test
_OTHER_SHAPES = 2
_COPIES, _COPIED = 2, 1e-3  # states that are tried as copies; of its variance, that the others may leave of one
_NEARLY_ONE = 0.1


def removals(fit: Fit, prices: Prices) -> Iterator[Candidate]:
    candidate, significance = fit.candidate, Significance(fit)
    bar = _DOUBTFUL * fit.caution * prices.constant
    if not candidate.is_centred:
        yield from _with_plain_numbers(candidate, significance, bar / _DOUBTFUL)
        yield from _with_unit_slopes(candidate)
    yield from _without_states(fit, significance, bar)
    yield from _without_copies(fit)
    for name in candidate.parts:
        node = candidate.curve_in(name)
        if node is not None and (
            len(node.args) > 4 or SHAPES[node.op].zero is None or significance.loss([node.args[3].name]) < 10 * bar
        ):
            yield _with_body(candidate, node, node.args[0])
    for node in (node for node in candidate.system.nodes(DELAY) if is_constant_name(node.args[1].name)):
        rows = round(candidate.numeric(node.args[1]).value / fit.estimate.data.dt)
        if significance.loss([node.args[1].name], rows * fit.estimate.data.dt) < bar:
            yield candidate.renamed({node: variable(node.args[0].name, -rows)})
    for name in candidate.template.signals:
        for stop in stops_of(candidate.template[name]):
            # A level that the readings hold exactly is a stop, whether or not the model reaches it.
            if any(leaf.name.startswith(" constant") for leaf in stop.args[1].variables()):
                yield without_stop(candidate, name, stop)


def _with_body(candidate: Candidate, old: Expr, new: Expr) -> Candidate:
    return tidy_parts(
        candidate.with_terms(term._replace(body=new) if term.body is old else term for term in candidate.terms)
    )


def _signals_in(candidate: Candidate, argument: Expr) -> frozenset[str]:
    return frozenset(name for name in candidate.reads(argument) if not is_constant_name(name))


def _bends_in(body: Expr) -> list[Expr]:
    return [node for node in body.nodes() if node.op in (*SHAPES, "square", "cube")]


def bent_sources(candidate: Candidate) -> list[frozenset[str]]:
    """The signals of each argument of a curve or a power. Those with the most of them come first."""
    sources = Counter(_signals_in(candidate, bend.args[0]) for term in candidate.terms for bend in _bends_in(term.body))
    return [source for source, _ in sources.most_common()]


def straightened(candidate: Candidate, source: frozenset[str] | None = None) -> Candidate:
    """With its states, links and dead times, but with nothing that bends this source, or any."""

    def is_meant(term: Term) -> bool:
        return source is None or any(_signals_in(candidate, bend.args[0]) == source for bend in _bends_in(term.body))

    curves = {
        slot(term.slot): term.body.args[0] for term in candidate.terms if term.body.op in SHAPES and is_meant(term)
    }
    terms = []
    for term in candidate.terms:
        body = term.body.args[0] if term.body.op in SHAPES else term.body
        if body in curves and not term.is_fixed and _has_source_beside(candidate, term, curves[body]):
            continue
        if not is_meant(term):
            terms.append(term)
        elif term.is_kept or term.is_fixed or not body.args or is_bracket(body) or body.op == DELAY:
            terms.append(term._replace(body=body))
    return tidy_parts(candidate.with_terms(terms).pruned())


def _has_source_beside(candidate: Candidate, term: Term, source: Expr) -> bool:
    """Whether another term of its slot is that source, or reads it with a weight that has to stay fixed."""
    names = _signals_in(candidate, source)
    others = (other for other in candidate.in_slot(term.slot) if other is not term)
    return any(
        other.body == source or (other.is_fixed and _signals_in(candidate, other.body) == names) for other in others
    )


def without_loads(candidate: Candidate, names: list[str] | None = None) -> Candidate:
    loads = candidate.loads if names is None else names
    return tidy_parts(candidate.with_terms(term for term in candidate.terms if term.body.name not in loads))


def _without_states(fit: Fit, significance: Significance, bar: float) -> Iterator[Candidate]:
    candidate, data, driven = fit.candidate, fit.estimate.data, _driven_states(fit.candidate)
    for name in candidate.template.dynamic:
        if candidate.role_of(name) is Role.LOAD or (name in candidate.roles and name not in driven):
            yield without_loads(candidate, [name])
        signal, lasting = candidate.signal(variable(name)), states.time_constant_of(candidate, name)
        readers = [term for term in candidate.in_slot(name) if name in candidate.reads(term.body)]
        if (
            [term.body for term in readers] != [signal]
            or readers[0].weight >= 0
            or not (lasting or candidate.is_bare(name))
        ):
            continue
        is_measured, is_read = (
            name in data.states,
            any(name in names_in(term.body) for term in candidate.terms if term.slot != name),
        )
        if not (name in candidate.roles or (is_measured and candidate.is_centred and not is_read)):
            continue
        seconds = (candidate.numeric(lasting).value if lasting else 1.0) / -readers[0].weight
        is_weak = lasting is not None and significance.loss([lasting.name]) < 2 * bar
        if is_weak or seconds < _QUICK * states.step_of(candidate, data):
            yield _with_source(candidate, readers[0])


def _driven_states(candidate: Candidate) -> set[str]:
    """Those that an input or a measured state reaches. The others only ring down from their start, or blow up."""
    driven = {*candidate.template.inputs, *candidate.template.states} - set(candidate.template.outputs)
    while reached := {
        name
        for name in candidate.roles.keys() - driven
        if any(candidate.reads(term.body) & driven for term in candidate.in_slot(name))
    }:
        driven |= reached
    return driven


def _with_source(candidate: Candidate, decay: Term) -> Candidate:
    """A state that is always at its rest is a function of what drives it."""
    name, others = decay.slot, [term for term in candidate.terms if term.slot != decay.slot]
    source = [
        term._replace(weight=-term.weight / decay.weight) for term in candidate.in_slot(name) if term is not decay
    ]
    if name in candidate.template.states:
        offset = Term(name, ONE, candidate.origins[name], is_fixed=True)
        return states.as_output(candidate.with_terms([*others, *source, offset]), name).pruned()
    if name in candidate.origins:
        source.append(Term(name, ONE, candidate.origins[name], is_fixed=True))
    return _replaced(candidate, name, source)


def _without_copies(fit: Fit) -> Iterator[Candidate]:
    """A hidden state that goes as a weighted sum of the others adds nothing to them."""
    candidate, names = fit.candidate, list(fit.courses)
    if len(names) < 2 or not candidate.roles:
        return
    courses = np.array(list(fit.courses.values()))[:, fit.predictions.is_scored.any(axis=1)]
    means, deviations = courses.mean(axis=1), courses.std(axis=1) + 1e-150
    standard = (courses - means[:, None]) / deviations[:, None]
    inverse = np.linalg.inv(standard @ standard.T / standard.shape[1] + RIDGE * np.eye(len(names)))
    places = [place for place, name in enumerate(names) if candidate.role_of(name) not in (None, Role.LOAD)]
    is_read = {name for term in candidate.terms for name in names_in(term.body)}
    for place in sorted(places, key=lambda place: -inverse[place, place])[:_COPIES]:
        if (name := names[place]) in is_read and 1 / inverse[place, place] < _COPIED:
            weights = -inverse[place] / inverse[place, place] * deviations[place] / deviations
            pairs = zip(names, weights.tolist(), strict=True)
            source = [Term(name, candidate.signal(variable(other)), weight) for other, weight in pairs if other != name]
            origins = [0.0 if other == name else candidate.origins.get(other, 0.0) for other in names]
            yield _replaced(candidate, name, [*source, Term(name, ONE, float(weights @ (origins - means)))])


def _replaced(candidate: Candidate, name: str, source: list[Term]) -> Candidate:
    """The readers of a hidden state read these terms instead."""
    terms = []
    for term in (term for term in candidate.terms if term.slot != name):
        if term.body == variable(name):
            for part in source:
                is_fixed = term.is_fixed and part.is_fixed
                terms.append(Term(term.slot, part.body, term.weight * part.weight, part.is_kept, is_fixed))
        else:
            terms.append(term)
    candidate, leaf = candidate.with_terms(terms).with_part(source)
    moved = (term._replace(body=term.body.substitute({variable(name): leaf})) for term in candidate.terms)
    return tidy_parts(candidate.with_terms(moved))


def other_curves(survey: Survey, prices: Prices) -> Iterator[Candidate]:
    """For each curve, the other shapes that are most like it."""
    candidate = survey.candidate
    for name in candidate.parts:
        if (node := candidate.curve_in(name)) is None:
            continue
        argument, present = survey.values([node.args[0], variable(f" sum {name}")])
        source = Source(survey, prices, argument, "")
        curves = source.curves()
        likeness = np.nan_to_num(np.abs(np.corrcoef(present[::4], curves.values[:, ::4])[0, 1:]))
        best = {
            SCREENED_CURVES[place][0]: SCREENED_CURVES[place][1]
            for place in np.argsort(likeness)
            if SCREENED_CURVES[place][0] != node.op and curves.members[place].price < np.inf
        }
        order = dict.fromkeys(SCREENED_CURVES[place][0] for place in np.argsort(-likeness))
        for shape in [shape for shape in order if shape in best][:_OTHER_SHAPES]:
            grown, body = curve_on(candidate, shape, source.scale, best[shape], node.args[0])
            yield _with_body(grown, node, body)


def _with_plain_numbers(candidate: Candidate, significance: Significance, bar: float) -> Iterator[Candidate]:
    """With the curves' zeros at those of their signals, and with symmetric limits, where the log allows."""
    nodes, changes = Expr("", tuple(term.body for term in candidate.terms)).nodes(), dict[Expr, Expr]()
    for node in (node for node in nodes if len(node.args) == 2 and is_constant_name(node.args[1].name)):
        inner, constant = node.args
        if node.op in ("add", "sub", "min", "max") and significance.loss([constant.name]) < bar:
            changes[node] = inner if node.op in ("add", "sub") else call(node.op, inner, ZERO)
        is_saturation = node.op == "min" and inner.op == "max" and is_constant_name(inner.args[1].name)
        if is_saturation and node not in changes and significance.loss([constant.name, inner.args[1].name]) < bar:
            changes[inner.args[1]] = number(-1) * constant
    if len(changes) > 1:
        yield candidate.renamed(changes).pruned()
    for old, new in changes.items():
        yield candidate.renamed({old: new}).pruned()


def with_jumps(candidate: Candidate) -> Iterator[Candidate]:
    """Each time with the sign of a state in the place of a soft limit of it."""
    for node in Expr("", tuple(term.body for term in candidate.terms)).nodes():
        if node.op == "tanh" and node.args[0].op == "mul" and is_constant_name(node.args[0].args[0].name):
            steepness, argument = node.args[0].args
            if candidate.numeric(steepness).value > 0 and argument.name in candidate.template.dynamic:
                yield candidate.renamed({node: call("sign", argument)}).pruned()


def _with_unit_slopes(candidate: Candidate) -> Iterator[Candidate]:
    """`rate(x) = v` without a weight."""
    template = candidate.template
    lone = (terms[0] for name in template.dynamic if len(terms := candidate.in_slot(name)) == 1 and template.continuous)
    slopes = [
        term
        for term in lone
        if term.body.name in template.dynamic and not term.is_fixed and abs(term.weight - 1) < _NEARLY_ONE
    ]
    if slopes:
        yield candidate.with_terms(
            term._replace(weight=1.0, is_fixed=True) if term in slopes else term for term in candidate.terms
        )
