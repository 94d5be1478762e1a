"""The last steps of a fit: constants from all rows, short constants where exact, the front, and the band."""

from dataclasses import astuple

import numpy as np

from symplant.dynamics.course import Course, Layout
from symplant.dynamics.equations import Equations
from symplant.dynamics.evaluation import Evaluation
from symplant.dynamics.identification import Identification
from symplant.dynamics.judging import Verdict, ranked
from symplant.dynamics.model import Alternative
from symplant.dynamics.polishing import polished
from symplant.dynamics.refinement import refine, refine_in_chunks
from symplant.dynamics.regressors import Recording
from symplant.dynamics.simulator import Simulator
from symplant.dynamics.sketch import Sketch
from symplant.dynamics.splitting import covering_layout, lay_out
from symplant.dynamics.uncertainty import COVERAGE, Uncertainty
from symplant.expr import Expr
from symplant.search.rounding import rounded

_FRONT_POINTS = 8
_MEMBERS = 4


def finished(identification: Identification, whole: Recording) -> Equations:
    """`whole` has all rows, of which the identification may have seen an excerpt."""
    judge, verdict = identification.judge, identification.best
    sketch, course = verdict.sketch, judge.course(verdict.sketch.frame.stride)
    is_exact = verdict.errors**2 <= course.negligible + course.rounding
    if is_exact.any():
        values = refine(judge.simulator(sketch), sketch.values, 20)
        equations = _written(sketch if values is None else sketch.with_values(values), identification)
        for state in np.flatnonzero(is_exact).tolist():
            equations = _with_short_constants(equations, state, identification)
        return equations
    sketch = sketch if identification.is_regulated else _with_long_windows(identification, sketch)
    layout = covering_layout(whole, sketch.equations.history_rows, int(judge.layout.lengths.max()))
    if layout.lengths.sum() > 1.2 * judge.layout.lengths.sum():
        candidate = sketch.with_values(refine_in_chunks(sketch, whole.track, layout, identification.settings.jobs))
        if identification.settings.guide is not None:
            candidate = judge.refined(candidate, course, 0) or sketch
        sketch = candidate if identification.is_safe(candidate) else sketch
    return _written(sketch, identification)


def _written(sketch: Sketch, identification: Identification) -> Equations:
    """What does not matter on the log may matter to a prior that reaches beyond it."""
    settings = identification.settings
    return (
        sketch if settings.guide else polished(sketch, identification.recording, settings.grammar.functions)
    ).equations


def _with_long_windows(identification: Identification, sketch: Sketch) -> Sketch:
    """A drift too slow to show in a window still ruins a free run. Free runs are too few to choose terms by, so
    they only join in here, for the constants."""
    if identification.is_unstable or max(identification.slowness.values(), default=0.0) < 1:
        return sketch
    judge, equations = identification.judge, sketch.equations
    rows = int(judge.layout.lengths.sum())
    long = lay_out(identification.recording, equations.history_rows, [min(rows, len(judge.track))], None, 0)
    long = long.take(np.flatnonzero(np.cumsum(long.lengths) <= max(rows / 2, long.lengths[0])))
    layout = Layout(*(np.concatenate(pair) for pair in zip(astuple(judge.layout), astuple(long), strict=True)))
    course = Course(judge.track, layout, judge.orders[equations.stride], equations.stride)
    course.importance = judge.course(equations.stride).importance
    candidate = judge.refined(sketch, course, 25) or sketch
    return candidate if identification.is_safe(candidate) else sketch


def _with_short_constants(equations: Equations, state: int, identification: Identification) -> Equations:
    course, sides = identification.judge.course(equations.stride), list(equations.right_sides)

    def with_side(side: Expr) -> Equations:
        return equations.with_sides([*sides[:state], side, *sides[state + 1 :]])

    def squared_error(side: Expr) -> float:
        misses = Simulator(course, with_side(side), []).misses(np.zeros(0))
        return np.inf if misses is None else float(np.mean(misses[:, state] ** 2))

    return with_side(rounded(sides[state], squared_error, float(course.rounding[state])))


def front_of(identification: Identification, equations: Equations) -> tuple[Alternative, ...]:
    """Models that were judged, each clearly better than any smaller one. `equations` stands for the chosen one."""
    best, kept = identification.best, list[Verdict]()

    def log_error(verdict: Verdict) -> float:
        return float(np.mean(np.log(np.maximum(verdict.errors, 1e-300))))

    for verdict in sorted(ranked(identification.judge.verdicts), key=lambda verdict: verdict.sketch.equations.size):
        is_rival = verdict.sketch.equations.size == best.sketch.equations.size
        is_better = not kept or log_error(verdict) < log_error(kept[-1]) - 0.01
        if verdict is best or (is_better and not is_rival and identification.is_safe(verdict.sketch)):
            kept.append(verdict)
    while len(kept) > _FRONT_POINTS:
        gains = -np.diff([log_error(verdict) for verdict in kept])
        gains[[verdict is best for verdict in kept[1:]]] = np.inf
        del kept[1 + int(np.argmin(gains))]
    return tuple(
        Alternative(
            equations if verdict is best else _written(verdict.sketch, identification),
            dict(zip(equations.states, verdict.errors.tolist(), strict=True)),
        )
        for verdict in kept
    )


def uncertainty_of(identification: Identification, estimate: Evaluation | None) -> Uncertainty:
    """Widths from the cross-validated misses. Those helped to choose the model, so they are widened to the error
    on the reserved rows where that is larger."""
    best = identification.best
    stride = best.sketch.frame.stride
    course, missed = identification.judge.course(stride), best.misses
    if identification.is_regulated:  # its verdicts know only the first step
        course = identification.judge_on(identification.recording, None, [identification.horizon]).course(stride)
        simulated = Simulator(course, best.sketch.equations, []).misses(np.zeros(0))
        course, missed = (identification.judge.course(stride), missed) if simulated is None else (course, simulated)
    ahead = (course.done + 1) * stride
    octaves = np.ceil(np.log2(ahead))
    misses = np.where(course.is_measured, np.abs(missed), 0.0)
    groups = [octaves == octave for octave in np.unique(octaves)]
    widths = np.maximum.accumulate([np.quantile(misses[group], COVERAGE, axis=0) for group in groups])
    if estimate is not None and not identification.is_regulated:
        honest = np.array(list(estimate.n_step.values())) / np.maximum(best.errors, 1e-300)
        widths = widths * np.clip(honest, 1.0, 3.0)
    others = [
        verdict for verdict in identification.finalists if verdict.sketch.equations.size != best.sketch.equations.size
    ]
    members = tuple(verdict.sketch.equations for verdict in others[:_MEMBERS] if identification.is_safe(verdict.sketch))
    return Uncertainty(
        tuple(float(ahead[group].mean()) for group in groups), tuple(map(tuple, widths.tolist())), members
    )
