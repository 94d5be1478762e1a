"""From what the runs found to the few sketches that are worth growing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from symplant.base.workers import Deadline, interrupted, spread
from symplant.dynamics.data.recording import Recording
from symplant.dynamics.multistep.judging import Judge, Verdict, ranked
from symplant.dynamics.multistep.sketch import Sketch, Term
from symplant.expr import variable

_EVALUATIONS, _EVALUATIONS_OF_ONE_EQUATION = 5, 2
_AFTER_CTRL_C = 5  # candidates to choose from
_SAME_SCORE = 0.3  # nats within which two starts are taken for the same model


@dataclass(frozen=True)
class Starts:
    judge: Judge
    jobs: int | None
    deadline: Deadline

    def best(
        self, best: Sequence[Sketch], thrifty: Sequence[Sketch], known: Sequence[Term], count: int
    ) -> list[Verdict]:
        """`known` are whole equations that compete with those found. Staying put competes too: it never diverges."""
        with_known = [_with_equations(sketch, {term.state for term in known}, known) for sketch in thrifty]
        sketches = list(dict.fromkeys([best[0].with_terms(()), *best, *thrifty, *with_known]))
        return self._assembled(sketches) if len(best[0].frame.states) > 1 else self._picked(sketches, count)

    def judged(self, sketches: Sequence[Sketch], label: str | None = None) -> list[Verdict]:
        return ranked(spread(partial(self._verdict, _EVALUATIONS, None), sketches, self.jobs, label))

    def smaller_half(self, sketches: Sequence[Sketch]) -> list[Verdict]:
        self.judged(sorted(sketches, key=lambda sketch: len(sketch.terms))[: len(sketches) // 2 + 2], "comparing")
        return self.judge.calibrate()

    def _verdict(self, evaluations: int, only_state: int | None, sketch: Sketch) -> Verdict | None:
        if interrupted() and len(self.judge.verdicts) >= _AFTER_CTRL_C:
            return None
        return self.judge.judge(sketch, 0 if self.deadline.is_past() else evaluations, only_state)

    def _picked(self, sketches: Sequence[Sketch], count: int) -> list[Verdict]:
        """The best few, and the best of plain terms alone, which scores badly and often grows into the winner."""
        self.judged(sketches, "comparing")
        verdicts = self.judge.calibrate()
        plain = self._plain(_on_clock(verdicts, verdicts[0].sketch.frame.stride), 0)[:1]
        distinct = [verdicts[0], *(b for a, b in pairwise(verdicts) if b.score > a.score + _SAME_SCORE)]
        others = [verdict for verdict in distinct if not plain or abs(verdict.score - plain[0].score) > _SAME_SCORE]
        return (plain + others)[: max(count, 2)]

    def _assembled(self, sketches: Sequence[Sketch]) -> list[Verdict]:
        """With several states, one poor equation spoils the others' errors. So each equation is tried in turn
        among the best of the rest, which gives one start of plain terms alone and one of any."""
        verdicts = self.smaller_half(sketches)
        stride = verdicts[0].sketch.frame.stride
        mixed = _best_of_each(_on_clock(verdicts, stride))
        base = plain_base = ranked([verdicts[0], *self.judged([mixed] if mixed else [])])[0].sketch
        for state in range(len(base.frame.states)):
            if interrupted():
                break
            equations = [sketch.of_state(state) for sketch in (*sketches, base) if sketch.frame.stride == stride]
            distinct = {frozenset((term.body, term.is_fixed) for term in terms): terms for terms in equations}
            trials = [_with_equations(base, [state], terms) for terms in distinct.values()]
            judged = ranked(spread(partial(self._verdict, _EVALUATIONS_OF_ONE_EQUATION, state), trials, self.jobs))
            base = judged[0].sketch if judged else base
            plain = next((verdict.sketch for verdict in self._plain(judged, state)), base)
            plain_base = _with_equations(plain_base, [state], plain.of_state(state))
        self.judged(list(dict.fromkeys([base, plain_base])))
        return self.judge.calibrate()[:2]

    def _plain(self, verdicts: Sequence[Verdict], state: int) -> list[Verdict]:
        is_plain = self.judge.prices.is_plain
        return [verdict for verdict in verdicts if all(is_plain(term) for term in verdict.sketch.of_state(state))]


def _on_clock(verdicts: Sequence[Verdict], stride: int) -> list[Verdict]:
    return [verdict for verdict in verdicts if verdict.sketch.frame.stride == stride]


def _best_of_each(verdicts: Sequence[Verdict]) -> Sketch | None:
    """The best equation for each state, put together; None if one verdict has them all."""
    winners = [verdicts[place].sketch for place in np.argmin([verdict.state_scores for verdict in verdicts], axis=0)]
    terms = [term for state, winner in enumerate(winners) for term in winner.of_state(state)]
    limits = [limit for state, winner in enumerate(winners) for limit in winner.limits if limit.state == state]
    return Sketch(winners[0].frame, tuple(terms), tuple(limits)) if len(set(winners)) > 1 else None


def kinematic_terms(recording: Recording) -> list[Term]:
    """`x' = v`, for each state whose slope is roughly another signal. The judge decides on it."""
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


def _with_equations(sketch: Sketch, states: Collection[int], terms: Sequence[Term]) -> Sketch:
    return sketch.with_terms([*terms, *(term for term in sketch.terms if term.state not in states)])
