"""Signals with times of their own, put on one clock: states interpolated, commands held, gaps left out."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Bools, Floats
from symplant.base.errors import SymplantError, warn
from symplant.logs import angles, clock
from symplant.logs.roles import PERIOD_OF_UNIT, Roles
from symplant.logs.signals import Series, Topics
from symplant.logs.table import Batch, Table

# A command sets the step only if it is at most this much slower than the states; beyond, it would hide their motion.
_SLOWEST_COMMAND = 10
_STEPS_TO_SHOW_RATE = 5
_PHASES = 20
_TICKS_TO_CHOOSE_PHASE = 2000


class _Stream(NamedTuple):
    series: Series
    is_state: bool
    step: float
    # The longest silence that is no gap. A command that is sent only when it changes has none.
    silence: float


def wanted_sources(roles: Roles) -> list[str]:
    return [roles.signal(name).source for name in roles.names if name != roles.time]


def aligned_table(source: str, topics: Topics, roles: Roles) -> Table:
    streams = {name: _stream(source, name, topics, roles) for name in roles.names if name != roles.time}
    first = streams[roles.states[0]].series.times
    is_one_clock = all(np.array_equal(stream.series.times, first) for stream in streams.values())
    if roles.dt is None and is_one_clock and (len(first) <= _STEPS_TO_SHOW_RATE or is_steady(np.diff(first))):
        times, bounds = first, np.array([0, len(first)])
        columns = {name: stream.series.values for name, stream in streams.items()}
    else:
        dt = roles.dt or _common_step(streams.values())
        instants = _ticks(source, streams, dt)
        covered = {name: _is_covered(stream, instants, dt) for name, stream in streams.items()}
        kept = np.flatnonzero(np.logical_and.reduce(list(covered.values())))
        if not len(kept):
            raise SymplantError(f"{source}: there is no moment at which all the signals have values")
        times, bounds = instants[kept], clock.bounds_of(np.diff(kept) == 1)
        columns = {name: _resample(name, stream, times, dt, roles) for name, stream in streams.items()}
        silent = dict.fromkeys(streams[name].series.topic for name in streams if not covered[name].all())
        gaps = f"; {len(instants) - len(kept):,} more fall in gaps of {', '.join(silent)} and were left out"
        warn(
            f"{source}: the signals were put on one clock of {dt:.6g} s, states interpolated and inputs held, "
            f"in {len(kept):,} rows from {times[0]:.3f} to {times[-1]:.3f} s{gaps if silent else ''}"
        )
    if roles.time:
        columns[roles.time] = times
    values = list(columns.values())

    def batches(wanted: Sequence[int], verbatim: Collection[int]) -> Iterator[Batch]:
        for start, stop in pairwise(bounds):
            yield Batch([values[index][start:stop] for index in wanted], range(start, stop), is_restart=True)

    return Table(source, list(columns), batches, times=times)


def is_steady(steps: Floats) -> bool:
    """Whether messages come at a fixed rate, so that a silence means that some were lost."""
    if len(steps) < _STEPS_TO_SHOW_RATE:
        return False
    return bool(np.mean(np.abs(steps / clock.typical_step(steps) - 1) <= 0.5) >= 0.8)


def in_order(series: Series) -> Series:
    """The series sorted by time, with the last of any samples that share an instant."""
    if np.all(np.diff(series.times) > 0):
        return series
    order = np.argsort(series.times, kind="stable")
    order = order[np.append(np.diff(series.times[order]) > 0, True)]
    return series._replace(times=series.times[order], values=series.values[order])


def _stream(source: str, name: str, topics: Topics, roles: Roles) -> _Stream:
    signal, is_state = roles.signal(name), name in roles.states
    logged = topics.series[signal.source]
    series = in_order(logged)
    if len(series.times) < 1 + is_state:
        raise SymplantError(f"{source}: {signal.source} has {len(series.times)} samples, which is too few")
    if repeats := len(logged.times) - len(series.times):
        warn(f"{source}: {repeats:,} messages of {series.topic} have the time of another; the last of each was kept")
    values = np.where(np.isfinite(series.values), series.values, np.nan) * (signal.scale or 1)
    steps = np.diff(series.times)
    if is_steady(steps):
        step, silence = clock.typical_step(steps), clock.longest_step(steps)
    elif is_state:
        # The step within which the next sample nearly always comes.
        step = float(f"{np.quantile(steps, 0.9, method='lower'):.3g}")
        silence = max(clock.longest_step(steps), 1.5 * step)
    else:
        step = silence = math.inf
    return _Stream(series._replace(values=values), is_state, step, silence)


def _common_step(streams: Collection[_Stream]) -> float:
    """The step of the slowest signal: anything finer would be made up by interpolation."""
    slowest_state = max(stream.step for stream in streams if stream.is_state)
    return max(stream.step for stream in streams if stream.step <= _SLOWEST_COMMAND * slowest_state * (1 + clock.EVEN))


def _ticks(source: str, streams: dict[str, _Stream], dt: float) -> Floats:
    """An even clock over the time that all signals share, ticking just after the commands arrive.

    Ticks that fell among the jittering arrivals would hold the old command on some rows and the new on others.
    """
    starts = {name: stream.series.times[0] for name, stream in streams.items()}
    stops = {
        name: stream.series.times[-1] + (0 if stream.is_state else stream.step) for name, stream in streams.items()
    }
    late, early = max(starts, key=starts.__getitem__), min(stops, key=stops.__getitem__)
    if starts[late] > stops[early]:
        raise SymplantError(
            f"{source}: {early!r} ends at {stops[early]:.3f} s, before {late!r} starts at {starts[late]:.3f} s"
        )
    instants = clock.ticks(starts[late], stops[early], dt)
    commands = [stream.series.times for stream in streams.values() if not stream.is_state and stream.step < math.inf]
    if not commands or len(instants) < 2:
        return instants
    shifts = dt * np.arange(_PHASES) / _PHASES
    trials = instants[:: 1 + len(instants) // _TICKS_TO_CHOOSE_PHASE] + shifts[:, None]
    ages = np.mean([trials - times[clock.last_sample(times, trials, dt)] for times in commands], axis=(0, 2))
    best = int(np.argmin(ages))
    return instants if ages[best] > ages[0] - 0.05 * dt else clock.ticks(starts[late] + shifts[best], stops[early], dt)


def _is_covered(stream: _Stream, instants: Floats, dt: float) -> Bools:
    times = stream.series.times
    before = clock.last_sample(times, instants, dt)
    # A silence shorter than the step hides no row.
    is_in_gap = np.append(np.diff(times) > max(stream.silence, dt), True)[before]
    if stream.is_state:
        is_fresh = clock.share_of_step(times, instants, before) == 0
    else:
        is_fresh = instants - times[before] < stream.step * (1 - clock.EVEN)
    covered: Bools = ~is_in_gap | is_fresh
    return covered


def _resample(name: str, stream: _Stream, instants: Floats, dt: float, roles: Roles) -> Floats:
    _, times, values, is_euler_angle = stream.series
    before = clock.last_sample(times, instants, dt)
    if not stream.is_state:
        return values[before]
    if is_euler_angle:
        period: float | None = math.tau * abs(roles.signal(name).scale or 1)
    elif name in roles.angles:
        period = PERIOD_OF_UNIT.get(roles.angle_units.get(name) or angles.evident_unit(values, np.diff(values)) or "")
    else:
        period = angles.wrapping_period(values, np.diff(values))
    return clock.interpolate(values, before, clock.share_of_step(times, instants, before), period)
