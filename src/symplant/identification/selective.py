"""Learning each equation from a few selected samples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from symplant.base import progress
from symplant.base.arrays import Ints
from symplant.base.errors import warn
from symplant.base.workers import Deadline, distribute, interrupted
from symplant.estimation.data import Data
from symplant.estimation.noise import Noise
from symplant.estimation.optimiser import Effort
from symplant.identification.brief import Brief
from symplant.identification.candidate import Candidate
from symplant.identification.climbing import Search, pruned
from symplant.identification.conservation import laws_of, with_noticed
from symplant.identification.constraints import Priors
from symplant.identification.finishing import as_fitted
from symplant.identification.flows import with_laws
from symplant.identification.pipeline import Pipeline
from symplant.identification.problem import AS_IT_IS, BRISK, Fit, Problem
from symplant.identification.result import Result
from symplant.identification.sample_pool import Pool
from symplant.identification.tidying import tidied
from symplant.identification.validation import Validation
from symplant.priors.constrained_fit import no_model
from symplant.priors.laws import Law
from symplant.search import Formula
from symplant.selection.loop import Round, Trial
from symplant.selection.methods import SELECTIONS
from symplant.statespace.system import System

AUTOMATIC_SELECTION = "gain"
HARMFUL = "samples that harmed the model"
_FINAL_THOROUGHNESS = 2
_NEARLY = 1.5  # times the best held-aside error: a shorter formula within this may still simulate as well
_MOST_CONTESTS = 3  # each takes a pass through the log, so many equations are tried in groups
_TRUSTED_WINDOWS = 50  # the independent errors that a simulation counts for
_ON_SAMPLES = Effort(12, 1e-7, finds_root=True)
_EXACT_SENSOR = 1e-10  # of the variance of a step's error


def fitted_on_selection(pipeline: Pipeline, model_of: Callable[[System], object]) -> Result:
    """The loop proposes the terms. The estimator then fits them to the selected samples, which are its mask."""
    loop = SelectionLoop(Pool(pipeline))
    loop.run(model_of)
    prepared, selected = pipeline.prepared, loop.selected_rows()
    if len(harmful := loop.expelled_rows()):
        prepared = replace(prepared, set_aside=prepared.set_aside | {HARMFUL: harmful})
        warn(f"set aside {len(harmful)} of the selected {HARMFUL}, the first at {prepared.log.where(harmful[0])}")
    masked = replace(loop.pool.problem, data=_masked(loop.pool, selected), is_noise_known=True, deadline=Deadline(None))
    stated, noticed = laws_of(pipeline.validation.problem)
    for formulas in chain([_validated(pipeline, loop)], loop.choices()):
        candidate = loop.pool.candidate(formulas)
        for sums in [noticed, []] if noticed else [[]]:
            if fit := _on_samples(masked, pipeline.brief, replace(candidate, noise=loop.noise()), [*stated, *sums]):
                result = with_noticed(_finished(pipeline, masked, fit, candidate.noise), sums, pipeline.priors.dt)
                return replace(result, prepared=prepared, selected=selected)
    raise no_model(pipeline.priors.hard_statements)


def _validated(pipeline: Pipeline, loop: "SelectionLoop") -> list[Formula]:
    """The loop's choice rests on errors of one step. A shorter formula takes its place if validation prefers that."""
    formulas, shorter = next(loop.choices()), loop.shorter
    if not shorter or not (tracked := _tracked(pipeline, loop.pool.candidate(formulas).system, loop.noise())):
        return formulas
    validation, noise = pipeline.validation, tracked.estimate.noise

    horizon, prices = validation.horizon(tracked), pipeline.brief.prices(validation.problem, _TRUSTED_WINDOWS)

    def score_of(formulas: Sequence[Formula]) -> float:
        candidate = replace(loop.pool.candidate(formulas), noise=noise)
        return _TRUSTED_WINDOWS * len(noise.sensor) * validation.level(
            validation.errors(candidate, horizon)
        ) + prices.of(candidate)

    best = score_of(formulas)
    for group in np.array_split(list(shorter), min(len(shorter), _MOST_CONTESTS)):
        others = [shorter[place] if place in group else formula for place, formula in enumerate(formulas)]
        if (rival := score_of(others)) < best:
            formulas, best = others, rival
    return formulas


def _tracked(pipeline: Pipeline, system: System, first_noise: Noise) -> Fit | None:
    """With the constants as they are, and the noise that all rows show."""
    whole = replace(pipeline.validation.problem, priors=Priors())
    return whole.fit(Candidate(system.numeric, first_noise), whole.likelihood, BRISK)


def _masked(pool: Pool, selected: Mapping[str, list[int]]) -> Data:
    """Only the steps after the selected rows count. A state without samples of its own takes those of all others."""
    data = pool.problem.data
    mask = np.zeros(data.measured.shape, bool)
    for name, rows in selected.items():
        is_owner = np.array(
            [state == name or state not in selected or name not in data.states for state in data.states]
        )
        mask[np.array(rows, np.int64) + 1] |= is_owner
    masked, ends = replace(data, mask=mask), np.flatnonzero(mask.any(axis=1))
    if pool.start.template.hidden or len(ends) == 0:
        return masked
    # Without hidden states the filter has no use for rows that are far from every sample.
    return masked.take(np.unique(ends[:, None] - np.arange(pool.history + 1)))


def _on_samples(masked: Problem, brief: Brief, candidate: Candidate, laws: Sequence[Law]) -> Fit | None:
    """The tidy equations with their constants fitted to the samples. None if they cannot meet the priors."""
    template, likelihood = candidate.template, masked.likelihood
    if laws:
        flowing = with_laws(candidate, laws)
        fit = masked.fit(flowing, likelihood, _ON_SAMPLES) if flowing else None
        if fit is None:
            return None
        # Each equation was learnt alone, so some flows only make up for where they disagree.
        candidate = pruned(Search(Validation(masked), brief, likelihood), fit).candidate
    # The search's own constants are already the best for a plain regression.
    is_regression = not (laws or masked.priors.statements or template.continuous or template.hidden)
    if (fit := masked.fit(candidate, likelihood, AS_IT_IS if is_regression else _ON_SAMPLES)) is None:
        return None
    tidy = masked.as_it_is(Candidate(tidied(fit.candidate), fit.estimate.noise), likelihood)
    return (
        tidy
        if tidy and not masked.priors.check(tidy.estimate.system.numeric, tidy.estimate.noise.usual).broken
        else None
    )


def _finished(pipeline: Pipeline, masked: Problem, fit: Fit, first_noise: Noise) -> Result:
    """The constants stay as the samples have them. The noise of the model's filter comes from all rows."""
    tracked = _tracked(pipeline, fit.estimate.system, first_noise) or fit
    tracking = replace(tracked.estimate, system=fit.estimate.system)
    last = as_fitted(masked, fit, masked.likelihood)._replace(tracking=tracking)
    return pipeline.finished(tracked, tracked.criterion, last=last)


class SelectionLoop:
    """One selector for each equation, in step with the others. Equations are known by their places in the pool."""

    def __init__(self, pool: Pool):
        self.pool, self._settings = pool, pool.settings
        selection = AUTOMATIC_SELECTION if pool.settings.select == "auto" else pool.settings.select
        self._selectors = pool.selectors(selection, pool.settings.seed)
        self._rounds: dict[int, Round] = {}
        self.shorter: dict[int, Formula] = {}  # the shortest of the last runs that is nearly as good as the best
        is_watched = pool.settings.stop is not None or pool.settings.threshold is not None
        self._needs_models = is_watched or SELECTIONS[selection].needs_models

    def run(self, model_of: Callable[[System], object]) -> None:
        """Iterate until there are enough samples, the threshold is met, or the user's criterion says to stop."""
        stop, deadline = self._settings.stop, Deadline(self._settings.seconds)
        with progress.bar("selecting", self.pool.schedule.ni) as advance:
            while short := [place for place in self._unmet() if self._missing(place) > 0]:
                if self._needs_models:
                    self._learn(short)
                    if interrupted() or (stop and stop(model_of(self.pool.equations(next(self.choices()))))):
                        return
                is_late = deadline.is_past()
                for place in set(short) & set(self._unmet()):
                    count = self._missing(place) if is_late else min(self.pool.schedule.ns, self._missing(place))
                    self._selectors[place].take(count, self._rounds.get(place))
                advance()
        self._learn(self._unmet(), is_final=True)

    def choices(self) -> Iterator[list[Formula]]:
        """The best formula of each equation, and then the runners-up, in case those cannot meet the priors."""
        rounds = [own for _, own in sorted(self._rounds.items())]
        ranked = [[own.best, *(own.models[place] for place in np.argsort(own.errors))] for own in rounds]
        for rank in range(max(map(len, ranked), default=1)):
            yield [own[min(rank, len(own) - 1)] for own in ranked]

    def selected_rows(self) -> dict[str, list[int]]:
        slots, rows = self.pool.slots, self.pool.buffer_rows
        return {slots[place]: rows[round_.taken].tolist() for place, round_ in sorted(self._rounds.items())}

    def expelled_rows(self) -> Ints:
        return np.unique(self.pool.buffer_rows[[place for selector in self._selectors for place in selector.expelled]])

    def noise(self) -> Noise:
        """That under which the estimator sees the samples as the loop did.

        With exact sensors the filter starts each step at the measurements, and the held-aside error is a disturbance.
        """
        start, problem = self.pool.start, self.pool.problem
        if start.template.hidden:
            return start.noise
        span = problem.data.dt if start.template.continuous else 1.0
        errors = {self.pool.slots[place]: own.best_error * span for place, own in self._rounds.items()}
        variances = {
            name: float(np.clip(errors.get(name, np.inf) ** 2, floor, max(problem.units[name] ** 2, floor)))
            for name, floor in zip(problem.data.states, problem.floors, strict=True)
        }
        sensor = {name: _EXACT_SENSOR * own for name, own in variances.items()}
        return replace(start.noise, sensor=sensor, process={name: own / span for name, own in variances.items()})

    def _missing(self, place: int) -> int:
        selector = self._selectors[place]
        return min(self.pool.samples - len(selector.taken), selector.left)

    def _unmet(self) -> list[int]:
        """The equations that have not reached their threshold."""
        rounds, limits = self._rounds, self.pool.thresholds
        return [place for place, limit in enumerate(limits) if place not in rounds or rounds[place].best_error > limit]

    def _learn(self, places: list[int], is_final: bool = False) -> None:
        """New runs compete with the last best model, which is fitted again to the samples that there are now."""
        trials = {place: self._trials(place, is_final) for place in places}
        everything = [trial for kinds in trials.values() for kind in kinds for trial in kind]
        found = iter(distribute(Trial.run, everything, self._settings.jobs))
        for place, kinds in trials.items():
            selector, last = self._selectors[place], self._rounds.get(place)
            fronts, rivals = ([next(found) for _ in kind] for kind in kinds)
            if last is not None and not fronts:
                self._rounds[place] = replace(last, taken=selector.taken)
                continue
            rivals += [] if last is None else [selector.refitted(last.best)]
            rivals += fronts if is_final else []
            models = [model for front in rivals for model in front]
            self._rounds[place] = chosen = selector.choose(fronts, models)
            if is_final:
                limit, threshold = _NEARLY * chosen.best_error, self.pool.thresholds[place]
                limit = min(limit, threshold) if chosen.best_error <= threshold else limit
                near = [(own.size, error, own) for own in models if (error := selector.held.error_of(own)) <= limit]
                if near and (shortest := min(near, key=lambda own: own[:2])[2]).size < chosen.best.size:
                    self.shorter[place] = shortest

    def _trials(self, place: int, is_final: bool) -> tuple[list[Trial], list[Trial]]:
        """The runs on all variables, and those without the ones that drift. None if there is nothing left to learn."""
        selector, last = self._selectors[place], self._rounds.get(place)
        if last is not None and len(selector.expelled) < self.pool.samples:
            selector.expel_harmful(last.best)
            if is_final:
                selector.take(self._missing(place), last)
        if last is not None and not is_final and selector.is_settled(last):
            return [], []
        thoroughness = _FINAL_THOROUGHNESS if is_final else 1
        return selector.trials(thoroughness), selector.trials_without_drift(thoroughness)
