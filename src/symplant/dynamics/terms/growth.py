"""Adding and dropping terms by their effect on the simulation.

The sensitivities give the effect of hundreds of spare terms at once, without simulating any. A round picks a few
changes on that linearised problem, and keeps them only if the refined equations really score better.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from symplant.base.workers import Deadline, spread
from symplant.dynamics.data.recording import order_of
from symplant.dynamics.multistep.judging import Judge, Verdict, ranked
from symplant.dynamics.multistep.sketch import Sketch, Term, is_kinematic
from symplant.dynamics.settings import Settings
from symplant.dynamics.terms.linearised import Linearised, Move
from symplant.dynamics.terms.spares import Spares, Stock

_DRAWN = 200  # spare terms at a time, over all states
_EVALUATIONS = 10
_FAILED_ROUNDS = 2
_PROGRESS = 1.0  # nats; a round that gains less counts as failed
_DISCOUNT = 0.25


@dataclass(frozen=True)
class Growth:
    judge: Judge
    stock: Stock
    states: Sequence[str]  # whose equations may take new terms
    settings: Settings
    deadline: Deadline

    def of_each(self, starts: Sequence[Verdict], rounds: int) -> list[Verdict]:
        if self.deadline.is_past() or not self.states:
            return ranked(starts)
        spares, settings = self.stock.of((start.sketch.frame.stride for start in starts), self.states), self.settings
        rounds = math.ceil(rounds * math.sqrt(settings.effort))

        def grown(place: int) -> Verdict:
            frame = starts[place].sketch.frame
            own = {frame.states.index(state): spares[frame.stride, state] for state in self.states}
            return self._grown(starts[place], own, rounds, np.random.default_rng((settings.seed, rounds, place)))

        return ranked(spread(grown, range(len(starts)), settings.jobs, "refining"))

    def _grown(self, verdict: Verdict, spares: Mapping[int, Spares], rounds: int, random: Generator) -> Verdict:
        failures, refused = 0, set[tuple[int, object]]()
        for _ in range(rounds):
            if self.deadline.is_past() or failures >= _FAILED_ROUNDS:
                break
            offered = [term for term in self._offers(verdict.sketch, spares, random) if term[::2] not in refused]
            linearised = Linearised(self.judge, verdict.sketch, offered)
            path = linearised.improvements(refused)
            outcome = _verdict_at(linearised, path)
            if not _is_better(outcome, verdict) and len(path) > 1:
                outcome = _verdict_at(linearised, path[:1])
            if not _is_better(outcome, verdict):
                refused |= {move.term[::2] for move in path[:1]}
                outcome = _overshot(linearised)
            is_progress = outcome is not None and outcome.score <= verdict.score - _PROGRESS
            failures = 0 if is_progress else failures + 1
            if outcome is not None and _is_better(outcome, verdict):
                verdict = outcome
        return verdict

    def _offers(self, sketch: Sketch, spares: Mapping[int, Spares], random: Generator) -> list[Term]:
        order, offers = self.judge.orders[sketch.frame.stride], []
        for state, source in spares.items():
            if not is_kinematic(own := sketch.of_state(state)):
                bodies = source.draw([term.body for term in own], _DRAWN // len(spares), random)
                offers += [Term(state, 0.0, body) for body in bodies if order_of(body.variables()) <= order]
        return self.judge.admissible(offers)


def _is_better(outcome: Verdict | None, verdict: Verdict) -> bool:
    return outcome is not None and outcome.score < verdict.score


def _overshot(linearised: Linearised) -> Verdict | None:
    """Some terms only pay together. Take in many at a discount, refine, and then prune at the full price."""
    larger = _verdict_at(linearised, linearised.improvements(markup=_DISCOUNT))
    if larger is None:
        return None
    pruning = Linearised(linearised.judge, larger.sketch)
    return ranked([larger, _verdict_at(pruning, pruning.improvements())])[0]


def _verdict_at(linearised: Linearised, path: Sequence[Move]) -> Verdict | None:
    """On the end of the path."""
    return linearised.judge.judge(linearised.sketch_of(path[-1].active), _EVALUATIONS) if path else None


def shrink(judge: Judge, verdict: Verdict, deadline: Deadline) -> None:
    """Judge ever smaller versions, each without the third of the terms that matters least."""
    while len(verdict.sketch.free_terms) > len(verdict.errors) and not deadline.is_past():
        linearised = Linearised(judge, verdict.sketch)
        active = linearised.active.copy()
        for _ in range(max(1, len(verdict.sketch.free_terms) // 3)):
            active[linearised.best_drops(active[None])[0][0]] = False
        smaller = judge.judge(linearised.sketch_of(active), _EVALUATIONS // 2)
        # Priors may put back the terms that were dropped.
        if smaller is None or len(smaller.sketch.free_terms) >= len(verdict.sketch.free_terms):
            return
        verdict = smaller
