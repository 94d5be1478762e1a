"""From a recording to equations that simulate it: search, judge, grow, and choose."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, takewhile
from statistics import median

from symplant.base.workers import interrupted, spread
from symplant.dynamics.exploration import Finding, end_stops, explore
from symplant.dynamics.growth import grow, shrink
from symplant.dynamics.guided_judging import GuidedJudge
from symplant.dynamics.judging import Judge, Verdict, ranked
from symplant.dynamics.prices import Prices
from symplant.dynamics.regressors import Recording, order_of
from symplant.dynamics.settings import Settings
from symplant.dynamics.sketch import Sketch, Term
from symplant.dynamics.spares import Spares
from symplant.dynamics.splitting import fitting_horizon, lay_out
from symplant.dynamics.stability import bears_other_inputs, predictable_steps, stays_bounded
from symplant.dynamics.starts import Starts, kinematic_terms
from symplant.dynamics.structure import Plan, is_disturbed_loop
from symplant.search.problem import DEFAULT_TERMS

_COURSE_CELLS = 12_000  # steps times states in the windows that candidates are compared on
_FINAL_EVALUATIONS = 30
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
        self.is_unstable, self.is_regulated = False, is_disturbed_loop(plans)
        self._spares: dict[int, Spares] = {}
        # Whoever allows more terms than usual wants accuracy before brevity.
        markup = min(1.0, DEFAULT_TERMS / settings.grammar.terms) ** 3
        self._prices = Prices(recording.slowness(self.horizon, with_angles=True), frozenset(recording.periods), markup)
        self.slowness = recording.slowness(self.horizon)
        slow = [name for name, slowness in self.slowness.items() if slowness > _SLOW]
        self._findings = explore(plans, settings, settings.seconds and _SEARCH_SHARE * settings.seconds, slow)
        self.judge = self._new_judge(recording)
        self._shorten_horizon_if_unstable(recording)
        starts = self._starts.best(
            [self._sketch(found, found.best) for found in self._findings],
            [self._sketch(found, found.thrifty) for found in self._findings],
            kinematic_terms(recording),
            math.ceil(_FINALISTS * math.sqrt(settings.effort)),
        )
        self.finalists = self._grown(starts + self._carried_over(earlier), _ROUNDS, 0)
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
        sketches = [self.best.sketch.with_terms(()), *(verdict.sketch for verdict in kept)]
        if self.settings.guide is None:  # an end stop may have shown only in the reserved rows
            sketches.append(replace(self.best.sketch, limits=end_stops(recording)))
        self._starts.judged(list(dict.fromkeys(sketches)))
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

    @property
    def _starts(self) -> Starts:
        return Starts(self.judge, self.settings.jobs, self._is_late)

    def _is_late(self) -> bool:
        return interrupted() or time.perf_counter() > self._deadline

    def _new_judge(self, recording: Recording) -> Judge:
        self.recording, longest = recording, max(self._orders)
        short = max(1, self.horizon // _SHORT_WINDOWS // longest) * longest
        return self.judge_on(recording, [longest] if self.is_regulated else [self.horizon, short])

    def judge_on(self, recording: Recording, horizons: list[int]) -> Judge:
        lead = max((order - 1) * stride + 1 for stride, order in self._orders.items())
        rows = max(_COURSE_CELLS // len(recording.states), 3_000) * sorted(self._orders)[(len(self._orders) - 1) // 2]
        rows = int(rows * math.sqrt(max(self.settings.effort, 1)))
        judge = Judge if self.settings.guide is None else partial(GuidedJudge, self.settings.guide)
        return judge(
            recording.track, lay_out(recording, lead, horizons, rows, self.settings.seed), self._orders, self._prices
        )

    def _sketch(self, finding: Finding, terms: Sequence[Term]) -> Sketch:
        sketch = Sketch(finding.plan.recording.frame(), tuple(terms), finding.limits)
        return sketch if self.settings.guide is None else self.settings.guide.whole(sketch)

    def _shorten_horizon_if_unstable(self, recording: Recording) -> None:
        """Over a long window no true model of an unstable plant beats a false one that settles."""
        sketches = [self._sketch(found, found.best) for found in self._findings]
        judge = self.judge_on(recording, [self.horizon]) if self.is_regulated else self.judge
        rows = median(
            sketch.frame.stride * predictable_steps(sketch.equations, judge.course(sketch.frame.stride))
            for sketch in sketches
        )
        if rows < self.horizon:
            self.is_unstable, longest = True, max(self._orders)
            self.horizon = max(1, round(rows / 2 / longest)) * longest
            self.judge = self._new_judge(recording)

    def _carried_over(self, earlier: Sketch | None) -> list[Verdict]:
        if earlier is None or earlier.equations.order > self._orders.get(earlier.frame.stride, 0):
            return []
        return self._starts.judged([earlier if self.settings.guide is None else self.settings.guide.adopted(earlier)])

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
