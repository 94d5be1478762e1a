"""Fitting the constants of an existing model to a log."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from symplant.base.errors import SymplantError
from symplant.base.workers import interruptible
from symplant.dynamics import simulation
from symplant.dynamics.data.preparation import prepare
from symplant.dynamics.data.splitting import lay_out, usual_horizon
from symplant.dynamics.guided.certification import certified
from symplant.dynamics.guided.guidance import Guide
from symplant.dynamics.guided.obedience import kinds_of, refitted_values
from symplant.dynamics.knowledge import statements_of
from symplant.dynamics.linear import linear_model
from symplant.dynamics.model import Model
from symplant.dynamics.multistep.amplification import calmed, predictable_steps
from symplant.dynamics.multistep.course import Course
from symplant.dynamics.multistep.refinement import refine
from symplant.dynamics.multistep.simulator import Simulator
from symplant.dynamics.multistep.sketch import Sketch
from symplant.dynamics.settings import Settings
from symplant.expr import variable
from symplant.logs import Log
from symplant.priors.settling import no_model
from symplant.priors.sources import Sources, read_lines

_COURSE_CELLS = 60_000
_EVALUATIONS = 60
_HORIZON_RATIO = 6


def refit(model: Model, log: Log, priors: Sources = None) -> Model:
    """Constants far from the truth may diverge over a long window, so the horizon starts at one step and grows."""
    log = simulation.on_model_clock(model, log).with_values()
    log.roles, log.periods = (
        replace(log.roles, angles=model.roles.angles, angle_units=model.roles.angle_units),
        model.periods,
    )
    prepared = prepare(log, model.equations.continuous)
    recording, stride = prepared.recording, model.equations.stride
    if len(replace(recording, stride=stride).rows(model.order)) == 0:
        raise SymplantError(f"refitting needs {model.equations.history_rows + stride} complete rows in a row")
    sources = [statements_of(model.priors), priors]
    guide = Guide.of(sources, recording, prepared.ranges) if read_lines(sources) else None
    sketch = Sketch.of(model.equations)
    if model.constants:
        equations, parameters = model.equations, [variable(name) for name in model.constants]
        values = np.array(list(model.constants.values()))
    else:
        (equations, parameters), values = sketch.parametrised(), sketch.values

    def with_values() -> Model:
        if model.constants:
            return replace(model, constants=dict(zip(model.constants, values.tolist(), strict=True)))
        tuned = sketch.with_values(values)
        return replace(model, equations=(tuned.tidied() if guide else tuned).equations)

    horizon, longest, reached = stride, usual_horizon(recording.track, stride), 0
    with interruptible(), threadpool_limits(1):
        while reached < longest:
            rows = stride * _COURSE_CELLS // len(model.states)
            layout = lay_out(recording, equations.history_rows, [horizon], rows, 0)
            course = Course(recording.track, layout, equations.order, stride)
            if reached and stride * predictable_steps(with_values().numeric, course) < horizon:
                break
            if reached:
                course = Course(
                    recording.track, calmed(layout, recording.track, [with_values().numeric]), equations.order, stride
                )
            if guide is None:
                refined = refine(Simulator(course, equations, parameters), values, _EVALUATIONS)
            else:
                kinds = None if model.constants else kinds_of(guide, sketch)
                refined = refitted_values(guide, course, (equations, parameters), values, _EVALUATIONS, kinds)
            if refined is None:
                break
            values, reached, horizon = refined, horizon, min(longest, _HORIZON_RATIO * horizon)
    if not reached and guide is not None:
        raise no_model(guide.hard_statements)
    if not reached:
        raise SymplantError("with its present constants the model cannot take one step on this log; start from others")
    result = with_values()
    baseline = linear_model(result.numeric, recording.complete)
    refitted = Model(
        model.roles, result.equations, model.dt or log.dt, result.constants, prepared.ranges, reached, baseline=baseline
    )
    return certified(refitted, recording, Settings(guide=guide))
