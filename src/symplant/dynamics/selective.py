"""Learning each equation from a few selected samples."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from symplant.base import progress
from symplant.base.errors import SymplantError, suggest
from symplant.base.workers import interrupted, spread
from symplant.dynamics.equations import Equations
from symplant.dynamics.regressors import Regressors, order_of
from symplant.dynamics.settings import Settings
from symplant.dynamics.sketch import Sketch, terms_of
from symplant.dynamics.structure import Plan
from symplant.selection import SELECTIONS, Round, Schedule, Selector, held_aside

if TYPE_CHECKING:
    from symplant.dynamics.model import Model

AUTOMATIC_SELECTION = "gain"
_MAX_BUFFER, _MAX_HELD = 50_000, 5_000
_USUAL_ITERATIONS = 30  # when many samples are wanted, each iteration takes enough to be done in this many
_FINAL_THOROUGHNESS = 2


class SelectiveFit:
    """One selector for each state, on the same buffer and held-aside rows."""

    def __init__(self, plan: Plan, settings: Settings):
        self.settings, recording = settings, plan.recording
        rows = recording.rows(max(map(order_of, plan.taps)))
        held = held_aside(recording.complete.extent(rows)[0], settings.holdout, settings.holdout_ratio, settings.seed)
        self.buffer_rows, self.held_rows = rows[~held], rows[held][:: 1 + np.count_nonzero(held) // _MAX_HELD]
        if len(self.buffer_rows) > max(_MAX_BUFFER, settings.samples or 0):
            from symplant.dynamics.exploration import informative

            count = max(_MAX_BUFFER, settings.samples or 0)
            self.buffer_rows = informative(recording, self.buffer_rows, count, np.random.default_rng(settings.seed))
        self.schedule, self.samples = _schedule(settings, len(self.buffer_rows), len(self.held_rows))
        self.regressors = [Regressors(recording, *pair) for pair in zip(recording.states, plan.taps, strict=True)]
        selection = AUTOMATIC_SELECTION if settings.select == "auto" else settings.select
        self.selectors = [
            Selector(
                regressors.samples(self.buffer_rows),
                regressors.samples(self.held_rows),
                partial(regressors.pose, grammar=settings.grammar),
                selection,
                self.schedule,
                (settings.seed, state),
                settings.method,
                settings.effort,
            )
            for state, regressors in enumerate(self.regressors)
        ]

    def run(self, model_of: Callable[[Equations], "Model"]) -> Equations:
        """Iterate until there are enough samples, the threshold is met, or the user's criterion says to stop."""
        settings, thresholds = self.settings, self._thresholds()
        deadline = time.perf_counter() + (settings.seconds or math.inf)
        is_watched = settings.stop is not None or settings.threshold is not None
        needs_models = is_watched or SELECTIONS[self.selectors[0].selection].needs_models
        rounds: list[Round] = []
        with progress.bar("selecting", self.schedule.ni) as advance:
            while (missing := self.samples - max(len(selector.taken) for selector in self.selectors)) > 0:
                if needs_models:
                    rounds = spread(Selector.learn, self.selectors, settings.jobs)
                is_met = [round_.best_error <= limit for round_, limit in zip(rounds, thresholds, strict=False)]
                if rounds and (all(is_met) or (settings.stop and settings.stop(model_of(self.equations(rounds))))):
                    return self.equations(rounds)
                if interrupted() and rounds:
                    return self.equations(rounds)
                count = missing if time.perf_counter() > deadline else min(self.schedule.ns, missing)
                for state, selector in enumerate(self.selectors):
                    if not (rounds and is_met[state]):
                        selector.take(count, rounds[state].models if rounds else [])
                advance()
        return self.equations([selector.learn(settings.jobs, _FINAL_THOROUGHNESS) for selector in self.selectors])

    def equations(self, rounds: list[Round]) -> Equations:
        recording = self.regressors[0].recording
        terms = [
            term for round_, own in zip(rounds, self.regressors, strict=True) for term in terms_of(round_.best, own)
        ]
        return Sketch(recording.frame(), tuple(terms)).equations

    def selected_rows(self) -> dict[str, list[int]]:
        pairs = zip(self.regressors, self.selectors, strict=True)
        return {regressors.state: self.buffer_rows[selector.taken].tolist() for regressors, selector in pairs}

    def _thresholds(self) -> list[float]:
        states, given = self.regressors[0].recording.states, self.settings.threshold
        if not isinstance(given, Mapping):
            return [-1.0 if given is None else float(given)] * len(states)
        for name in given:
            if name not in states:
                raise SymplantError(f"threshold: there is no state {name!r}; {suggest(name, states)}")
        return [float(given.get(state, -1.0)) for state in states]


def _schedule(settings: Settings, buffered: int, held: int) -> tuple[Schedule, int]:
    """The schedule, and the number of samples at which it ends."""
    if held == 0 or (settings.samples or 2) > buffered:
        raise SymplantError(
            f"{settings.samples or 2} samples are wanted, and the log has {buffered} beside the {held} held aside"
        )
    given = {name: value for name in ("n0", "ns", "nr", "ni") if (value := getattr(settings, name)) is not None}
    schedule = Schedule(**given, initial=settings.initial)
    if settings.samples is None:
        return schedule, min(buffered, schedule.n0 + schedule.ns * (schedule.ni - 1))
    first = min(schedule.n0, settings.samples)
    steps = max(1, settings.ni - 1) if settings.ni else _USUAL_ITERATIONS
    batch = settings.ns or max(1, math.ceil((settings.samples - first) / steps))
    iterations = min(1 + math.ceil((settings.samples - first) / batch), settings.ni or 10**6)
    return replace(schedule, n0=first, ns=batch, ni=iterations), min(settings.samples, first + batch * (iterations - 1))
