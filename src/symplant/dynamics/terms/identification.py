"""From a recording to equations that simulate it: search, judge, grow, and choose."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, takewhile

from symplant.base.workers import Deadline, alongside, spread
from symplant.dynamics.data.recording import Recording
from symplant.dynamics.data.structure import Plan
from symplant.dynamics.multistep.judging import Judge, Verdict, ranked
from symplant.dynamics.multistep.refinement import load_optimiser_meanwhile
from symplant.dynamics.multistep.rules import Rules
from symplant.dynamics.multistep.sketch import Sketch
from symplant.dynamics.multistep.stability import bears_other_inputs, stays_bounded
from symplant.dynamics.settings import Settings
from symplant.dynamics.terms.exploration import Finding, explore
from symplant.dynamics.terms.growth import Growth
from symplant.dynamics.terms.parts import Part, joined, most_dependent, parts_of
from symplant.dynamics.terms.spares import Stock
from symplant.dynamics.terms.starts import Starts, kinematic_terms
from symplant.dynamics.terms.stops import end_stops, with_pressed_stops

_FINAL_EVALUATIONS = 30
_FINALISTS = 4
_ROUNDS, _LATER_ROUNDS = 9, 3
_FRAGILITY = 25.0  # nats that are worth giving up for a model that does not blow up just outside the log
_SHORT_HISTORY = 6
_SLOW = 1.5
_SEARCH_SHARE = 0.55  # of a limit in seconds


class Identification:
    """The stages of a fit, with what each leaves for the next."""

    def __init__(
        self,
        recording: Recording,
        plans: Sequence[Plan],
        settings: Settings,
        deadline: Deadline,
        earlier: Sketch | None = None,
    ):
        """`earlier` is a model of the same system, which is grown beside those that the runs find."""
        self.settings, self.deadline = settings, deadline
        rules = Rules.of(recording, plans, settings)
        slow = [name for name, slowness in rules.slowness.items() if slowness > _SLOW]
        load_optimiser_meanwhile(settings.jobs)
        findings = explore(plans, settings, settings.seconds and _SEARCH_SHARE * deadline.seconds_left, slow)
        self.rules = rules.minding_instability(recording, [found.best for found in findings])
        self._stock, self._growing = Stock(findings, settings), recording.states
        self._turn_to(recording)
        carried = self._carried_over(earlier)
        if len(parts := parts_of(recording, findings)) == 1:
            self.finalists = self._finalists_in(parts[0], self.judge, findings, _FINALISTS, carried)
        else:
            self.finalists = self._finalists_from(parts, findings, carried)
        self.best = self._chosen()

    def extend_to(self, recording: Recording) -> None:
        """Go on with the rows that were kept for the estimate, and with the best clock alone."""
        best, stride = self.best.sketch, self.best.sketch.frame.stride
        kept = [best, *(verdict.sketch for verdict in self.finalists if verdict is not self.best)]
        kept = [sketch for sketch in kept if sketch.frame.stride == stride]
        # Windows start after the longest history on offer, so dropping what no finalist uses frees more rows.
        order = max(_SHORT_HISTORY, *(sketch.equations.order for sketch in kept[:2]))
        self.rules = replace(self.rules, orders={stride: min(order, self.rules.orders[stride])}, guesses=(best,))
        self._turn_to(recording)
        sketches = [best.with_terms(()), *(sketch for sketch in kept if sketch.equations.order <= order)]
        if self.settings.guide is None:  # an end stop may have shown only in the reserved rows
            sketches.append(with_pressed_stops(replace(best, limits=end_stops(recording)), recording))
        self._starts(self.judge).judged(list(dict.fromkeys(sketches)))
        self.finalists, count = self.judge.calibrate(), 2 if self._growing == recording.states else 1
        self.finalists[:count] = self._grown(self.judge, self._growing, self.finalists[:count], _LATER_ROUNDS)
        best = self._chosen().sketch
        fewer = [replace(best, limits=tuple(own for own in best.limits if own != limit)) for limit in best.limits]
        spread(partial(self.judge.judge, evaluations=_FINAL_EVALUATIONS), [*fewer, best], self.settings.jobs)
        self.best = self._chosen()

    def is_safe(self, sketch: Sketch) -> bool:
        return self.rules.is_unstable or self._stays_bounded(sketch.equations)

    def _turn_to(self, recording: Recording) -> None:
        self.recording, self.judge = recording, self.rules.judge(recording, self.settings.guide)
        self._stays_bounded = cache(partial(stays_bounded, track=recording.track))
        self._bears_other_inputs = cache(partial(bears_other_inputs, track=recording.track))

    def _starts(self, judge: Judge) -> Starts:
        return Starts(judge, self.settings.jobs, self.deadline)

    def _grown(self, judge: Judge, states: Sequence[str], starts: Sequence[Verdict], rounds: int) -> list[Verdict]:
        return Growth(judge, self._stock, states, self.settings, self.deadline).of_each(starts, rounds)

    def _carried_over(self, earlier: Sketch | None) -> list[Sketch]:
        if earlier is None or earlier.equations.order > self.rules.orders.get(earlier.frame.stride, 0):
            return []
        return [earlier if self.settings.guide is None else self.settings.guide.adopted(earlier)]

    def _finalists_in(
        self, part: Part, judge: Judge, findings: Sequence[Finding], count: int, carried: Sequence[Sketch]
    ) -> list[Verdict]:
        known = Sketch(self.recording.frame(), tuple(kinematic_terms(self.recording)))
        starts = self._starts(judge).best(
            [part.narrowed(found.best) for found in findings],
            [part.narrowed(found.thrifty) for found in findings],
            part.narrowed(known).terms,
            math.ceil(count * math.sqrt(self.settings.effort)),
        )
        starts += self._starts(judge).judged([part.narrowed(sketch) for sketch in carried])
        return self._grown(judge, part.recording.states, starts, _ROUNDS)

    def _finalists_from(
        self, parts: Sequence[Part], findings: Sequence[Finding], carried: Sequence[Sketch]
    ) -> list[Verdict]:
        """The parts are grown each on its own, all on the clock that suits the whole, and are then put together."""
        starts, guide, small = self._starts(self.judge), self.settings.guide, [found.thrifty for found in findings]
        base = starts.smaller_half(small)[0].sketch if len(self.rules.orders) > 1 else small[0]
        findings = [found for found in findings if found.best.frame == base.frame]
        carried = [sketch for sketch in carried if sketch.frame.stride == base.frame.stride]

        def finalists_in(part: Part) -> list[Verdict]:
            rules = replace(self.rules, guesses=tuple(map(part.narrowed, self.rules.guesses)))
            judge = rules.judge(part.recording, guide and guide.narrowed(part.states))
            return self._finalists_in(part, judge, findings, _FINALISTS // 2, carried)

        found = spread(finalists_in, parts, self.settings.jobs, "refining")
        wholes = [joined(base, parts, [own[:count][-1].sketch for own in found]) for count in (1, 2)]
        if len(starts.judged(list(dict.fromkeys([*wholes, *carried, base.with_terms(())])))) < 2:
            starts.judged(small)  # the parts diverge together
        finalists = self.judge.calibrate()[:2]
        self._growing = most_dependent(parts, [own[0].errors for own in found], finalists[0].errors)
        return finalists

    def _chosen(self) -> Verdict:
        """The best of all that were judged, among those that also survive a free run."""
        ordered = ranked(self.judge.verdicts)
        if self.rules.is_unstable:
            return ordered[0]
        # The best nearly always passes both trials, whose outcomes are kept.
        best = ordered[0].sketch.equations
        alongside(partial(self._stays_bounded, best), partial(self._bears_other_inputs, best), self.settings.jobs)
        safe = (verdict for verdict in ordered if self.is_safe(verdict.sketch))
        first = next(safe, ordered[0])
        near = takewhile(lambda verdict: verdict.score < first.score + _FRAGILITY, chain([first], safe))
        sturdy = (own for own in near if self._bears_other_inputs(own.sketch.equations))
        return next(sturdy, first)
