"""From a recording to equations that simulate it: search, judge, grow, and choose."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, takewhile
from statistics import median

from symplant.base.workers import interrupted, spread
from symplant.dynamics.exploration import Finding, explore
from symplant.dynamics.growth import Growth, shrink
from symplant.dynamics.guidance import Guide
from symplant.dynamics.guided_judging import GuidedJudge
from symplant.dynamics.judging import Judge, Verdict, ranked
from symplant.dynamics.parts import Part, joined, parts_of
from symplant.dynamics.prices import Prices
from symplant.dynamics.regressors import Recording, order_of
from symplant.dynamics.settings import Settings
from symplant.dynamics.sketch import Sketch, Term
from symplant.dynamics.spares import Spares
from symplant.dynamics.splitting import fitting_horizon, lay_out
from symplant.dynamics.stability import bears_other_inputs, predictable_steps, stays_bounded
from symplant.dynamics.starts import Starts, kinematic_terms
from symplant.dynamics.stops import end_stops, with_pressed_stops
from symplant.dynamics.structure import Plan, is_disturbed_loop
from symplant.search.problem import DEFAULT_TERMS

# The windows that candidates are compared on have this many steps, within bounds on steps times states.
_COURSE_STEPS, _COURSE_CELLS = 3_000, (12_000, 90_000)
_GROWN_TOGETHER = 6  # equations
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
        self._spares: dict[tuple[int, int], Spares] = {}  # by stride and state
        # Whoever allows more terms than usual wants accuracy before brevity.
        markup = min(1.0, DEFAULT_TERMS / settings.grammar.terms) ** 3
        self._prices = Prices(recording.slowness(self.horizon, with_angles=True), frozenset(recording.periods), markup)
        self.slowness = recording.slowness(self.horizon)
        slow = [name for name, slowness in self.slowness.items() if slowness > _SLOW]
        self._findings = explore(plans, settings, settings.seconds and _SEARCH_SHARE * settings.seconds, slow)
        self.judge = self._new_judge(recording)
        self._shorten_horizon_if_unstable(recording)
        self._growing: Sequence[int] = range(len(recording.states))
        parts = parts_of(recording, self._findings)
        if len(parts) == 1:
            starts = self._starts_in(parts[0], self.judge, self._findings) + self._carried_over(earlier)
            self.finalists = self._grown(self.judge, self._growing, starts, _ROUNDS)
        else:
            self.finalists = self._finalists_from(parts, earlier)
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
            sketches.append(with_pressed_stops(replace(self.best.sketch, limits=end_stops(recording)), recording))
        self._starts.judged(list(dict.fromkeys(sketches)))
        self.finalists = self.judge.calibrate()
        count = 2 if len(self._growing) == len(recording.states) else 1
        self.finalists[:count] = self._grown(self.judge, self._growing, self.finalists[:count], _ROUNDS // 3)
        self.best = self._chosen()
        sketch = self.best.sketch
        fewer = [
            replace(sketch, limits=tuple(other for other in sketch.limits if other != limit)) for limit in sketch.limits
        ]
        spread(partial(self.judge.judge, evaluations=_FINAL_EVALUATIONS), [*fewer, sketch], self.settings.jobs)
        self.best = self._chosen()

    def fill_front(self) -> None:
        shrink(self.judge, self.best, self.is_late)

    @property
    def _starts(self) -> Starts:
        return Starts(self.judge, self.settings.jobs, self.is_late)

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.perf_counter(), 1e-3)

    def is_late(self) -> bool:
        return interrupted() or time.perf_counter() > self._deadline

    def _new_judge(self, recording: Recording) -> Judge:
        self.recording, self._is_bounded = recording, cache(partial(stays_bounded, track=recording.track))
        return self.judge_on(recording, self.settings.guide)

    def judge_on(self, recording: Recording, guide: Guide | None, horizons: Sequence[int] = ()) -> Judge:
        longest = max(self._orders)
        short = max(1, self.horizon // _SHORT_WINDOWS // longest) * longest
        horizons = horizons or ([longest] if self.is_regulated else [self.horizon, short])
        lead = max((order - 1) * stride + 1 for stride, order in self._orders.items())
        fewest, most = (cells // len(recording.states) for cells in _COURSE_CELLS)
        steps = min(max(_COURSE_STEPS, fewest), most)
        rows = int(steps * sorted(self._orders)[(len(self._orders) - 1) // 2] * math.sqrt(max(self.settings.effort, 1)))
        layout = lay_out(recording, lead, horizons, rows, self.settings.seed)
        judge = Judge if guide is None else partial(GuidedJudge, guide)
        return judge(recording.track, layout, self._orders, self._prices)

    def _starts_in(self, part: Part, judge: Judge, findings: Sequence[Finding]) -> list[Verdict]:
        count = _FINALISTS if judge is self.judge else _FINALISTS // 2
        known = Sketch(self.recording.frame(), tuple(kinematic_terms(self.recording)))
        return Starts(judge, self.settings.jobs, self.is_late).best(
            [part.narrowed(self._sketch(found, found.best)) for found in findings],
            [part.narrowed(self._sketch(found, found.thrifty)) for found in findings],
            part.narrowed(known).terms,
            math.ceil(count * math.sqrt(self.settings.effort)),
        )

    def _finalists_from(self, parts: Sequence[Part], earlier: Sketch | None) -> list[Verdict]:
        """The parts are grown each on its own, all on the clock that suits the whole, and are then put together."""
        small = [self._sketch(found, found.thrifty) for found in self._findings]
        base = self._starts.smaller_half(small)[0].sketch if len(self._orders) > 1 else small[0]
        findings = [found for found in self._findings if found.plan.recording.stride == base.frame.stride]

        def finalists_in(part: Part) -> list[Verdict]:
            judge = self.judge_on(part.recording, self.settings.guide and self.settings.guide.narrowed(part.states))
            return self._grown(judge, part.states, self._starts_in(part, judge, findings), _ROUNDS)

        found = spread(finalists_in, parts, self.settings.jobs, "refining")
        wholes = [joined(base, parts, [own[:count][-1].sketch for own in found]) for count in (1, 2)]
        self._starts.judged(list(dict.fromkeys([*wholes, base, base.with_terms(())])))
        self._carried_over(earlier)
        finalists = self.judge.calibrate()[:2]
        # The equations that lose most when the other states are simulated too are those that may grow further.
        alone = {
            state: own[0].errors[at]
            for part, own in zip(parts, found, strict=True)
            for at, state in enumerate(part.states)
        }
        losing = sorted(alone, key=lambda state: alone[state] / max(finalists[0].errors[state], 1e-300))
        self._growing = sorted(losing[:_GROWN_TOGETHER])
        return finalists

    def _sketch(self, finding: Finding, terms: Sequence[Term]) -> Sketch:
        sketch = Sketch(finding.plan.recording.frame(), tuple(terms), finding.limits)
        sketch = sketch if self.settings.guide is None else self.settings.guide.whole(sketch)
        return with_pressed_stops(sketch, self.recording)

    def _shorten_horizon_if_unstable(self, recording: Recording) -> None:
        """Over a long window no true model of an unstable plant beats a false one that settles."""
        sketches = [self._sketch(found, found.best) for found in self._findings]
        judge = self.judge_on(recording, None, [self.horizon]) if self.is_regulated else self.judge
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

    def _grown(self, judge: Judge, states: Sequence[int], starts: Sequence[Verdict], rounds: int) -> list[Verdict]:
        """`states` are those of the whole whose equations may take new terms."""
        if self.is_late():
            return ranked(starts)
        settings, names = self.settings, self.recording.states
        wanted = {(start.sketch.frame.stride, state) for start in starts for state in states}
        missing = sorted(wanted - self._spares.keys())
        self._spares |= zip(missing, spread(self._spares_for, missing, settings.jobs), strict=True)

        def grown(place: int) -> Verdict:
            frame = starts[place].sketch.frame
            spares = {frame.states.index(names[state]): self._spares[frame.stride, state] for state in states}
            growth = Growth(judge, spares, settings.grammar.terms, self.is_late)
            return growth.run(
                starts[place], math.ceil(rounds * math.sqrt(settings.effort)), (settings.seed, rounds, place)
            )

        return ranked(spread(grown, range(len(starts)), settings.jobs, "refining"))

    def _spares_for(self, key: tuple[int, int]) -> Spares:
        stride, state = key
        findings = [found for found in self._findings if found.plan.recording.stride == stride]
        return Spares(findings, state, self.settings.grammar)

    def is_safe(self, sketch: Sketch) -> bool:
        return self.is_unstable or self._is_bounded(sketch.equations)

    def _chosen(self) -> Verdict:
        """The best of all that were judged, among those that also survive a free run."""
        ordered = ranked(self.judge.verdicts)
        safe = (verdict for verdict in ordered if self.is_safe(verdict.sketch))
        first = next(safe, ordered[0])
        near = takewhile(lambda verdict: verdict.score < first.score + _FRAGILITY, chain([first], safe))
        track = self.judge.track
        return next((v for v in near if self.is_unstable or bears_other_inputs(v.sketch.equations, track)), first)
