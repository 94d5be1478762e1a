"""From the products of a fit's columns to the changes that are worth an estimate, and to the terms that can go."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Bools, Floats
from symplant.estimation.lanes.tape import gram_of
from symplant.identification.candidate import ONE, Candidate, Term, is_bracket, names_in, slot
from symplant.identification.edits.screening import Edit, free_places, sensitivities_of
from symplant.identification.penalty import Prices
from symplant.identification.problem import Fit
from symplant.identification.subsets import RIDGE, best_subsets

_NEW = 1e-7  # of a column's square: what the present constants have to leave of it
_ALIKE = 0.97  # the correlation above which a dearer edit does nothing that a better one does not
# Large effects have to be in before small ones can be judged. So beside the best edit, another has to gain this share.
_BESIDE = 0.15
_MOST_TOGETHER = 5
_SUBSETS = 2
_MOST_SWAPPED = 4  # terms; with more the hidden states take other courses, which no linearisation foresees


class Proposal(NamedTuple):
    gain: float  # of the score, as it is predicted
    key: Hashable
    make: Callable[[], Candidate]


class _Columns(NamedTuple):
    gram: Floats  # of all columns at unit length, and of the errors
    units: Floats
    left: Floats  # of the edits' columns and the errors, once the present constants have been fitted again
    bounds: Floats  # of the edits' weights
    costs: Floats


def _columns(fit: Fit, edits: Sequence[Edit], gram: Floats) -> _Columns:
    units = np.sqrt(gram.diagonal()[:-1])
    units = np.append(np.where(units > 0, units, np.inf), 1.0)
    gram, count = gram / np.outer(units, units), len(fit.estimate.system.parameters)
    free, rest = np.array(free_places(fit), np.int64), np.arange(count, len(gram))
    crossed, present = gram[np.ix_(free, rest)], gram[np.ix_(free, free)] + RIDGE * np.eye(len(free))
    left = gram[np.ix_(rest, rest)] - crossed.T @ np.linalg.solve(present, crossed) + _NEW * np.eye(len(rest))
    bounds = np.array([edit.weights for edit in edits]).reshape(-1, 2).T * np.nan_to_num(units[count:-1], posinf=1.0)
    return _Columns(gram, units, left, bounds, fit.caution * np.array([edit.price for edit in edits]))


def best_of_each_kind(
    fit: Fit, edits: Sequence[Edit], gram: Floats, plainest: Hashable, other: Hashable
) -> list[Candidate]:
    """The best first. Where a kind has an edit at the `plainest` place, that is taken. Two more are at the `other`."""
    _, units, left, bounds, costs = _columns(fit, edits, gram)
    weights, gains = _best_weights(left, bounds)
    order = np.argsort(costs - _in_logarithm(fit, gains)).tolist()
    places: dict[Hashable, int] = {}
    for place in order:
        if edits[places.setdefault(edits[place].kind, place)].place != plainest == edits[place].place:
            places[edits[place].kind] = place
    others = [place for place in order if edits[place].place == other][:2]
    weights /= units[len(fit.estimate.system.parameters) : -1]
    return [
        _applied(fit.candidate, [(edits[place], weights[place])])
        for place in dict.fromkeys([order[0], *others, *places.values()])
    ]


def proposals(fit: Fit, prices: Prices, edits: Sequence[Edit], gram: Floats, most_terms: int) -> list[Proposal]:
    """Single edits, several together, and other selections of terms. `gram` is that of `Screen.gram`."""
    (gram, units, left, bounds, costs), count = _columns(fit, edits, gram), len(fit.estimate.system.parameters)
    weights, gains = _best_weights(left, bounds)
    nets, taken, found = _in_logarithm(fit, gains) - costs, list[int](), list[Proposal]()
    for place in (place for place in np.argsort(-nets).tolist() if nets[place] > 0):
        alike = (
            other for other in taken if left[place, other] ** 2 > _ALIKE**2 * left[place, place] * left[other, other]
        )
        if not any(costs[other] <= costs[place] for other in alike):
            taken.append(place)
            make = partial(_applied, fit.candidate, [(edits[place], weights[place] / units[count + place])])
            found.append(Proposal(nets[place], edits[place].key, make))
    least = _BESIDE * gains[taken[0]] if taken else 0.0
    if len(together := list(_together(edits, left, bounds, costs, least))) > 1:
        places, _, each_gain = map(list, zip(*together, strict=True))
        gain = float(_in_logarithm(fit, np.sum(each_gain)) - costs[places].sum())
        changes = [(edits[place], weight / units[count + place]) for place, weight, _ in together]
        found.append(Proposal(gain, tuple(edit.key for edit, _ in changes), partial(_applied, fit.candidate, changes)))
    if most_terms:
        found += _Selection(fit, prices, edits, gram, units).others(least, most_terms)
    return sorted(found, key=lambda proposal: -proposal.gain)


def links_among(fit: Fit, prices: Prices, edits: Sequence[Edit], gram: Floats) -> list[Proposal]:
    """The proposals of those edits that add no state and bend nothing."""
    count, places = len(fit.estimate.system.parameters), [place for place, edit in enumerate(edits) if _is_link(edit)]
    among = [*range(count), *(count + place for place in places), len(gram) - 1]
    return proposals(fit, prices, [edits[place] for place in places], gram[np.ix_(among, among)], 0) if places else []


def _is_link(edit: Edit) -> bool:
    if edit.term is not None:
        return edit.term.body.is_variable or is_bracket(edit.term.body)
    return edit.kind in ("dead time", "fraction") and edit.stage > 0


def _best_weights(left: Floats, bounds: Floats) -> tuple[Floats, Floats]:
    """Of each column alone, with its gain."""
    pulls, lengths = left[:-1, -1], np.maximum(left.diagonal()[:-1], _NEW)
    weights = np.clip(pulls / lengths, *bounds)
    return weights, weights * (2 * pulls - weights * lengths)


def _in_logarithm(fit: Fit, gains: Floats) -> Floats:
    """The noise shrinks with the errors, so an edit that removes most of them gains more than their squares."""
    count = fit.predictions.is_scored.sum()
    return -count * np.log1p(-np.minimum(gains / count, 0.99))


def _together(
    edits: Sequence[Edit], left: Floats, bounds: Floats, costs: Floats, least: float
) -> Iterator[tuple[int, float, float]]:
    """Forward selection: the place, the weight and the gain of each edit that it takes."""
    is_open = np.ones(len(edits), bool)
    for _ in range(_MOST_TOGETHER):
        weights, gains = _best_weights(left, bounds)
        nets = np.where(is_open & (gains >= least), gains - costs, 0.0)
        if not nets.max(initial=0.0) > 0:
            return
        best = edits[place := int(np.argmax(nets))]
        yield place, weights[place], gains[place]
        left = left - np.outer(left[place], left[place]) / left[place, place]
        is_open &= [edit is not best and not _conflict(edit, best) for edit in edits]


def _conflict(first: Edit, second: Edit) -> bool:
    """Whether both would have to start from a structure that the other has not changed."""
    if first.term or second.term:
        return False
    return first.source == second.source and bool(first.stage or second.stage or first.place == second.place)


def _applied(candidate: Candidate, changes: Sequence[tuple[Edit, float]]) -> Candidate:
    for edit, weight in sorted(changes, key=lambda change: change[0].stage):
        candidate = edit.apply(candidate, float(weight))
    return candidate.pruned()


def savings_of(candidate: Candidate, prices: Prices) -> Floats:
    """What dropping each free term saves, with the states, parts and constants that it alone needs."""
    readers: dict[str, set[int]] = {}
    for place, term in enumerate(candidate.terms):
        for name in (name for name in names_in(term.body) if name != term.slot):
            readers.setdefault(name, set()).add(place)
    logged, savings, whole = {*candidate.template.states, *candidate.template.inputs}, [], prices.of(candidate)
    for place, term in ((place, term) for place, term in enumerate(candidate.terms) if not term.is_fixed):
        if term.is_kept:
            savings.append(-math.inf)
        elif any(name not in logged and readers.get(name) == {place} for name in names_in(term.body)):
            savings.append(
                whole - prices.of(candidate.with_terms(each for each in candidate.terms if each is not term).pruned())
            )
        else:
            savings.append(prices.of_term(candidate, term))
    return np.array(savings)


class _Selection:
    """The best subsets of the present terms and the library's. The constants stay free to move."""

    def __init__(self, fit: Fit, prices: Prices, edits: Sequence[Edit], gram: Floats, units: Floats):
        candidate, count = fit.candidate, len(fit.estimate.system.parameters)
        spares = {count + place: edit for place, edit in enumerate(edits) if edit.term}
        self._fit, self._terms = fit, [*candidate.free_terms, *(edit.term for edit in spares.values() if edit.term)]
        weights = len(candidate.free_terms)
        constants = [place for place in free_places(fit) if place >= weights]
        order = np.array([*range(weights), *spares, *constants], np.int64)
        self._gram, self._pulls, self._units = gram[np.ix_(order, order)], gram[order, -1], units[order]
        self._start = np.zeros(len(order))
        self._start[:weights] = np.nan_to_num(units[:weights], posinf=0.0) * candidate.system.values[:weights]
        self._is_present = order < count
        costs = [
            *savings_of(candidate, prices),
            *(edit.price for edit in spares.values()),
            *[-math.inf] * len(constants),
        ]
        self._costs = fit.caution * np.array(costs)

    def others(self, least: float, most_terms: int) -> Iterator[Proposal]:
        """A new term has to gain the least that is given."""
        if not len(self._terms):
            return
        slots = list(dict.fromkeys(term.slot for term in self._terms))
        owners = [-1 if term.body == ONE or term.is_kept else slots.index(term.slot) for term in self._terms]
        groups = np.array(owners + [-1] * (len(self._costs) - len(owners)), np.int64)
        room = np.array([most_terms] * len(slots) + [len(groups)])
        target = self._pulls + self._gram @ self._start + RIDGE * self._start
        costs = np.where(self._is_present, self._costs, np.maximum(self._costs, least))
        chosen, weights = best_subsets(self._gram, target, costs, groups, room, self._is_present)
        steps, paid = weights - self._start, np.where(self._costs > -np.inf, self._costs, 0.0)
        gains = 2 * steps @ self._pulls - np.sum(steps @ self._gram * steps, axis=1)
        gains = _in_logarithm(self._fit, gains) - (1.0 * chosen - self._is_present) @ paid
        places = {chosen[place].tobytes(): place for place in np.argsort(-gains).tolist() if gains[place] > 0}
        for place in list(places.values())[:_SUBSETS]:
            changed = np.flatnonzero((chosen[place] != self._is_present)[: len(self._terms)])
            if len(changed) > 1 or self._is_present[changed].any():
                key = frozenset(self._terms[each][:2] for each in changed)
                if self._fit.candidate.roles and self._fit.candidate.is_centred and len(changed) > _MOST_SWAPPED:
                    continue
                yield Proposal(gains[place], key, partial(self._with, chosen[place], weights[place]))

    def _with(self, chosen: Bools, scaled: Floats) -> Candidate:
        old, weights = self._fit.candidate, (scaled / self._units).tolist()
        taken = {
            place: term._replace(weight=weights[place])
            for place, term in enumerate(self._terms)
            if chosen[place] or term.is_kept
        }
        count = len(old.free_terms)
        kept = [
            *(term for term in old.terms if term.is_fixed),
            *(term for place, term in taken.items() if place < count),
        ]
        return tidy_parts(old.with_terms(kept).with_new_terms(term for place, term in taken.items() if place >= count))


class Significance:
    """What a fit would lose if some of its parameters were held to other values (Wald's test)."""

    def __init__(self, fit: Fit):
        gram, self._fit = gram_of(sensitivities_of(fit))[:-1, :-1], fit
        self._units = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1e-200))
        self._free, self._covariance = free_places(fit), np.zeros(gram.shape)
        among = np.ix_(self._free, self._free)
        scaled = gram[among] / np.outer(self._units, self._units)[among]
        self._covariance[among] = np.linalg.inv(scaled + RIDGE * np.eye(len(scaled)))
        self._places = {parameter.name: place for place, parameter in enumerate(fit.estimate.system.parameters)}

    def loss(self, names: Sequence[str], value: float = 0.0) -> float:
        """If the sum of these constants had this value."""
        places = [self._places[name] for name in names]
        factors = 1 / self._units[places]
        miss = sum(self._fit.estimate.system.values[place] for place in places) - value
        return float(miss**2 / (factors @ self._covariance[np.ix_(places, places)] @ factors + 1e-300))

    def eliminations(self, prices: Prices) -> Iterator[tuple[float, Callable[[], Candidate]]]:
        """Ever fewer terms, each time without the one that pays least, with the gain of the score by that step."""
        fit, covariance = self._fit, self._covariance
        values, savings = self._units * fit.estimate.system.values, fit.caution * savings_of(fit.candidate, prices)
        count, dropped = len(savings), list[int]()
        while len(places := np.flatnonzero(savings > -np.inf)):
            gains = savings - values[:count] ** 2 / np.maximum(covariance.diagonal()[:count], 1e-300)
            dropped.append(place := int(places[np.argmax(gains[places])]))
            shares = covariance[place] / max(covariance[place, place], 1e-300)
            values, covariance = values - shares * values[place], covariance - np.outer(shares, covariance[place])
            savings[place] = -np.inf
            yield gains[place], partial(self._without, tuple(dropped), values / self._units)

    def _without(self, places: Sequence[int], values: Floats) -> Candidate:
        lows, highs = np.array([(each.low, each.high) for each in self._fit.estimate.system.parameters]).T
        candidate = self._fit.candidate.with_values(values.clip(lows, highs).tolist())
        gone = [candidate.free_terms[place] for place in places]
        return tidy_parts(candidate.with_terms(term for term in candidate.terms if term not in gone))


def tidy_parts(candidate: Candidate) -> Candidate:
    """Pruned, and without the parts that are empty or no more than one signal."""
    for name in candidate.parts:
        terms = candidate.in_slot(name)
        if not terms:
            candidate = candidate.with_terms(term for term in candidate.terms if name not in names_in(term.body))
        elif len(terms) == 1 and not candidate.curve_in(name):
            candidate = _written_in(candidate, terms[0]).pruned()
    return candidate.pruned()


def _written_in(candidate: Candidate, only: Term) -> Candidate:
    """The one term of a part takes its place, unless that would move its weight out of a function."""
    part, terms = slot(only.slot), []
    for term in candidate.terms:
        if only.is_fixed and only.weight == 1:
            term = term._replace(body=term.body.substitute({part: only.body}))
        elif term.body == part:
            term = Term(term.slot, only.body, term.weight * only.weight, term.is_kept, term.is_fixed and only.is_fixed)
        terms.append(term)
    return candidate.with_terms(terms)
