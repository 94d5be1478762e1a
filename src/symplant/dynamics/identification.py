"""From a recording to equations that simulate it: search, judge, grow, and choose."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise, takewhile
from statistics import median

import numpy as np

from symplant.base.workers import interrupted, spread
from symplant.dynamics.exploration import Finding, explore
from symplant.dynamics.growth import grow, shrink
from symplant.dynamics.guided_judging import GuidedJudge
from symplant.dynamics.judging import Judge, Verdict, ranked
from symplant.dynamics.prices import is_plain
from symplant.dynamics.regressors import Recording, order_of
from symplant.dynamics.settings import Settings
from symplant.dynamics.sketch import Sketch, Term
from symplant.dynamics.spares import Spares
from symplant.dynamics.splitting import fitting_horizon, lay_out
from symplant.dynamics.stability import bears_other_inputs, predictable_steps, stays_bounded
from symplant.dynamics.structure import Plan
from symplant.expr import variable

_COURSE_CELLS = 12_000  # steps times states in the windows that candidates are compared on
_FIRST_EVALUATIONS, _FINAL_EVALUATIONS = 5, 30
_FINALISTS = 4
_ROUNDS = 9
_FRAGILITY = 25.0  # nats that are worth giving up for a model that does not blow up just outside the log
_SHORT_WINDOWS = 4  # times shorter than the horizon; they tell more of what noise drives
_SHORT_HISTORY = 6
_SLOW = 1.5
_SEARCH_SHARE = 0.55  # of a limit in seconds


class Identification:
    """The stages of a fit, with what each leaves for the next."""

    def __init__(self, recording: Recording, plans: Sequence[Plan], settings: Settings, earlier: Sketch | None = None):
        """`earlier` is a model of the same system, which is grown beside those that the runs find."""
        self.settings = settings
        self._deadline = math.inf if settings.seconds is None else time.perf_counter() + settings.seconds
        self._orders: dict[int, int] = {}
        for plan in plans:
            stride = plan.recording.stride
            self._orders[stride] = max(self._orders.get(stride, 1), *map(order_of, plan.taps))
        self.horizon = fitting_horizon(recording, max(self._orders))
        self.is_unstable = False
        self._spares: dict[int, Spares] = {}
        self._slowness = recording.slowness(self.horizon)
        slow = [name for name, slowness in self._slowness.items() if slowness > _SLOW]
        self._findings = explore(plans, settings, settings.seconds and _SEARCH_SHARE * settings.seconds, slow)
        self.judge = self._new_judge(recording)
        self._shorten_horizon_if_unstable(recording)
        self.finalists = self._grown(self._best_starts(recording) + self._carried_over(earlier), _ROUNDS, 0)
        self.best = self._chosen()

    def extend_to(self, recording: Recording) -> None:
        """Go on with the rows that were kept for the estimate, and with the best clock alone."""
        stride = self.best.sketch.frame.stride
        kept = [self.best, *(verdict for verdict in self.finalists if verdict is not self.best)]
        kept = [verdict for verdict in kept if verdict.sketch.frame.stride == stride]
        # Windows start after the longest history on offer, so dropping what no finalist uses frees more rows.
        order = max(_SHORT_HISTORY, *(verdict.sketch.equations.order for verdict in kept[:2]))
        self._orders = {stride: min(order, self._orders[stride])}
        kept = [verdict for verdict in kept if verdict.sketch.equations.order <= order]
        self.judge = self._new_judge(recording)
        self._judged([self.best.sketch.with_terms(()), *(verdict.sketch for verdict in kept)], None)
        self.finalists = self.judge.calibrate()
        self.finalists[:2] = self._grown(self.finalists[:2], _ROUNDS // 3, 1)
        self.best = self._chosen()
        sketch = self.best.sketch
        fewer = [
            replace(sketch, limits=tuple(other for other in sketch.limits if other != limit)) for limit in sketch.limits
        ]
        for trial in (*fewer, sketch):
            self.judge.judge(trial, _FINAL_EVALUATIONS)
        self.best = self._chosen()

    def fill_front(self) -> None:
        shrink(self.judge, self.best, self._is_late)

    def _is_late(self) -> bool:
        return interrupted() or time.perf_counter() > self._deadline

    def _new_judge(self, recording: Recording) -> Judge:
        self.recording = recording
        lead = max((order - 1) * stride + 1 for stride, order in self._orders.items())
        rows = max(_COURSE_CELLS // len(recording.states), 3_000) * sorted(self._orders)[(len(self._orders) - 1) // 2]
        rows = int(rows * math.sqrt(max(self.settings.effort, 1)))
        longest = max(self._orders)
        horizons = [self.horizon, max(1, self.horizon // _SHORT_WINDOWS // longest) * longest]
        judge = Judge if self.settings.guide is None else partial(GuidedJudge, self.settings.guide)
        return judge(
            recording.track,
            lay_out(recording, lead, horizons, rows, self.settings.seed),
            self._orders,
            self._slowness,
            frozenset(recording.periods),
        )

    def _sketch(self, finding: Finding, terms: Sequence[Term]) -> Sketch:
        sketch = Sketch(finding.plan.recording.frame(), tuple(terms), finding.limits)
        return sketch if self.settings.guide is None else self.settings.guide.whole(sketch)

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
        if len(recording.states) > 1:
            return self._assembled(unique)
        self._judged(unique, "comparing")
        verdicts = self.judge.calibrate()
        mixed = [_best_of_each(peers) for stride in self._orders if (peers := _on_clock(verdicts, stride))]
        ordered = ranked(verdicts + self._judged([sketch for sketch in mixed if sketch], None))
        distinct = ordered[:1] + [later for earlier, later in pairwise(ordered) if later.score > earlier.score + 0.3]
        count = _FINALISTS if len(recording.states) <= 3 else _FINALISTS // 2
        # A start with few, plain terms scores badly, and often grows into the best model.
        plain = [
            verdict
            for verdict in verdicts
            if all(is_plain(term.body, self.judge.angles) for term in verdict.sketch.terms)
        ]
        plain = _on_clock(plain, ordered[0].sketch.frame.stride)
        plain = self._judged([sketch], None) if (sketch := _best_of_each(plain)) else plain[:1]
        others = [verdict for verdict in distinct if not plain or abs(verdict.score - plain[0].score) > 0.3]
        return plain + others[: math.ceil(count * math.sqrt(self.settings.effort)) - len(plain)]

    def _carried_over(self, earlier: Sketch | None) -> list[Verdict]:
        if earlier is None or earlier.equations.order > self._orders.get(earlier.frame.stride, 0):
            return []
        return self._judged([earlier if self.settings.guide is None else self.settings.guide.adopted(earlier)], None)

    def _assembled(self, starts: Sequence[Sketch]) -> list[Verdict]:
        """With several states, one poor equation spoils the others' errors. So each equation is tried in turn
        among the best of the rest, once with plain terms alone and once with any."""
        small = sorted(starts, key=lambda sketch: len(sketch.terms))[: len(starts) // 2 + 2]
        self._judged(small, "comparing")
        verdicts = self.judge.calibrate()
        stride = verdicts[0].sketch.frame.stride
        peers = _on_clock(verdicts, stride)
        mixed = _best_of_each(peers)
        base = ranked([peers[0], mixed and self.judge.judge(mixed, _FIRST_EVALUATIONS)])[0].sketch
        plain_base = base
        for state in range(len(base.frame.states)):
            equations = [
                base.of_state(state),
                *(sketch.of_state(state) for sketch in starts if sketch.frame.stride == stride),
            ]
            equations = list({frozenset(term[2:] for term in terms): terms for terms in equations[::-1]}.values())
            trials = [_with_equation(base, state, terms) for terms in equations]
            judged = ranked(
                spread(
                    lambda trial: self.judge.judge(trial, 0 if self._is_late() else 2, state),
                    trials,
                    self.settings.jobs,
                )
            )
            plain = [
                verdict
                for verdict in judged
                if all(is_plain(term.body, self.judge.angles) for term in verdict.sketch.of_state(state))
            ]
            base = judged[0].sketch if judged else base
            plain_base = _with_equation(plain_base, state, (plain[0].sketch if plain else base).of_state(state))
        self._judged(list(dict.fromkeys([base, plain_base])), None)
        return self.judge.calibrate()[:2]

    def _judged(self, sketches: Sequence[Sketch], label: str | None) -> list[Verdict]:
        def judged(sketch: Sketch) -> Verdict | None:
            return self.judge.judge(sketch, 0 if self._is_late() else _FIRST_EVALUATIONS)

        return ranked(spread(judged, sketches, self.settings.jobs, label))

    def _grown(self, starts: Sequence[Verdict], rounds: int, stage: int) -> list[Verdict]:
        def grown(place: int) -> Verdict:
            start, seed = starts[place], (self.settings.seed, stage, place)
            return grow(self.judge, start, self._spares[start.sketch.frame.stride], rounds, seed, self._is_late)

        if self._is_late():
            return ranked(starts)
        rounds = math.ceil(rounds * math.sqrt(self.settings.effort))
        for stride in {start.sketch.frame.stride for start in starts} - set(self._spares):
            findings = [found for found in self._findings if found.plan.recording.stride == stride]
            self._spares[stride] = Spares(findings, self.settings.grammar)
        return ranked(spread(grown, range(len(starts)), self.settings.jobs, "refining"))

    def is_safe(self, sketch: Sketch) -> bool:
        return self.is_unstable or stays_bounded(sketch.equations, self.judge.track)

    def _chosen(self) -> Verdict:
        """The best of all that were judged, among those that also survive a free run."""
        ordered = ranked(self.judge.verdicts)
        safe = (verdict for verdict in ordered if self.is_safe(verdict.sketch))
        first = next(safe, ordered[0])
        near = takewhile(lambda verdict: verdict.score < first.score + _FRAGILITY, chain([first], safe))
        track = self.judge.track
        return next((v for v in near if self.is_unstable or bears_other_inputs(v.sketch.equations, track)), first)


def _on_clock(verdicts: Sequence[Verdict], stride: int) -> list[Verdict]:
    return [verdict for verdict in verdicts if verdict.sketch.frame.stride == stride]


def _best_of_each(verdicts: Sequence[Verdict]) -> Sketch | None:
    """The best equation for each state, put together; None if one verdict has them all."""
    if not verdicts:
        return None
    winners = [verdicts[place].sketch for place in np.argmin([verdict.state_scores for verdict in verdicts], axis=0)]
    terms = [term for state, winner in enumerate(winners) for term in winner.of_state(state)]
    limits = [limit for state, winner in enumerate(winners) for limit in winner.limits if limit.state == state]
    return Sketch(winners[0].frame, tuple(terms), tuple(limits)) if len(set(winners)) > 1 else None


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


def _with_equation(sketch: Sketch, state: int, terms: Sequence[Term]) -> Sketch:
    return sketch.with_terms([*terms, *(term for term in sketch.terms if term.state != state)])


def _with_equations(sketch: Sketch, terms: Sequence[Term]) -> Sketch:
    replaced = {term.state for term in terms}
    return sketch.with_terms([*terms, *(term for term in sketch.terms if term.state not in replaced)])
