"""Edits that make a new signal of a source, and add it as a term, beside that source, or in its place."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.lanes import WIDTH
from symplant.expr import Expr, variable
from symplant.expr.tree import DELAY
from symplant.identification import states
from symplant.identification.candidate import ONE, Candidate, Role, Term, slot, slot_name
from symplant.identification.curves import SHAPES
from symplant.identification.edits.derived import Derived, Group, Source, Use
from symplant.identification.edits.screening import Edit, Screen, gains_of
from symplant.identification.edits.survey import Gains, Survey, added, is_rigid, name_of, stem_of
from symplant.identification.edits.terms import every_leaf
from symplant.identification.penalty import Prices

_EDITS, _OF_A_KIND = 32, 6  # that get an exact gain
_MOST_PAIRS = 6  # of terms, whose sums are sources
_LOAD_SHARES, _LOAD_HOPE = (1 / 12, 1 / 50), 3.0  # of the log: the time constants of loads; times their screened gain
EVERYWHERE, SENSOR = " all readers", " sensor"
_LAST = 3  # the stage of edits that rename a measured state

Applier = Callable[[Derived, Use, Candidate, float], Candidate]


class Place(NamedTuple):
    name: Hashable
    gains: Gains
    uses: Use
    apply: Applier
    states: int = 0  # that it takes
    stage: int = 0
    saving: float = 0.0  # of the price, by what an edit there takes out


class _Offer(NamedTuple):
    key: Hashable
    source: Source
    groups: list[Group]
    places: list[Place]  # those of its readers
    made: Callable[[Candidate], tuple[Candidate, Expr]] | None  # the source itself, if it can be a term's
    price: float = 0.0


@dataclass(frozen=True, eq=False)
class Insertions:
    survey: Survey
    screen: Screen
    prices: Prices
    delays: Mapping[str, range]  # for each input whose dead time is open, the rows by which it may be late
    room: int  # for further states

    def edits(self) -> list[Edit]:
        """Those that screen best, with few of any one kind."""
        found = sorted((each for offer in self._offers() for each in self._screened(offer)), key=lambda each: -each[0])
        kinds, edits = Counter[str](), list[Edit]()
        for _, kind, make in found:
            kinds[kind] += 1
            if kinds[kind] <= _OF_A_KIND and len(edits) < _EDITS:
                edits.append(make())
        return edits

    def curves_of(self, names: frozenset[str]) -> list[Edit]:
        """All those that pay, of sources that read these signals."""
        offers = (offer for offer in self._offers() if names <= self._reads(offer))
        return [make() for offer in offers for _, kind, make in self._screened(offer) if kind in SHAPES]

    def _reads(self, offer: _Offer) -> set[str]:
        candidate, bodies = self.survey.candidate, offer.key if isinstance(offer.key, tuple) else (offer.key,)
        sums = (term.body for name in candidate.slots if slot(name) in bodies for term in candidate.in_slot(name))
        return set().union(*(candidate.reads(body) for body in (*bodies, *sums) if isinstance(body, Expr)))

    @cached_property
    def _slots(self) -> list[str]:
        """Those that take terms."""
        candidate, most = self.survey.candidate, self.survey.library.grammar.terms
        names = (name for name, leaves in self.survey.offered.items() if leaves and name not in candidate.menus)
        return [name for name in names if self.survey.gains.get(name) and len(candidate.in_slot(name)) <= most]

    @cached_property
    def _slot_adjoints(self) -> tuple[np.ndarray, Floats]:
        return self.screen.adjoints([self.survey.gains[name] for name in self._slots])

    def _screened(self, offer: _Offer) -> Iterator[tuple[float, str, Callable[[], Edit]]]:
        """For each kind and each place, the best gain less the price, if that pays."""
        members = [member for group in offer.groups for member in group.members]
        if not members or not (offer.places or (offer.made and self._slots)):
            return
        values = np.vstack(
            [*(group.values for group in offer.groups), offer.source.in_spreads.astype(np.float32)[None]]
        )
        places, tables = list(offer.places), [self.screen.adjoints([place.gains for place in offer.places])]
        if offer.made is not None:
            places += [
                Place(name, self.survey.gains[name], Use.TERM, partial(_as_term, offer.made, name))
                for name in self._slots
            ]
            tables.append(self._slot_adjoints)
        products = np.hstack([values @ table for table, _ in tables]).reshape(len(values), len(places), WIDTH)
        products = products * (offer.source.scale.spread * np.concatenate([units for _, units in tables]))[:, None]
        lowest, highest = np.array([member.weights for member in members]).T[:, :, None]
        free, tied = gains_of(products[:-1]), gains_of(products[:-1] - products[-1], lowest, highest)
        needed = np.array([member.states for member in members])[:, None] + [place.states for place in places]
        prices = np.array([member.price for member in members])[:, None] + self._state_prices[needed] + offer.price
        prices -= [place.saving for place in places]
        firsts = np.flatnonzero([True, *(member.kind != before.kind for before, member in pairwise(members))])
        shared = np.array([member.uses for member in members])[:, None] & [place.uses for place in places]
        for use in Use:
            costs = prices + (0.0 if use is Use.INSTEAD else self.prices.number + self.prices.signal)
            nets = (tied if use is Use.INSTEAD else free) - self.survey.fit.caution * costs
            nets = np.where(shared & use.value, nets, -np.inf)
            bests, edges = np.maximum.reduceat(nets, firsts), np.append(firsts, len(nets))
            for kind in np.flatnonzero(bests.max(axis=1) > 0).tolist():
                for column in np.argsort(-bests[kind])[:2].tolist():
                    row = edges[kind] + int(np.argmax(nets[edges[kind] : edges[kind + 1], column]))
                    make = partial(
                        self._edit, offer, members[row], use, places[column], values[row], costs[row, column]
                    )
                    yield nets[row, column], members[row].kind, make

    @cached_property
    def _state_prices(self) -> Floats:
        """By how many states an edit adds."""
        count, prices = len(self.survey.candidate.roles), self.prices
        extra = [prices.of_states(count + more) - prices.of_states(count) for more in range(4)]
        return np.where(np.arange(4) <= max(self.room, 0), extra, np.inf)

    def _edit(self, offer: _Offer, member: Derived, use: Use, place: Place, values: np.ndarray, price: float) -> Edit:
        source, is_tied = offer.source, use is Use.INSTEAD
        course = source.scale.spread * (values - source.in_spreads if is_tied else values.astype(float))
        stage = place.stage or (2 if member.kind in ("dead time", "fraction") else 1) * (use is not Use.TERM)
        weights = member.weights if is_tied else (-np.inf, np.inf)
        apply = partial(place.apply, member, use)
        return Edit(member.kind, offer.key, (place.name, use), price, place.gains, course, apply, weights, None, stage)

    def _source(self, course: Floats, stem: str) -> Source | None:
        source = Source(self.survey, self.prices, course, stem)
        return source if source.scale.spread > 1e-9 * abs(source.scale.centre) + 1e-150 else None

    @cached_property
    def _signals(self) -> dict[Expr, Expr]:
        """The states, inputs and parts, each as the terms read it."""
        survey, candidate = self.survey, self.survey.candidate
        leaves = [*survey.readable(every_leaf(candidate)), *survey.taps]
        leaves = [leaf for leaf in leaves if name_of(leaf) not in survey.library.periods]
        present = (leaf for leaf in leaves if not leaf.shift or leaf.name in survey.data.inputs)
        return {leaf: survey.signal(leaf) for leaf in present} | {slot(name): slot(name) for name in candidate.parts}

    @cached_property
    def _courses(self) -> dict[Expr, Floats]:
        return dict(zip(self._signals, self.survey.values(list(self._signals.values())), strict=True))

    def _offers(self) -> Iterator[_Offer]:
        candidate = self.survey.candidate
        for leaf, signal in self._signals.items():
            if (source := self._source(self._courses[leaf], stem_of(candidate, leaf))) is not None:
                if name_of(leaf) in self.delays:
                    yield self._dead_times(leaf, signal, source)
                if candidate.is_centred:
                    yield self._of_signal(leaf, signal, source)
        if candidate.is_centred:
            yield from self._of_pairs()
            yield from self._of_sums()

    def _readers(self, signal: Expr, apply: Callable[..., Candidate], uses: Use) -> list[Place]:
        """All of them together, and each equation alone."""
        users = self.survey.users(signal)
        alone = [name for name in users if len(users) > 1 and name not in self.survey.candidate.parts]
        places = [Place(EVERYWHERE, added(users.values()), uses, partial(apply, tuple(users)))] if users else []
        return places + [Place(name, users[name], uses, partial(apply, (name,))) for name in alone]

    def _dead_times(self, tap: Expr, signal: Expr, source: Source) -> _Offer:
        candidate = self.survey.candidate
        is_read = any(
            line >= len(self.survey.filter.scales) for gains in self.survey.users(signal).values() for line in gains
        )
        group = source.dead_times(tap, self.delays[name_of(tap)], candidate.template.continuous and not is_read)
        # Past samples that are all on offer as terms have no one dead time to be moved.
        is_single = sum(leaf.name == tap.name for leaf in every_leaf(candidate)) <= 1
        places = self._readers(signal, partial(_retimed, tap), Use.INSTEAD) if is_single else []
        if places and tap.shift:
            places[0] = places[0]._replace(saving=self.prices.constant - 1)
        is_first = tap == next(leaf for leaf in self._signals if name_of(leaf) == name_of(tap))
        is_term = is_first and (candidate.is_centred or not candidate.template.continuous)
        return _Offer((tap, "time"), source, [group], places, partial(_given, signal) if is_term else None)

    def _of_signal(self, leaf: Expr, signal: Expr, source: Source) -> _Offer:
        candidate, name = self.survey.candidate, name_of(leaf)
        # Curves of curves can imitate anything, and nobody can read them.
        groups = [] if slot_name(leaf) and candidate.is_bent(name) else [source.curves()]
        if groups and self.survey.library.has("mul"):
            groups.append(source.powers())
        if self.room > 0:
            groups.append(source.filters())
            if slot_name(leaf) is None and candidate.role_of(name) in (None, Role.SLOPE):
                groups += source.memories(-candidate.origins.get(name, 0.0))
        if self.room > 0 and name in self.delays:
            groups.append(source.lags_for_dead_time(leaf))
        places = self._readers(signal, partial(_inserted, signal), Use.BESIDE | Use.INSTEAD)
        template = candidate.template
        is_sensed = (
            name in template.states
            and (candidate.is_bare(name) or states.time_constant_of(candidate, name) is not None)
            and not any(each.shift for each in candidate.memory if each.name == name)
        )
        if is_sensed and name not in template.quaternion:
            gains = {self.survey.line_of(name, is_reading=True): np.ones(len(source.course))}
            places.append(Place(SENSOR, gains, Use.INSTEAD, partial(_sensed, self.survey, name, source), 1, _LAST))
        return _Offer(leaf, source, groups, places, partial(_given, signal))

    def _of_pairs(self) -> Iterator[_Offer]:
        """A spring or a conductance reads the sum of two states that stand side by side in an equation."""
        candidate, pairs = self.survey.candidate, []
        courses = {
            self._signals[leaf]: course
            for leaf, course in self._courses.items()
            if leaf.name in candidate.template.dynamic
        }
        for name in self._slots:
            terms = [term for term in candidate.in_slot(name) if term.body in courses and term.weight]
            for first, second in combinations(terms, 2):
                parts = [term.weight * courses[term.body] for term in (first, second)]
                pairs.append((float(np.var(sum(parts)) / (sum(map(np.var, parts)) + 1e-300)), first, second))
        for _, first, second in sorted(pairs, key=lambda pair: pair[0])[:_MOST_PAIRS]:
            ratio = second.weight / first.weight
            if source := self._source(courses[first.body] + ratio * courses[second.body], ""):
                terms = [Term("", first.body, 1.0, is_fixed=True), Term("", second.body, ratio)]
                price = self.prices.number + self.prices.signal
                yield _Offer(
                    (first.body, second.body),
                    source,
                    [source.curves()],
                    [],
                    partial(Candidate.with_part, terms=terms),
                    price,
                )

    def _of_sums(self) -> Iterator[_Offer]:
        """A whole right side goes through a curve or a lag."""
        survey, candidate = self.survey, self.survey.candidate
        for name in self._slots:
            terms = [term for term in candidate.in_slot(name) if term.body != ONE]
            if not candidate.is_bare(name) or any(term.is_fixed for term in terms) or not terms:
                continue
            is_output, course = name in candidate.template.outputs, survey.values([slot(name)])[0]
            offset = sum(term.weight for term in candidate.in_slot(name) if term.body == ONE)
            if source := self._source(course - offset, name):
                groups = [source.curves()] if len(terms) > 1 and (is_output or not candidate.is_bent(name)) else []
                if self.room > 0 and (is_output or candidate.template.continuous):
                    filters = source.filters()
                    count = (
                        len(filters.members) if is_output else sum(member.kind == "lag" for member in filters.members)
                    )
                    groups.append(Group(filters.members[:count], filters.values[:count]))
                place = Place(name, survey.gains[name], Use.INSTEAD, partial(_wrapped, survey, name, source), 0, 2)
                yield _Offer(slot(name), source, groups, [place], None)

    def loads(self) -> Iterator[tuple[float, Hashable, Callable[[Candidate], Candidate]]]:
        """At each input and in each equation, with its gain less its price. The errors show a load by adjoints that
        keep their sign for longer than chance has it."""
        survey, candidate, rows = self.survey, self.survey.candidate, len(self.survey.data)
        places = [
            (leaf, added(survey.users(signal).values()))
            for leaf, signal in self._signals.items()
            if name_of(leaf) in survey.data.inputs
        ]
        places += [(slot(name), survey.gains[name]) for name in self._slots]
        table, units = self.screen.adjoints([gains for _, gains in places])
        price = survey.fit.caution * (self._state_prices[1] + self.prices.constant)
        for share in _LOAD_SHARES if candidate.is_centred and places else ():
            length = max(int(share * rows), 2)
            sums = table[: rows // length * length].reshape(rows // length, length, len(places), WIDTH).sum(axis=1)
            squares = np.sum(sums.astype(float) ** 2, axis=0) + 1e-60
            for (leaf, gains), found, expected, unit in zip(
                places, squares[:, 0], squares[:, 1:].mean(axis=1), units, strict=True
            ):
                if gains and (ratio := found / expected) > 1:
                    variance = len(sums) * ratio / (expected * unit**2)
                    gain = _LOAD_HOPE * len(sums) * (ratio - 1 - math.log(ratio))
                    yield gain - price, ("load", leaf), partial(self._with_load, leaf, length, variance)

    def _with_load(self, leaf: Expr, rows: int, variance: float, candidate: Candidate) -> Candidate:
        stem = slot_name(leaf) or name_of(leaf)
        candidate, load = states.with_load(
            candidate, stem_of(candidate, variable(stem)), rows, variance, self.survey.data
        )
        term = Term(stem, load, 1.0, is_fixed=True)
        if slot_name(leaf) is not None:
            return candidate.with_terms([*candidate.terms, term])
        signal = self._signals[leaf]
        candidate, part = candidate.with_part([Term("", signal, 1.0, is_fixed=True), term])
        return read_instead(candidate, list(self.survey.users(signal)), {signal: part})


def read_instead(candidate: Candidate, slots: Sequence[str], replacements: Mapping[Expr, Expr]) -> Candidate:
    return candidate.with_terms(
        term._replace(body=term.body.substitute(replacements))
        if term.slot in slots and not is_rigid(candidate, term)
        else term
        for term in candidate.terms
    )


def _given(signal: Expr, candidate: Candidate) -> tuple[Candidate, Expr]:
    return candidate, signal


def _as_term(
    made: Callable[[Candidate], tuple[Candidate, Expr]],
    name: str,
    member: Derived,
    _: Use,
    candidate: Candidate,
    weight: float,
) -> Candidate:
    candidate, body = member.make(*made(candidate), weight)
    return candidate.with_terms([*candidate.terms, Term(name, candidate.signal(body) if body.is_variable else body)])


def _inserted(
    signal: Expr, readers: Sequence[str], member: Derived, use: Use, candidate: Candidate, weight: float
) -> Candidate:
    candidate, new = member.make(candidate, signal, weight)
    if use is Use.BESIDE:
        candidate, new = candidate.with_part([Term("", signal, 1.0, is_fixed=True), Term("", new)])
    return read_instead(candidate, readers, {signal: new})


def _retimed(
    tap: Expr, readers: Sequence[str], member: Derived, _: Use, candidate: Candidate, weight: float
) -> Candidate:
    candidate, new = member.make(candidate, tap, weight)
    delays = {node: node for term in candidate.terms for node in term.body.nodes() if node.op == DELAY}
    return read_instead(candidate, readers, delays | {tap: new})


def _sensed(
    survey: Survey, name: str, source: Source, member: Derived, _: Use, candidate: Candidate, weight: float
) -> Candidate:
    """The sensor reads its state through a curve or a filter."""
    candidate, signal = states.behind_sensor(candidate, name, survey.data)
    if member.kind == "lag":
        candidate, time_constant = states.with_time_constant(candidate, member.pace, survey.data)
        return states.following(candidate, name, signal, time_constant)
    candidate, body = member.make(states.as_output(candidate, name), signal, weight)
    # The state's scale is free, so the steepness of such a curve cannot set its height as well.
    has_height = member.kind in SHAPES and SHAPES[member.kind].is_scaled and SHAPES[member.kind].zero is not None
    reading = Term(name, body, 1.0, is_kept=has_height, is_fixed=not has_height)
    terms = reading, Term(name, ONE, candidate.origins[name], is_fixed=True)
    return candidate.with_terms([*candidate.terms, *terms])


def _wrapped(
    survey: Survey, name: str, source: Source, member: Derived, _: Use, candidate: Candidate, weight: float
) -> Candidate:
    if member.kind == "lag" and name not in candidate.template.outputs:
        return states.with_slope(candidate, name, member.pace, float(np.var(source.course)), survey.data)
    inner = [term for term in candidate.in_slot(name) if term.body != ONE]
    candidate, part = candidate.with_terms(term for term in candidate.terms if term not in inner).with_part(inner)
    candidate, body = member.make(candidate, part, weight)
    return candidate.with_terms([*candidate.terms, Term(name, body, 1.0, is_fixed=True)])
