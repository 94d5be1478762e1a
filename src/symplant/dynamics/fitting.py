"""`fit`: from a log to a model."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from symplant.base.arrays import Bools
from symplant.base.errors import warn
from symplant.base.workers import Deadline, alongside, interruptible, on_cluster
from symplant.dynamics.data import structure
from symplant.dynamics.data.excerpts import excerpt, excerpt_rows
from symplant.dynamics.data.preparation import Prepared, TooFewSamples, prepare
from symplant.dynamics.data.recording import Recording, order_of
from symplant.dynamics.data.slips import SLIPS, slips
from symplant.dynamics.data.splitting import reserved_rows, usual_horizon
from symplant.dynamics.equations import Equations
from symplant.dynamics.evaluation import Evaluation, evaluate_track
from symplant.dynamics.guided.briefing import guided, with_knowledge_read
from symplant.dynamics.guided.certification import certified, sound_equations, with_soft_points
from symplant.dynamics.linear import linear_model
from symplant.dynamics.model import Model
from symplant.dynamics.multistep.sketch import Sketch
from symplant.dynamics.selective import HARMFUL, SelectiveFit
from symplant.dynamics.settings import Settings
from symplant.dynamics.terms.alternatives import front_of, uncertainty_of
from symplant.dynamics.terms.finishing import finished
from symplant.dynamics.terms.growth import shrink
from symplant.dynamics.terms.identification import Identification
from symplant.logs import Log

_UNSTABLE = (
    "the plant amplifies small differences: it is unstable or chaotic, so the model was validated over "
    "{} rows, and longer free runs will part from the measurements"
)


def fit(log: Log, **options: Any) -> Model:
    """Learn a model of a log. The keywords mirror the options of `symplant fit`; see docs/fitting.md.

    order, delay, continuous: the form of the equations.
    method, functions, terms, depth: the search, and what it may write.
    select, samples, n0, ns, nr, ni, initial, holdout, holdout_ratio, threshold, stop: which samples to learn from.
    priors, start: statements that the model has to obey, and a model to build on; see docs/priors.md.
    effort, seconds, seed, jobs, cluster: how long, how repeatable, and on which cores.
    """
    settings = with_knowledge_read(Settings.of(options))
    # A threaded BLAS would compete with the runs, and its sums would depend on the number of cores.
    with interruptible(), threadpool_limits(1), on_cluster(settings.cluster):
        return fit_prepared(prepare(log, settings.continuous, settings.jobs), settings)


def fit_prepared(
    prepared: Prepared, settings: Settings, earlier: Equations | None = None, unread: Collection[str] = ()
) -> Model:
    """`earlier` is a model of the same system, for the search to go on from. No equation reads the `unread` states."""
    if settings.priors or settings.start:
        settings = guided(settings, prepared, _split(prepared.recording, settings.seed)[0])
    if settings.is_selective:
        model = _fit_on_selection(prepared, settings)
    else:
        model = _fit_for_simulation(prepared, settings, Sketch.of(earlier) if earlier else None, unread)
    return certified(model, prepared.recording, settings)


def _split(recording: Recording, seed: int) -> tuple[Recording, Bools]:
    """The recording to work on, and the rows that are kept from it for the estimate."""
    reserved = reserved_rows(recording.track, seed)
    return replace(recording, track=recording.track.within(~reserved)), reserved


def _fit_for_simulation(whole: Prepared, settings: Settings, earlier: Sketch | None, unread: Collection[str]) -> Model:
    """Slips show only beside a model. If they turn out to have misled the search, it starts again without them."""
    rows = np.arange(len(whole.log)) if settings.select == "all" else excerpt_rows(whole.recording, settings.seed)
    deadline = Deadline(settings.seconds)
    for may_start_again in (True, False):
        prepared = excerpt(whole, rows)
        working, reserved = _split(prepared.recording, settings.seed)
        plans = [plan.without(unread) for plan in plans_for(prepared.log, working, settings)]
        identification = Identification(working, plans, settings, deadline, earlier)
        if not may_start_again or deadline.is_past():
            break
        slipped, have_misled = slips(identification.best.sketch.equations, prepared.recording)
        whole = whole.broken_at(rows[slipped], SLIPS) if len(slipped) else whole
        if not have_misled:
            break
    prepared, horizon = excerpt(whole, rows), identification.rules.horizon
    estimating = partial(_estimate, prepared, working, reserved, identification.best.sketch.equations, horizon)
    _, estimate = alongside(partial(identification.extend_to, prepared.recording), estimating, settings.jobs)
    return _completed(identification, whole, estimate)


def _completed(identification: Identification, whole: Prepared, estimate: Evaluation | None) -> Model:
    settings, horizon = identification.settings, identification.rules.horizon
    fill_front = partial(shrink, identification.judge, identification.best, identification.deadline)
    equations, _ = alongside(partial(finished, identification, whole.recording), fill_front, settings.jobs)
    equations = sound_equations(identification, equations)
    front, uncertainty = alongside(
        partial(front_of, identification, equations), partial(uncertainty_of, identification, estimate), settings.jobs
    )
    return replace(
        model_of(whole, equations, horizon),
        front=with_soft_points(front, identification),
        baseline=linear_model(equations, identification.recording.complete),
        uncertainty=uncertainty,
        estimate=estimate,
        notes=(_UNSTABLE.format(horizon),) if identification.rules.is_unstable else (),
    )


def _fit_on_selection(prepared: Prepared, settings: Settings) -> Model:
    working, reserved = _split(prepared.recording, settings.seed)
    plan = selection_plan(prepared.log, working, settings)
    horizon = usual_horizon(working.track, 1)
    selective = SelectiveFit(plan, settings)
    equations = selective.run(lambda equations: model_of(prepared, equations, horizon))
    if len(harmful := selective.expelled_rows()):
        prepared = replace(prepared, set_aside=prepared.set_aside | {HARMFUL: harmful})
        warn(f"set aside {len(harmful)} of the selected {HARMFUL}, the first at {prepared.log.where(harmful[0])}")
    return replace(
        model_of(prepared, equations, horizon),
        baseline=linear_model(equations, prepared.recording.complete),
        estimate=_estimate(prepared, working, reserved, equations, horizon),
        selected=selective.selected_rows(),
    )


def plans_for(log: Log, recording: Recording, settings: Settings, strided: bool = True) -> list[structure.Plan]:
    guide = settings.guide
    strided = strided and (guide is None or guide.allows_strides)
    plans = structure.plans(recording, settings.orders(log.roles), settings.delays(log.roles), strided, settings.jobs)
    plans = plans if guide is None else list(map(guide.widened, plans))
    order = max(order_of(taps) for taps in plans[0].taps)
    if len(recording.rows(order)) < 2:
        raise TooFewSamples(
            f"the order and delay ask for {order + 1} complete rows in a row, and the log has too few such stretches"
        )
    return plans


def selection_plan(log: Log, recording: Recording, settings: Settings) -> structure.Plan:
    """The regressors that samples consist of. If the order is open, a quick fit on all rows settles it."""
    plans = plans_for(log, recording, settings, strided=False)
    if len(plans) == 1:
        return plans[0]
    quick = Identification(recording, plans, replace(settings, effort=0.25, seconds=None), Deadline(None))
    sides = quick.best.sketch.equations.right_sides
    taps = [
        tuple(dict.fromkeys([*shortest, *side.variables()]))
        for shortest, side in zip(plans[0].taps, sides, strict=True)
    ]
    return replace(plans[0], taps=tuple(taps))


def model_of(prepared: Prepared, equations: Equations, horizon: int) -> Model:
    set_aside = {reason: rows.tolist() for reason, rows in prepared.set_aside.items()}
    return Model(prepared.log.roles, equations, prepared.log.dt, {}, prepared.ranges, horizon, set_aside=set_aside)


def _estimate(
    prepared: Prepared, working: Recording, reserved: Bools, equations: Equations, horizon: int
) -> Evaluation | None:
    """The error on the reserved rows. The rows just before them serve as history, and are not scored."""
    history = equations.history_rows
    near = np.convolve(reserved, np.ones(history + 1))[history:] > 0
    track = prepared.recording.complete.within(near)
    firsts, lasts = track.stretches
    if not np.any(lasts - firsts >= history + equations.stride):
        return None
    model = replace(model_of(prepared, equations, horizon), baseline=linear_model(equations, working.complete))
    return evaluate_track(model, prepared.log, track, horizon, None)
