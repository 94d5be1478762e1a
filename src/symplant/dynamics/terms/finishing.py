"""The last steps of a fit: constants from all rows and from long windows, and short constants where it is exact."""

from dataclasses import astuple

import numpy as np

from symplant.dynamics.data.recording import Recording
from symplant.dynamics.data.splitting import covering_layout, lay_out
from symplant.dynamics.equations import Equations
from symplant.dynamics.multistep.amplification import calmed
from symplant.dynamics.multistep.course import Course, Layout
from symplant.dynamics.multistep.refinement import refine, refine_in_chunks
from symplant.dynamics.multistep.simulator import Simulator
from symplant.dynamics.multistep.sketch import Sketch
from symplant.dynamics.terms.identification import Identification
from symplant.dynamics.terms.polishing import polished
from symplant.expr import Expr
from symplant.search.rounding import rounded

_SAMPLED_WINDOWS = 200
_CALM = 0.98  # the share of steps that has to be left when windows are cut short, for that not to matter


def finished(identification: Identification, whole: Recording) -> Equations:
    """`whole` has all rows, of which the identification may have seen an excerpt."""
    judge, verdict = identification.judge, identification.best
    sketch, course = verdict.sketch, judge.course(verdict.sketch.frame.stride)
    is_exact = verdict.errors**2 <= course.negligible + course.rounding
    if is_exact.any():
        values = refine(judge.simulator(sketch), sketch.values, 20)
        equations = written(sketch if values is None else sketch.with_values(values), identification)
        for state in np.flatnonzero(is_exact).tolist():
            equations = _with_short_constants(equations, state, identification)
        return equations
    sketch = sketch if identification.rules.is_regulated else _with_long_windows(identification, sketch)
    layout = covering_layout(whole, sketch.equations.history_rows, int(judge.layout.lengths.max()))
    if layout.lengths.sum() > 1.2 * judge.layout.lengths.sum():
        sample = layout.take(slice(None, None, 1 + len(layout.lengths) // _SAMPLED_WINDOWS))
        is_touchy = calmed(sample, whole.track, [sketch.equations]).lengths.sum() < _CALM * sample.lengths.sum()
        values = refine_in_chunks(sketch, whole.track, layout, bool(is_touchy), identification.settings.jobs)
        candidate = sketch.with_values(values)
        if identification.settings.guide is not None:
            candidate = judge.refined(candidate, course, 0) or sketch
        sketch = candidate if identification.is_safe(candidate) else sketch
    return written(sketch, identification)


def written(sketch: Sketch, identification: Identification) -> Equations:
    """What does not matter on the log may matter to a prior that reaches beyond it."""
    settings = identification.settings
    return (sketch if settings.guide else polished(sketch, identification.recording, settings.grammar)).equations


def _with_long_windows(identification: Identification, sketch: Sketch) -> Sketch:
    """A drift too slow to show in a window still ruins a free run. Free runs are too few to choose terms by, so
    they only join in here, for the constants."""
    if identification.rules.is_unstable or max(identification.rules.slowness.values(), default=0.0) < 1:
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
