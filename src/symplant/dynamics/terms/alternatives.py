"""What the other candidates of a fit give to its model: the front of size against error, and the band."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from symplant.base.workers import spread
from symplant.dynamics.equations import Equations
from symplant.dynamics.evaluation import Evaluation
from symplant.dynamics.model import Alternative
from symplant.dynamics.multistep.judging import Verdict, ranked
from symplant.dynamics.multistep.simulator import Simulator
from symplant.dynamics.terms.finishing import written
from symplant.dynamics.terms.identification import Identification
from symplant.dynamics.uncertainty import COVERAGE, Uncertainty

_FRONT_POINTS = 8
_CLEARLY_BETTER = 0.01  # in the mean logarithm of the errors
_MEMBERS = 4


def front_of(identification: Identification, equations: Equations) -> tuple[Alternative, ...]:
    """Models that were judged and survive a free run. `equations` stands for the chosen one."""
    best = identification.best
    verdicts = sorted(ranked(identification.judge.verdicts), key=lambda verdict: verdict.sketch.equations.size)

    def is_unsafe(verdict: Verdict) -> bool:
        return verdict is not best and not identification.is_safe(verdict.sketch)

    # Free runs are dear, so only the points that would be shown are tried.
    while any(unsafe := spread(is_unsafe, kept := _front(verdicts, best), identification.settings.jobs)):
        verdicts = [verdict for verdict in verdicts if verdict not in compress(kept, unsafe)]
    return tuple(
        Alternative(
            equations if verdict is best else written(verdict.sketch, identification),
            dict(zip(equations.states, verdict.errors.tolist(), strict=True)),
        )
        for verdict in kept
    )


def _front(by_size: Sequence[Verdict], best: Verdict) -> list[Verdict]:
    """The best, and a few others that are each clearly better than any smaller one."""

    def log_error(verdict: Verdict) -> float:
        return float(np.mean(np.log(np.maximum(verdict.errors, 1e-300))))

    kept: list[Verdict] = []
    for verdict in by_size:
        is_rival = verdict.sketch.equations.size == best.sketch.equations.size
        if verdict is best or (
            not is_rival and (not kept or log_error(verdict) < log_error(kept[-1]) - _CLEARLY_BETTER)
        ):
            kept.append(verdict)
    while len(kept) > _FRONT_POINTS:
        gains = -np.diff([log_error(verdict) for verdict in kept])
        gains[[verdict is best for verdict in kept[1:]]] = np.inf
        del kept[1 + int(np.argmin(gains))]
    return kept


def uncertainty_of(identification: Identification, estimate: Evaluation | None) -> Uncertainty:
    """Widths from the cross-validated misses. Those helped to choose the model, so they are widened to the error
    on the reserved rows where that is larger."""
    best = identification.best
    stride = best.sketch.frame.stride
    course, missed = identification.judge.course(stride), best.misses
    if identification.rules.is_regulated:  # its verdicts know only the first step
        course = identification.rules.judge(identification.recording, horizons=[identification.rules.horizon]).course(
            stride
        )
        simulated = Simulator(course, best.sketch.equations, []).misses(np.zeros(0))
        course, missed = (identification.judge.course(stride), missed) if simulated is None else (course, simulated)
    ahead = (course.done + 1) * stride
    octaves = np.ceil(np.log2(ahead))
    misses = np.where(course.is_measured, np.abs(missed), 0.0)
    groups = [octaves == octave for octave in np.unique(octaves)]
    widths = np.maximum.accumulate([np.quantile(misses[group], COVERAGE, axis=0) for group in groups])
    if estimate is not None and not identification.rules.is_regulated:
        honest = np.array(list(estimate.n_step.values())) / np.maximum(best.errors, 1e-300)
        widths = widths * np.clip(honest, 1.0, 3.0)
    others = [
        verdict for verdict in identification.finalists if verdict.sketch.equations.size != best.sketch.equations.size
    ]
    members = tuple(verdict.sketch.equations for verdict in others[:_MEMBERS] if identification.is_safe(verdict.sketch))
    return Uncertainty(
        tuple(float(ahead[group].mean()) for group in groups), tuple(map(tuple, widths.tolist())), members
    )
