"""On which windows, and at which prices, the candidates of one fit are compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from symplant.base.workers import spread
from symplant.dynamics.data.recording import Recording, order_of
from symplant.dynamics.data.splitting import fitting_horizon, lay_out
from symplant.dynamics.data.structure import Plan, is_disturbed_loop
from symplant.dynamics.guided.guidance import Guide
from symplant.dynamics.guided.guided_judging import GuidedJudge
from symplant.dynamics.multistep.amplification import calmed, predictable_steps
from symplant.dynamics.multistep.judging import Judge
from symplant.dynamics.multistep.prices import Prices
from symplant.dynamics.multistep.sketch import Sketch
from symplant.dynamics.settings import Settings
from symplant.dynamics.terms.stops import restless_states

# The windows have this many steps in all, within bounds on steps times states.
_COURSE_STEPS, _COURSE_CELLS = 3_000, (12_000, 60_000)
_GUESSES = 5
_SHORT_WINDOWS = 4  # times shorter than the horizon; they tell more of what noise drives


@dataclass(frozen=True)
class Rules:
    settings: Settings
    orders: dict[int, int]  # the longest history at each stride
    horizon: int  # rows
    slowness: dict[str, float]  # of each state that is no angle
    prices: Prices
    is_regulated: bool  # so that only one-step error is free of bias
    is_unstable: bool = False
    guesses: tuple[Sketch, ...] = ()  # which show where the plant amplifies noise

    @classmethod
    def of(cls, recording: Recording, plans: Sequence[Plan], settings: Settings) -> "Rules":
        orders: dict[int, int] = {}
        for plan in plans:
            stride = plan.recording.stride
            orders[stride] = max(orders.get(stride, 1), *map(order_of, plan.taps))
        horizon = fitting_horizon(recording, max(orders))
        slowness = recording.slowness(horizon, with_angles=True)
        angles, restless = frozenset(recording.periods), restless_states(recording)
        prices = Prices(slowness, angles, restless, len(recording.names), settings.grammar.terms)
        return cls(settings, orders, horizon, recording.slowness(horizon), prices, is_disturbed_loop(plans))

    def judge(self, recording: Recording, guide: Guide | None = None, horizons: Sequence[int] = ()) -> Judge:
        strides = sorted(self.orders)
        short = max(1, self.horizon // _SHORT_WINDOWS // strides[-1]) * strides[-1]
        horizons = horizons or (strides[-1:] if self.is_regulated else [self.horizon, short])
        lead = max((order - 1) * stride + 1 for stride, order in self.orders.items())
        fewest, most = (cells // len(recording.states) for cells in _COURSE_CELLS)
        steps = min(max(_COURSE_STEPS, fewest), most) * math.sqrt(max(self.settings.effort, 1))
        layout = lay_out(recording, lead, horizons, int(steps * strides[(len(strides) - 1) // 2]), self.settings.seed)
        layout = calmed(layout, recording.track, [guess.equations for guess in self.guesses])
        judge = Judge if guide is None else partial(GuidedJudge, guide)
        return judge(recording.track, layout, self.orders, self.prices)

    def minding_instability(self, recording: Recording, found: Sequence[Sketch]) -> "Rules":
        """Over a long window no true model of an unstable plant beats a false one that settles.

        A plant may also be unstable only here and there, which a few of the equations are kept to show.
        """
        judge = self.judge(recording, horizons=[self.horizon])

        def predictable_rows(sketch: Sketch) -> float:
            return sketch.frame.stride * predictable_steps(sketch.equations, judge.course(sketch.frame.stride))

        rows, longest = median(spread(predictable_rows, found, self.settings.jobs)), max(self.orders)
        rules = replace(self, guesses=tuple(found[:: math.ceil(len(found) / _GUESSES)]))
        if rows >= self.horizon:
            return rules
        return replace(rules, is_unstable=True, horizon=max(1, round(rows / 2 / longest)) * longest)
