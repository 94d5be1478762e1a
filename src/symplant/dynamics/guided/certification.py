"""The last word on priors: no model leaves a fit without a thorough check."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.base.workers import interrupted
from symplant.dynamics.data.recording import Recording, order_of
from symplant.dynamics.data.regressors import Regressors
from symplant.dynamics.equations import Equations
from symplant.dynamics.guided.guidance import Guide
from symplant.dynamics.guided.obedience import obedient
from symplant.dynamics.knowledge import change_of
from symplant.dynamics.model import Alternative, Model
from symplant.dynamics.multistep.judging import ranked
from symplant.dynamics.prediction import predict
from symplant.dynamics.settings import Settings
from symplant.dynamics.terms.identification import Identification
from symplant.expr import variable
from symplant.expr.program import Program
from symplant.priors.checking import Checked
from symplant.priors.conflicts import warn_of_conflicts
from symplant.priors.settling import REPAIRS, no_model
from symplant.search import Budget, Problem, search

_RUNNERS_UP = 10
_SOFT_POINTS = 4
_REFERENCE_ROWS = 1_000
_REFERENCE_WORK = 0.06


def sound_equations(identification: Identification, finished: Equations) -> Equations:
    """The finished equations if they pass the check. If not, their repair, or else the next best."""
    guide, judge = identification.settings.guide, identification.judge
    if guide is None:
        return finished

    def is_sound(equations: Equations) -> bool:
        known.append(outcome := guide.knowledge.check(equations))
        return not outcome.broken

    known: list[Checked] = []
    if is_sound(equations := guide.tidied(finished)):
        return equations
    for verdict in [identification.best, *ranked(judge.verdicts)[:_RUNNERS_UP]]:
        course = judge.course(verdict.sketch.frame.stride)
        for _ in range(REPAIRS):
            sketch = obedient(guide, verdict.sketch, course, 0, known=[own.counterexamples for own in known])
            if sketch is not None and is_sound(equations := guide.tidied(sketch.equations)):
                identification.best = verdict
                return equations
    raise no_model([], known[0].broken)


def certified(model: Model, recording: Recording, settings: Settings) -> Model:
    """With the status of each prior, and with only such points on its front as hold them too."""
    guide = settings.guide
    if guide is None or not guide.knowledge.priors:
        return model
    knowledge = guide.knowledge
    outcome = knowledge.check(model.numeric)
    if outcome.broken:
        raise no_model([], outcome.broken)
    front = [
        point
        for point in model.front
        if point.equations == model.equations or not knowledge.check(point.equations).broken
    ]
    if not interrupted():
        _warn_of_conflicts(guide, model.numeric, replace(recording, stride=model.equations.stride), settings)
    return replace(model, priors=outcome.statuses, front=tuple(front))


def with_soft_points(front: Sequence[Alternative], identification: Identification) -> tuple[Alternative, ...]:
    """The front, and judged models that keep nearer to the soft priors than any point as small and as accurate."""
    guide = identification.settings.guide
    if guide is None or not any(prior.is_soft for prior in guide.knowledge.priors):
        return tuple(front)

    def objectives(point: Alternative) -> Floats:
        log_error = np.mean(np.log(np.maximum(list(point.errors.values()), 1e-300)))
        return np.array([point.equations.size, log_error, guide.charges(point.equations).sum()])

    kept, verdicts = list(front), ranked(identification.judge.verdicts)
    for verdict in sorted(verdicts, key=lambda verdict: round(guide.charges(verdict.sketch.equations).sum())):
        point = Alternative(verdict.sketch.equations, dict(zip(guide.states, verdict.errors.tolist(), strict=True)))
        is_new = not any(np.all(objectives(other) <= objectives(point) + [0, 0.01, 1]) for other in kept)  # noqa: RUF005
        if is_new and identification.is_safe(verdict.sketch):
            kept.append(point)
        if len(kept) == len(front) + _SOFT_POINTS:
            break
    return tuple(sorted(kept, key=lambda point: point.equations.size))


def _curvature(equations: Equations, recording: Recording, rows: Ints) -> Floats:
    """(rows, states): by how much the mean slope of a step exceeds the rate halfway between its ends.

    A search without priors would fit that, and so seem to contradict a true differential equation.
    """
    track = recording.track
    if not equations.continuous:
        return np.zeros((len(rows), track.state_count))
    moves = predict(equations, track, rows, np.ones_like(rows)).states - track.states[rows]
    rates = Program.compile(equations.right_sides, [variable(name) for name in recording.names])
    halfway = np.hstack([track.states[rows] + moves / 2, track.inputs[rows]])
    return np.nan_to_num(moves / track.values[rows, -1:] - rates(halfway.T).T)


def _warn_of_conflicts(guide: Guide, equations: Equations, recording: Recording, settings: Settings) -> None:
    """A short search without priors, on one-step error, shows what the data would have said."""
    for name in guide.knowledge.states:
        state, change = guide.states.index(name), change_of(equations, name)
        demands = guide.demands(state, change.variables())
        rows = recording.rows(order_of(demands.leaves))
        rows = rows[:: 1 + len(rows) // _REFERENCE_ROWS]
        if not demands.hard or len(rows) == 0:
            continue
        regressors = Regressors(recording, name, demands.leaves)
        points, features = recording.read(demands.leaves, rows), Program.compile(regressors.features, demands.leaves)
        target = recording.changes(rows)[:, state] - _curvature(equations, recording, rows)[:, state]
        problem = Problem.regression(features(points), target, None, settings.grammar, regressors.angles)
        free = search(problem, None, Budget(_REFERENCE_WORK), settings.seed, settings.method)[0].best
        warn_of_conflicts(demands, lambda at: free(features(at)), demands.function(change), points, target)  # noqa: B023
