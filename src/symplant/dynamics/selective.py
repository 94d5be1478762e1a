"""Learning each equation from a few selected samples."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from symplant.base import progress
from symplant.base.arrays import Ints
from symplant.base.errors import SymplantError, check_positive, suggest
from symplant.base.workers import Deadline, distribute, interrupted
from symplant.dynamics.data.preparation import TooFewSamples
from symplant.dynamics.data.rarity import favouring_rare, rarities
from symplant.dynamics.data.recording import order_of
from symplant.dynamics.data.regressors import Regressors
from symplant.dynamics.data.structure import Plan
from symplant.dynamics.equations import Equations
from symplant.dynamics.multistep.sketch import Sketch, terms_of
from symplant.dynamics.settings import Settings
from symplant.search import Formula, Problem
from symplant.selection.holdout import held_aside
from symplant.selection.loop import Round, Schedule, Selector, Trial
from symplant.selection.methods import SELECTIONS

if TYPE_CHECKING:
    from symplant.dynamics.model import Model

AUTOMATIC_SELECTION = "gain"
HARMFUL = "samples that harmed the model"
_MAX_BUFFER, _MAX_HELD = 50_000, 5_000
_USUAL_ITERATIONS = 30  # when many samples are wanted, each iteration takes enough to be done in this many
_FINAL_THOROUGHNESS = 2


class Pool:
    """The buffer and the held-aside rows of a recording, as samples for each state's equation."""

    def __init__(self, plan: Plan, settings: Settings):
        self.settings, self.recording = settings, plan.recording
        rows = self.recording.rows(max(map(order_of, plan.taps)))
        sequences = self.recording.complete.extent(rows)[0]
        held = held_aside(sequences, settings.holdout, settings.holdout_ratio, settings.seed)
        random, most = np.random.default_rng(settings.seed), max(_MAX_BUFFER, settings.samples or 0)
        self.buffer_rows = rows[~held]
        if len(self.buffer_rows) > most:
            self.buffer_rows = self.buffer_rows[
                favouring_rare(rarities(self.recording)[self.buffer_rows], most, random)
            ]
        self.held_rows = rows[held][:: 1 + np.count_nonzero(held) // _MAX_HELD]
        self.schedule, self.samples = _schedule(settings, len(self.buffer_rows), len(self.held_rows))
        states = self.recording.states
        self.regressors = [Regressors(self.recording, *pair) for pair in zip(states, plan.taps, strict=True)]
        if settings.guide is not None:
            self.regressors = list(map(settings.guide.remainder, self.regressors))
        self.thresholds = _thresholds(settings, states)
        self._samples = [(own.samples(self.buffer_rows), own.samples(self.held_rows)) for own in self.regressors]

    def selectors(self, selection: str, seed: int) -> list[Selector]:
        settings, selectors = self.settings, []
        for state, (own, samples) in enumerate(zip(self.regressors, self._samples, strict=True)):
            pose = partial(Problem.regression, grammar=settings.grammar, angles=own.angles)
            steered = pose if settings.guide is None else settings.guide.posing(own, pose, seed)
            selectors.append(
                Selector(*samples, steered, selection, self.schedule, (seed, state), settings.method, settings.effort)
            )
        return selectors

    def equations(self, formulas: Sequence[Formula]) -> Equations:
        terms = [
            term
            for formula, own in zip(formulas, self.regressors, strict=True)
            for term in terms_of(formula, own.legend)
        ]
        return Sketch(self.recording.frame(), tuple(terms)).equations


class SelectiveFit:
    """One selector for each state, in step with the others."""

    def __init__(self, plan: Plan, settings: Settings):
        self.settings, self.pool = settings, Pool(plan, settings)
        selection = AUTOMATIC_SELECTION if settings.select == "auto" else settings.select
        self._selectors = self.pool.selectors(selection, settings.seed)
        self._rounds: dict[int, Round] = {}
        is_watched = settings.stop is not None or settings.threshold is not None
        self._needs_models = is_watched or SELECTIONS[selection].needs_models

    def run(self, model_of: Callable[[Equations], "Model"]) -> Equations:
        """Iterate until there are enough samples, the threshold is met, or the user's criterion says to stop."""
        stop, deadline = self.settings.stop, Deadline(self.settings.seconds)
        with progress.bar("selecting", self.pool.schedule.ni) as advance:
            while short := [state for state in self._unmet() if self._missing(state) > 0]:
                if self._needs_models:
                    self._learn(short)
                    if interrupted() or (stop is not None and stop(model_of(self._equations()))):
                        return self._equations()
                is_late = deadline.is_past()
                for state in set(short) & set(self._unmet()):
                    count = self._missing(state) if is_late else min(self.pool.schedule.ns, self._missing(state))
                    self._selectors[state].take(count, self._rounds.get(state))
                advance()
        self._learn(self._unmet(), is_final=True)
        return self._equations()

    def selected_rows(self) -> dict[str, list[int]]:
        states, rows = self.pool.recording.states, self.pool.buffer_rows
        return {states[state]: rows[round_.taken].tolist() for state, round_ in sorted(self._rounds.items())}

    def expelled_rows(self) -> Ints:
        return np.unique(self.pool.buffer_rows[np.concatenate([selector.expelled for selector in self._selectors])])

    def _missing(self, state: int) -> int:
        selector = self._selectors[state]
        return min(self.pool.samples - len(selector.taken), selector.left)

    def _unmet(self) -> list[int]:
        rounds, limits = self._rounds, self.pool.thresholds
        return [state for state, limit in enumerate(limits) if state not in rounds or rounds[state].best_error > limit]

    def _learn(self, states: list[int], is_final: bool = False) -> None:
        """New runs compete with the last best model, which is fitted again to the samples that there are now."""
        trials = {state: self._trials(state, is_final) for state in states}
        everything = [trial for kinds in trials.values() for kind in kinds for trial in kind]
        found = iter(distribute(Trial.run, everything, self.settings.jobs))
        for state, kinds in trials.items():
            selector, last = self._selectors[state], self._rounds.get(state)
            fronts, rivals = ([next(found) for _ in kind] for kind in kinds)
            if last is not None and not fronts:
                self._rounds[state] = replace(last, taken=selector.taken)
                continue
            rivals += [] if last is None else [selector.refitted(last.best)]
            self._rounds[state] = selector.judge(
                fronts, [model for front in rivals + fronts * is_final for model in front]
            )

    def _trials(self, state: int, is_final: bool) -> tuple[list[Trial], list[Trial]]:
        selector, last = self._selectors[state], self._rounds.get(state)
        if last is not None and len(selector.expelled) < self.pool.samples:
            selector.expel_harmful(last.best)
            if is_final:
                selector.take(self._missing(state), last)
        if last is not None and not is_final and selector.is_settled(last):
            return [], []
        thoroughness = _FINAL_THOROUGHNESS if is_final else 1
        return selector.trials(thoroughness), selector.trials_without_drift(thoroughness)

    def _equations(self) -> Equations:
        pool, terms = self.pool, []
        if (guide := self.settings.guide) is not None:
            for state, round_ in sorted(self._rounds.items()):
                formulas = [round_.best, *(round_.models[place] for place in np.argsort(round_.errors))]
                terms += guide.on_samples(pool.regressors[state], pool.buffer_rows[round_.taken], formulas)
            return Sketch(pool.recording.frame(), tuple(terms)).equations
        return self.pool.equations([round_.best for _, round_ in sorted(self._rounds.items())])


def _thresholds(settings: Settings, states: tuple[str, ...]) -> list[float]:
    given = settings.threshold
    by_state = given if isinstance(given, Mapping) else {} if given is None else dict.fromkeys(states, given)
    for name, limit in by_state.items():
        if name not in states:
            raise SymplantError(f"threshold: there is no state {name!r}; {suggest(name, states)}")
        check_positive("threshold", limit)
    return [float(by_state.get(state, -1.0)) for state in states]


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
