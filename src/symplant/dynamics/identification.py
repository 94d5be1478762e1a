"""From a recording to equations that simulate it: search, judge, grow, and choose."""

import math
import time
from collections.abc import Sequence
from statistics import median

import numpy as np

from symplant.base.workers import interrupted, spread
from symplant.dynamics.exploration import Finding, explore
from symplant.dynamics.growth import grow, shrink
from symplant.dynamics.judging import KN, Judge, Verdict
from symplant.dynamics.regressors import Recording, order_of
from symplant.dynamics.settings import Settings
from symplant.dynamics.sketch import Sketch, Term
from symplant.dynamics.spares import Spares
from symplant.dynamics.splitting import lay_out, usual_horizon
from symplant.dynamics.stability import predictable_steps, stays_bounded
from symplant.dynamics.structure import Plan
from symplant.expr import variable

_COURSE_CELLS = 12_000  # steps times states in the windows that candidates are compared on
_FIRST_EVALUATIONS, _FINAL_EVALUATIONS = 5, 30
_FINALISTS = 4
_ROUNDS = 12
_ROWS_PER_INDEPENDENT_ERROR = 8
_INDEPENDENT_ERRORS = (40, 300)
_SEARCH_SHARE = 0.55  # of a limit in seconds


class Identification:
    """The stages of a fit, with what each leaves for the next."""

    def __init__(self, recording: Recording, plans: Sequence[Plan], settings: Settings):
        self.settings = settings
        self._deadline = math.inf if settings.seconds is None else time.perf_counter() + settings.seconds
        self._orders: dict[int, int] = {}
        for plan in plans:
            stride = plan.recording.stride
            self._orders[stride] = max(self._orders.get(stride, 1), *map(order_of, plan.taps))
        self.horizon = int(KN.get("h", 1) * usual_horizon(recording.track, max(self._orders)))
        self.is_unstable = False
        self._findings = explore(plans, settings, settings.seconds and _SEARCH_SHARE * settings.seconds)
        self.judge = self._new_judge(recording)
        self._shorten_horizon_if_unstable(recording)
        self.finalists = self._grown(self._best_starts(recording), _ROUNDS, 0)
        self.best = self._chosen()

    def extend_to(self, recording: Recording) -> None:
        """Go on with the rows that were kept for the estimate, and with the best clock alone."""
        stride = self.best.sketch.frame.stride
        kept = [self.best, *(verdict for verdict in self.finalists if verdict is not self.best)]
        kept = [verdict for verdict in kept if verdict.sketch.frame.stride == stride]
        self._orders = {stride: self._orders[stride]}
        self.judge = self._new_judge(recording)
        judged = spread(lambda verdict: self.judge.judge(verdict.sketch, _FIRST_EVALUATIONS), kept, self.settings.jobs)
        self.finalists = ranked(judged) or ranked([self.judge.judge(self.best.sketch.with_terms(()), 0)])
        self.finalists[:2] = self._grown(self.finalists[:2], _ROUNDS // 3, 1)
        self.best = self._chosen()
        polished = self.judge.judge(self.best.sketch, _FINAL_EVALUATIONS)
        if polished is not None and self.is_safe(polished.sketch):
            self.best = polished

    def fill_front(self) -> None:
        shrink(self.judge, self.best, self._is_late)

    def _is_late(self) -> bool:
        return interrupted() or time.perf_counter() > self._deadline

    def _new_judge(self, recording: Recording) -> Judge:
        self.recording = recording
        lead = max((order - 1) * stride + 1 for stride, order in self._orders.items())
        rows = max(_COURSE_CELLS // len(recording.states), 3_000) * sorted(self._orders)[(len(self._orders) - 1) // 2]
        layout = lay_out(
            recording, lead, self.horizon, int(rows * math.sqrt(max(self.settings.effort, 1))), self.settings.seed
        )
        independent = np.clip(
            np.count_nonzero(recording.track.follows) / _ROWS_PER_INDEPENDENT_ERROR, *_INDEPENDENT_ERRORS
        )
        return Judge(recording.track, layout, self._orders, float(independent))

    def _sketch(self, finding: Finding, terms: Sequence[Term]) -> Sketch:
        return Sketch(finding.plan.recording.frame(), tuple(terms))

    def _shorten_horizon_if_unstable(self, recording: Recording) -> None:
        """Over a long window no true model of an unstable plant beats a false one that settles."""
        sketches = [self._sketch(found, found.best) for found in self._findings]
        rows = median(
            sketch.frame.stride * predictable_steps(sketch.equations, self.judge.course(sketch.frame.stride))
            for sketch in sketches
        )
        if rows < self.horizon:
            self.is_unstable, longest = True, max(self._orders)
            self.horizon = max(1, round(rows / 2 / longest)) * longest
            self.judge = self._new_judge(recording)

    def _best_starts(self, recording: Recording) -> list[Verdict]:
        """Judge what each run found, then the best equation for each state put together."""
        known = _kinematic_terms(recording)
        starts = [self._sketch(found, terms) for found in self._findings for terms in (found.best, found.thrifty)]
        starts += [_with_equations(sketch, known) for sketch in starts[1::2] if known]
        unique = [self._sketch(self._findings[0], ()), *dict.fromkeys(starts)]
        verdicts = self._judged(unique, "comparing")
        mixed = []
        for stride in self._orders:
            if peers := [verdict for verdict in verdicts if verdict.sketch.frame.stride == stride]:
                winners = np.argmin([verdict.state_scores for verdict in peers], axis=0)
                terms = [term for state, winner in enumerate(winners) for term in peers[winner].sketch.of_state(state)]
                mixed += [peers[0].sketch.with_terms(terms)] * (len(set(winners)) > 1)
        ordered = ranked(verdicts + self._judged(mixed, None))
        distinct = [
            verdict
            for place, verdict in enumerate(ordered)
            if place == 0 or verdict.score > ordered[place - 1].score + 0.3
        ]
        count = _FINALISTS if len(recording.states) <= 3 else _FINALISTS // 2
        return distinct[: math.ceil(count * math.sqrt(self.settings.effort))]

    def _judged(self, sketches: Sequence[Sketch], label: str | None) -> list[Verdict]:
        def judged(sketch: Sketch) -> Verdict | None:
            return self.judge.judge(sketch, 0 if self._is_late() else _FIRST_EVALUATIONS)

        return ranked(spread(judged, sketches, self.settings.jobs, label))

    def _grown(self, starts: Sequence[Verdict], rounds: int, stage: int) -> list[Verdict]:
        def grown(place: int) -> Verdict:
            start = starts[place]
            findings = [found for found in self._findings if found.plan.recording.stride == start.sketch.frame.stride]
            spares = Spares(findings, self.settings.grammar, (self.settings.seed, stage, place))
            return grow(self.judge, start, spares, math.ceil(rounds * math.sqrt(self.settings.effort)), self._is_late)

        return ranked(spread(grown, range(len(starts)), self.settings.jobs, "refining"))

    def is_safe(self, sketch: Sketch) -> bool:
        return self.is_unstable or stays_bounded(sketch.equations, self.judge.track)

    def _chosen(self) -> Verdict:
        """The best of all that were judged, among those that also survive a free run."""
        ordered = ranked(self.judge.verdicts)
        return next((verdict for verdict in ordered if self.is_safe(verdict.sketch)), ordered[0])


def ranked(verdicts: Sequence[Verdict | None]) -> list[Verdict]:
    """Ties go by the text, so that the order in which threads finished does not matter."""
    sound = [verdict for verdict in verdicts if verdict is not None and math.isfinite(verdict.score)]
    return sorted(sound, key=lambda verdict: (verdict.score, verdict.sketch.values.tolist()))


def _kinematic_terms(recording: Recording) -> list[Term]:
    """`x' = v`, for each state whose slope is another signal to within a few percent."""
    span = 4
    rows = recording.rows(1, span)
    if not recording.continuous or len(rows) == 0:
        return []
    rows = rows[:: 1 + len(rows) // 5_000]
    signals = [variable(name) for name in recording.names]
    durations = [recording.track.values[rows + step, -1] for step in range(span)]
    integrals = sum(recording.read(signals, rows + step) * durations[step] for step in range(span))
    moves = (recording.track.states[rows + span] - recording.track.states[rows]).T
    terms = []
    for state, move in enumerate(moves):
        misfits = np.sum((integrals - move) ** 2, axis=1)
        if misfits.min() < 0.5 * (move @ move) and np.argmin(misfits) != state:
            terms.append(Term(state, 1.0, signals[np.argmin(misfits)], is_fixed=True))
    return terms


def _with_equations(sketch: Sketch, terms: Sequence[Term]) -> Sketch:
    replaced = {term.state for term in terms}
    return sketch.with_terms([*terms, *(term for term in sketch.terms if term.state not in replaced)])
