"""A log as the samples that selection chooses from: a regression for each equation that is to be learnt."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.base.errors import SymplantError, check_positive, suggest
from symplant.estimation.data import Data
from symplant.identification.candidate import ONE, Candidate, Term, slot
from symplant.identification.choosing import choice_of
from symplant.identification.cleaning.excerpts import favouring_rare
from symplant.identification.cleaning.preparation import TooFewSamples
from symplant.identification.pipeline import Pipeline
from symplant.identification.proposals import formula_terms, penalty_rows_of, smoothed_samples
from symplant.identification.settings import Settings
from symplant.identification.tidying import tidied
from symplant.priors.constrained_fit import no_model
from symplant.priors.penalty_rows import PenaltyRows
from symplant.search import Formula
from symplant.search import Problem as Regression
from symplant.selection.holdout import held_aside
from symplant.selection.loop import Samples, Schedule, Selector
from symplant.statespace.numbers import written_in
from symplant.statespace.system import System, without_limits

_MAX_BUFFER, _MAX_HELD = 50_000, 5_000
_USUAL_ITERATIONS = 30  # when many samples are wanted, each iteration takes enough to be done in this many
_QUICK_EFFORT = 0.25


class Pool:
    """A sample is the step after a row. Some are held aside, and the others form the buffer.

    `start` has what is settled before any sample is chosen, and `slots` are those of it that are left to learn.
    """

    def __init__(self, pipeline: Pipeline):
        self.settings = pipeline.brief.settings
        self.problem = replace(pipeline.validation.problem, data=pipeline.prepared.data)
        self._outline = _outline(pipeline)
        self.slots = [name for name, leaves in self._outline.offered.items() if leaves]
        self.start = _emptied(self._outline, self.slots)
        self._features = [self.problem.library.features(self.start.offered[name]) for name in self.slots]
        self.buffer_rows, self.held_rows = self._split(self.rows_of(self.problem.data))
        self.schedule, self.samples = _schedule(self.settings, len(self.buffer_rows), len(self.held_rows))
        self.thresholds = _thresholds(self.settings, self.problem.data.states, self.slots)

    @cached_property
    def history(self) -> int:
        """How many rows a sample looks back on, its own included."""
        return 1 - min([0, *(leaf.shift for leaf in (*self.start.memory, *self.start.system.variables()))])

    def rows_of(self, data: Data) -> Ints:
        return data.rows_with(self.history)

    def samples_at(self, data: Data, rows: Ints) -> list[Samples]:
        """For each slot, from the measurements. A rate is read halfway through its step, as the mean slope."""
        template, samples = self.start.template, []
        changes, read = data.measured[rows + 1] - data.measured[rows], data
        if template.continuous:
            changes /= data.steps[rows, None]
            read = data.with_measured((data.measured + np.roll(data.measured, -1, axis=0)) / 2)
        for name, features in zip(self.slots, self._features, strict=True):
            known = self.start.with_side(name, without_limits(template[name])[0]).with_terms(()).system.numeric
            place = data.states.index(name)
            target, later = (
                changes[:, place] - read.evaluate([known.change(name)], rows)[0],
                data.measured[rows + 1, place],
            )
            outputs = later % data.periods[name] if name in data.periods else later
            samples.append(Samples(read.evaluate(features, rows), target, outputs))
        return samples

    def selectors(self, selection: str, seed: int) -> list[Selector]:
        """One for each slot."""
        settings, selectors = self.settings, []
        for place, (buffer, held) in enumerate(self._samples):
            pose, own_seed = self._posing(place, seed), (seed, place)
            selectors.append(
                Selector(buffer, held, pose, selection, self.schedule, own_seed, settings.method, settings.effort)
            )
        return selectors

    def candidate(self, formulas: Sequence[Formula]) -> Candidate:
        """With a formula in each slot."""
        parts = zip(formulas, self.slots, self._features, strict=True)
        known = {term[:2] for term in self.start.terms}
        return self.start.with_new_terms(
            term for part in parts for term in formula_terms(*part) if term[:2] not in known
        )

    def equations(self, formulas: Sequence[Formula]) -> System:
        return written_in(tidied(self.candidate(formulas)))[0]

    def _split(self, rows: Ints) -> tuple[Ints, Ints]:
        """The buffer and the held-aside rows. Of a long log the buffer keeps what is rare."""
        settings, data = self.settings, self.problem.data
        is_held = held_aside(data.complete.extent(rows)[0], settings.holdout, settings.holdout_ratio, settings.seed)
        buffer, held = rows[~is_held], rows[is_held]
        if len(buffer) > (most := max(_MAX_BUFFER, settings.samples or 0)):
            signals = np.hstack([data.values[buffer, :-1], data.measured[buffer + 1] - data.measured[buffer]])
            buffer = buffer[favouring_rare(signals.T, most, np.random.default_rng(settings.seed))]
        return buffer, held[:: 1 + len(held) // _MAX_HELD]

    @cached_property
    def _samples(self) -> list[tuple[Samples, Samples]]:
        at = self._smoothed_at if self.start.template.hidden else partial(self.samples_at, self.problem.data)
        return list(zip(at(self.buffer_rows), at(self.held_rows), strict=True))

    def _smoothed_at(self, rows: Ints) -> list[Samples]:
        """Hidden states have no measurements, so the smoother's estimates under the outline take their place."""
        if (fit := self.problem.as_it_is(self._outline, self.problem.likelihood)) is None:
            raise no_model(self.problem.priors.hard_statements)
        smoothed = smoothed_samples(self.problem, fit, rows)
        targets = (np.nan_to_num(smoothed.targets.get(name, np.zeros(len(rows)))) for name in self.slots)
        return [
            Samples(smoothed.evaluate(own), target, target) for own, target in zip(self._features, targets, strict=True)
        ]

    def _posing(self, place: int, seed: int) -> Callable[[Floats, Floats], Regression]:
        """What makes the search's problem from points and targets. It has to survive being sent to another machine."""
        features = self._features[place]
        angles = tuple(index for index, feature in enumerate(features) if self.problem.library.is_angle(feature))
        plain = partial(Regression.regression, grammar=self.settings.grammar, angles=angles)
        penalties = penalty_rows_of(self.problem, self.start, self.slots[place], features)
        return partial(_penalised, plain, penalties.drawn(np.random.default_rng(seed))) if penalties else plain


def _penalised(
    pose: Callable[[Floats, Floats], Regression], penalties: PenaltyRows, points: Floats, target: Floats
) -> Regression:
    return penalties.extend(pose(points, target))


def _outline(pipeline: Pipeline) -> Candidate:
    """What samples consist of. A quick fit settles the order, dead times and hidden states, where those are open."""
    brief, validation = pipeline.brief, pipeline.validation
    first = brief.first(validation.problem, brief.allows_continuous)
    has_orders = len(brief.orders) == len(first.template.states) and not first.template.continuous
    if has_orders and brief.settings.hidden_count == 0 and not first.template.hidden:
        return first
    quick = replace(brief, settings=replace(brief.settings, effort=_QUICK_EFFORT, seconds=None))
    if (choice := choice_of(validation, pipeline.whole, quick)) is None:
        raise no_model(pipeline.priors.hard_statements)
    others = (
        step.candidate for climb in choice.climbs for step in reversed(climb.path) if not step.candidate.is_centred
    )
    return next(filter(_is_additive, [validation.problem.tracked(choice.fit).candidate, *others]), first)


def _is_additive(candidate: Candidate) -> bool:
    """Whether each slot is a part of one equation alone, as it is not in a quotient or in a mechanism."""
    gains = (candidate.column(Term(name, ONE)).gains for name in candidate.offered)
    return (
        not candidate.parts
        and set(candidate.offered) <= set(candidate.template.signals)
        and all(len(own) == 1 for own in gains)
    )


def _emptied(outline: Candidate, slots: list[str]) -> Candidate:
    """Without the learnt terms of these slots. Of the past, a slot may read what its terms did."""
    offered = dict(outline.offered)
    for name in (name for name in slots if any(not term.is_kept for term in outline.in_slot(name))):
        used, leaves = outline.sums[slot(name)].variables(), outline.offered[name]
        newest = {leaf.name: max(own.shift for own in leaves if own.name == leaf.name) for leaf in leaves}
        offered[name] = tuple(leaf for leaf in leaves if leaf in used or leaf.shift in (0, newest[leaf.name]))
    terms = tuple(term for term in outline.terms if term.is_kept or term.is_fixed or term.slot not in slots)
    return replace(outline, terms=terms, offered=offered, menus={})


def _thresholds(settings: Settings, states: tuple[str, ...], slots: list[str]) -> list[float]:
    given = settings.threshold
    by_state = given if isinstance(given, Mapping) else {} if given is None else dict.fromkeys(states, given)
    for name, limit in by_state.items():
        if name not in states:
            raise SymplantError(f"threshold: there is no state {name!r}; {suggest(name, states)}")
        check_positive("threshold", limit)
    return [float(by_state.get(state, -1.0)) for state in slots]


def _schedule(settings: Settings, buffered: int, held: int) -> tuple[Schedule, int]:
    """The schedule, and the number of samples at which it ends."""
    if not (settings.stop is None or callable(settings.stop)):
        raise SymplantError(f"stop must be a function of a model, true when it is good enough; not {settings.stop!r}")
    if held == 0 or (settings.samples or 2) > buffered:
        raise TooFewSamples(
            f"{settings.samples or 2} samples are wanted, and the log has {buffered} beside the {held} held aside"
        )
    schedule = settings.schedule
    if settings.samples is None:
        return schedule, min(buffered, schedule.n0 + schedule.ns * (schedule.ni - 1))
    first = min(schedule.n0, settings.samples)
    steps = max(1, settings.ni - 1) if settings.ni else _USUAL_ITERATIONS
    batch = settings.ns or max(1, math.ceil((settings.samples - first) / steps))
    iterations = min(1 + math.ceil((settings.samples - first) / batch), settings.ni or 10**6)
    return replace(schedule, n0=first, ns=batch, ni=iterations), min(settings.samples, first + batch * (iterations - 1))
