"""`fit`: from a log to a model."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from symplant.base.errors import SymplantError
from symplant.base.files import PathLike
from symplant.base.workers import interruptible, on_cluster
from symplant.estimation.warmup import with_start_noise
from symplant.expr.tree import split_weight
from symplant.identification.brief import Brief
from symplant.identification.candidate import Candidate, Term
from symplant.identification.cleaning.preparation import Prepared, TooFewSamples, check_roles, prepare
from symplant.identification.conflicts import warn_of_contradicted_priors
from symplant.identification.constraints import Priors
from symplant.identification.known_terms import check_start, with_start
from symplant.identification.pipeline import Pipeline
from symplant.identification.refitting import first_estimate
from symplant.identification.selective import fitted_on_selection
from symplant.identification.settings import Counts, Settings
from symplant.logs import Log, Roles
from symplant.model.completion import fields_of
from symplant.model.model import Model, load_for
from symplant.priors.sources import Sources, read_lines
from symplant.statespace.system import System, without_limits

_EVEN_ENOUGH = 0.1  # of a step: beyond such jitter, difference equations would be compared on a log that is not theirs


def fit(
    log: Log,
    *,
    order: Counts = None,
    delay: Counts = None,
    continuous: bool | None = None,
    discrete: bool | None = None,
    hidden: int | str | None = None,
    priors: Sources = None,
    start: Model | PathLike | None = None,
    method: str | None = None,
    functions: str | Iterable[str] | None = None,
    terms: int | None = None,
    depth: int | None = None,
    effort: float | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    select: str | None = None,
    samples: int | None = None,
    n0: int | None = None,
    ns: int | None = None,
    nr: int | None = None,
    ni: int | None = None,
    initial: str | None = None,
    holdout: str | None = None,
    holdout_ratio: float | None = None,
    threshold: float | Mapping[str, float] | None = None,
    stop: Callable[[Model], bool] | None = None,
    **others: Any,
) -> Model:
    """Learn the equations of a machine from its log. Left to itself, it chooses their form too.

    continuous: differential equations. order, discrete: difference equations, of so many samples or of as many as pay.
    hidden: the number of states that are not measured, or "auto". delay: known dead times in rows, as `{"u": 5}`.
    priors, start: statements that the model has to obey, and a model to build on; see docs/priors.md.
    method, functions, terms, depth: the symbolic search, and what terms may be written.
    effort, seconds, seed, jobs, cluster: how long, how repeatable, and on which cores.
    select, samples, n0, ns, nr, ni, initial, holdout, holdout_ratio, threshold, stop: learn from a few selected
        samples; see docs/selection.md.

    The result is a `Model`, with its expected error, the standard errors of its constants and a front of alternatives.

    >>> import numpy as np, symplant
    >>> print(symplant.fit(symplant.read({"x": 3 * np.exp(-0.2 * np.arange(30))}, states="x", dt=0.1)))
    rate(x) = -2*x
    """
    options = {name: value for name, value in locals().items() if name not in ("log", "others")}
    if not isinstance(log, Log):
        raise SymplantError(f"expected a Log, not {type(log).__name__}; make one with symplant.read or symplant.Log")
    settings = with_files_read(Settings.of(options | others), log.roles)
    check_roles(log.roles, settings.continuous and log.dt is None)
    # A threaded BLAS would compete with the runs, and its sums would depend on the number of cores.
    with interruptible(), threadpool_limits(1), on_cluster(settings.cluster):
        return fit_prepared(prepare(log, needs_even_clock(settings, log.dt), settings.jobs), settings)


def with_files_read(settings: Settings, roles: Roles) -> Settings:
    """With the files that the options name read once. A start, or a prior on a rate, settles the form."""
    start = load_for(settings.start, roles) if isinstance(settings.start, str | os.PathLike) else settings.start
    if start is not None and not isinstance(start, Model):
        raise SymplantError(f"start must be a model or the path of one, not {start!r}")
    lines = read_lines([settings.priors, settings.prior])
    settings = replace(settings, prior=None, priors=lines, start=start)
    if start is not None and start.equations.continuous and not settings.discrete:
        return replace(settings, continuous=True)
    return settings


def needs_even_clock(settings: Settings, dt: float | None) -> bool:
    is_discrete_start = settings.start is not None and not settings.start.equations.continuous
    return not settings.continuous and (
        not settings.is_form_open or settings.is_selective or is_discrete_start or dt is None
    )


def priors_of(settings: Settings, roles: Roles, ranges: Mapping[str, tuple[float, float]], dt: float | None) -> Priors:
    hidden = settings.start.hidden if settings.start else ()
    frame = System(roles.states, roles.inputs, (), not needs_even_clock(settings, dt), hidden=hidden)
    return Priors.of(settings.priors, frame, ranges, dt)


def pipeline_of(
    prepared: Prepared, settings: Settings, earlier: System | None = None, unread: Iterable[str] = ()
) -> Pipeline:
    """`earlier` is a model of the same machine, whose terms are on offer. No equation reads the `unread` states."""
    log, data = prepared.log, prepared.data
    priors = priors_of(settings, log.roles, prepared.ranges, log.dt)
    priors.refuse_contradictions()
    orders, delays = settings.orders(log.roles), settings.delays(log.roles)
    allows_continuous = not needs_even_clock(settings, log.dt) and min(delays.values(), default=0) >= 0
    is_even = bool(np.all(np.abs(data.steps - data.dt) <= _EVEN_ENOUGH * data.dt))
    allows_discrete = not allows_continuous or (not settings.continuous and is_even and not priors.rated_states)
    needed = max(orders.values(), default=1) + max(delays.values(), default=0)
    if len(data.tile(needed, 1)[0]) < 2:
        raise TooFewSamples(
            f"the order and delay ask for {needed + 1} complete rows in a row, and the log has too few such stretches"
        )
    brief = Brief(
        settings,
        orders,
        delays,
        allows_continuous,
        allows_discrete,
        log.roles.quaternion,
        None,
        _terms(earlier),
        frozenset(unread),
    )
    pipeline = Pipeline(prepared, brief, priors)
    if settings.start is None:
        return pipeline
    frame = System(data.states, data.inputs, (), allows_continuous, data.dt)
    check_start(settings.start.equations, settings.start.dt, frame, log.dt)
    written = with_start(Candidate.empty(frame, settings.start.filter_noise), settings.start.equations)
    if (first := first_estimate(written.system, data, settings.seed, settings.jobs)) is None:
        raise SymplantError("start: its equations are not finite on the log")
    start = replace(written.with_values(first.system.values), noise=with_start_noise(first))
    return replace(pipeline, brief=replace(brief, start=start))


def fit_prepared(
    prepared: Prepared, settings: Settings, earlier: System | None = None, unread: Iterable[str] = ()
) -> Model:
    log = prepared.log
    with np.errstate(all="ignore"):
        pipeline = pipeline_of(prepared, settings, earlier, unread)
        if settings.is_selective:
            result = fitted_on_selection(pipeline, lambda system: bare_model(prepared, system))
        else:
            result = pipeline.identified()
        warn_of_contradicted_priors(pipeline, result)
        return Model(**fields_of(result, log.roles, log.dt, settings.continuous, settings.jobs))


def bare_model(prepared: Prepared, system: System) -> Model:
    """Equations that are still being worked on, as a model that can be simulated."""
    return Model(prepared.log.roles, system, prepared.log.dt, prepared.ranges, is_declared_continuous=system.continuous)


def _terms(system: System | None) -> list[Term]:
    names = system.signals if system else ()
    return [
        Term(name, split_weight(term)[1])
        for name in names
        if system
        for term in without_limits(system.change(name))[0].terms()
    ]
