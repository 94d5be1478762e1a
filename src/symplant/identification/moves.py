"""The structures that are one hidden state away from a candidate. Each contains the model that it starts from."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from symplant.estimation.data import Data
from symplant.estimation.residuals import are_white
from symplant.expr import Expr, call, derivative, variable
from symplant.identification import hidden
from symplant.identification.candidate import ONE, Candidate, Term
from symplant.identification.criterion import usual_horizon
from symplant.identification.history import delayed, delays_of
from symplant.identification.library import terms_of
from symplant.identification.problem import Fit, Problem
from symplant.identification.stops import with_overflow, with_stop

_RESONANCES = (3.0, 8.0)  # their frequencies to begin with, times the time constant of the lag before them
_DEAD_ZONE, _SATURATION = 0.2, 0.7  # of an input's largest values, to begin with
_QUICK = 2.0  # rows: a sensor that settles sooner may have no lag at all
_MOST_HIDDEN = 4  # beyond this, no more moves are tried on the hidden states that there are


def first_moves(problem: Problem, fit: Fit, one_at_a_time: bool, stated_delays: Collection[str]) -> Iterator[Candidate]:
    """A slope for the states that have none, and a lag for the inputs that have none."""
    data, candidate, template = problem.data, fit.candidate, fit.candidate.template
    speeds = hidden.speeds_of(candidate)
    taken = {*speeds, *speeds.values(), *template.quaternion, *template.outputs}
    taken |= problem.priors.rated_states
    plain = [name for name in template.states if name in candidate.offered and name not in taken]
    # A state whose errors are white lacks nothing, and its slope would only become ever quicker.
    innovations = dict(zip(template.states, fit.predictions.innovations.T, strict=True))
    if not one_at_a_time:
        plain = [name for name in plain if not are_white(innovations[name][:, None])] or plain
    # What looked like a dead time may be the lag itself, in whole or in part.
    delays = {name: own for name, own in delays_of(candidate).items() if own > 0 and name not in stated_delays}
    start = delayed(candidate, {name: own // 2 for name, own in delays.items()})
    rows = max(1.5, max(delays.values(), default=0) / 2 or usual_horizon(data) / 10)
    for names in [[name] for name in plain] if one_at_a_time else [plain] * bool(plain):
        yield hidden.with_slopes(start, names, data, rows)
    lagged = hidden.lags_of(start).values()
    used = start.system.variables()
    bare = [leaf for leaf in _sources(problem, start) if leaf not in lagged and (leaf in used or not start.terms)]
    for group in [[leaf] for leaf in bare] if one_at_a_time else [bare] * bool(bare):
        yield hidden.with_lags(start, group, rows, data)
        yield from _behind_limits(start, group, rows, data)


def _behind_limits(candidate: Candidate, sources: Sequence[Expr], rows: float, data: Data) -> Iterator[Candidate]:
    """The lags may follow a dead zone or a saturation: of the inputs in which the terms are bent, or else of all."""
    bent, terms = set[Expr](), dict[tuple[str, Expr], Term]()
    for term in candidate.terms:
        body = candidate.numeric(term.body)
        for source in (
            own for own in sources if own in derivative(body, own).variables() or call("sign", own) in body.nodes()
        ):
            bent.add(source)
            term = term._replace(body=terms_of(source * body.substitute({source: ONE}))[0][1])
        terms.setdefault(term[:2], term)
    lagged = hidden.with_lags(candidate.with_terms(terms.values()), sources, rows, data)
    for share, is_dead_zone in ((_DEAD_ZONE, True), (_SATURATION, False)):
        grown = lagged
        for name, source in hidden.lags_of(lagged).items():
            if source in (bent or sources):
                reach = float(np.nanquantile(np.abs(data.column(source)), 0.98))
                grown = hidden.with_limited_source(grown, name, share * reach, is_dead_zone)
        yield grown


def further_moves(problem: Problem, fit: Fit, stated_delays: Collection[str]) -> Iterator[Candidate]:
    """A second lag behind or beside one, a resonance, a lag that fills and drains like a tank, and hysteresis."""
    data, candidate, template = problem.data, fit.candidate, fit.candidate.template
    if template.hidden:
        yield from filter(None, (hidden.without_own_lag(candidate, name, data, _QUICK) for name in template.states))
    if len(template.hidden) >= _MOST_HIDDEN:
        return
    lags = hidden.lags_of(candidate)
    for name, source in lags.items():
        rows = hidden.rows_of(candidate, name, data)
        if variable(name) not in lags.values() and rows > 2 and hidden.is_plain_lag(candidate, name):
            shortened = hidden.with_rows(candidate, name, 0.7 * rows, data)
            yield hidden.with_lags(shortened, [variable(name)], 0.3 * rows, data)
        if source.name not in template.inputs:
            continue
        if len(template.hidden) == 1 and template.continuous and hidden.is_plain_lag(candidate, name):
            undelayed = delayed(candidate, {source.name: 0}) if source.name not in stated_delays else candidate
            for frequency in sorted({min(ratio / rows, 1.0) for ratio in _RESONANCES}):
                yield hidden.with_resonance(undelayed, name, frequency / data.dt, data)
        if template.outputs and list(lags.values()).count(source) == 1:
            other = rows * 10 if rows < usual_horizon(data) / 10 else rows / 10
            grown = hidden.with_lags(candidate, [source], other, data, takes_over=False)
            yield grown.with_terms(
                [*grown.terms, *(Term(own, variable(grown.template.hidden[-1])) for own in template.outputs)]
            )
        if len(lags) == 1 and hidden.is_plain_lag(candidate, name) and not template.outputs:
            level = float(np.quantile(fit.courses[name], 0.9))
            yield with_stop(candidate, name, "min", level, False, data.dt)
            if fit.ranges[name][0] > 0:
                yield (drained := hidden.with_drain(candidate, name))
                yield with_overflow(with_stop(drained, name, "min", level**2, False, data.dt), name)
    if not any("_hysteresis" in name for name in template.hidden):
        for position, speed in hidden.speeds_of(candidate).items():
            if candidate.offered.get(speed):
                low, high = fit.ranges[position]
                yield hidden.with_hysteresis(candidate, variable(speed), [speed], (high - low) / 6, data)


def drifting(problem: Problem, fit: Fit) -> Iterator[Candidate]:
    """With a slow disturbance in each equation of motion that has an input."""
    candidate, data = fit.candidate, problem.data
    for name in fit.candidate.template.states:
        forced = hidden.speeds_of(fit.candidate).get(name, name)
        if (
            forced in fit.candidate.template.dynamic
            and fit.candidate.offered.get(forced)
            and forced not in set(fit.candidate.template.states) - {name}
        ):
            candidate = hidden.with_drift(candidate, forced, usual_horizon(data) / 3 + 2, data)
    if candidate is not fit.candidate:
        yield candidate


def seen_through_outputs(problem: Problem, first: Candidate) -> list[Candidate]:
    """No sensor reads a state. Each reads a function of the inputs, and of their lags, integrals or hysteresis."""
    data, sources = problem.data, _sources(problem, first)
    direct = [variable(leaf.name, leaf.shift - (not problem.loops[leaf.name].acts_at_once)) for leaf in sources]
    for name in data.states:
        first = hidden.as_output(first, name, direct)
    integrated = lagged = hidden.with_lags(first, sources, usual_horizon(data) / 8 + 1, data, takes_over=False)
    for source in sources:
        integrated = hidden.with_integral(integrated, source, data)
    if any(np.nanmin(data.column(source)) < 0 < np.nanmax(data.column(source)) for source in sources):
        # A sensor that loses the sign has no linear part from which a selection could begin. Nor may the lags be
        # disturbed, or the filter would follow the readings on to the wrong sign.
        bends = (Term(name, call("square", variable(lag))) for name in data.states for lag in lagged.template.hidden)
        calm = replace(lagged.noise, process=dict.fromkeys(lagged.noise.process, 0.0))
        lagged = replace(lagged, terms=(*lagged.terms, *bends), noise=calm)
    starts = [lagged, integrated] * bool(sources)
    for speed in sources if len(sources) == 1 else ():
        if (reversals := np.count_nonzero(np.diff(np.nan_to_num(column := data.column(speed)) > 0))) > 1:
            stroke = float(np.nansum(np.abs(column))) * hidden.step_of(first, data) / reversals
            starts.append(hidden.with_hysteresis(first, speed, [], stroke / 6, data))
    return [
        own.with_terms([*own.terms, *(Term(name, leaf) for name in data.states for leaf in own.offered[name])])
        for own in starts
    ]


def _sources(problem: Problem, candidate: Candidate) -> list[Expr]:
    """The inputs that move, each at its dead time."""
    leaves = dict.fromkeys(leaf for own in candidate.offered.values() for leaf in own)
    return [leaf for leaf in leaves if leaf.name in problem.controls and np.nanstd(problem.data.column(leaf)) > 0]
