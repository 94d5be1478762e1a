"""From a log to a recording that is fit to learn from, telling the user what was left out or looks wrong."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Ints
from symplant.base.errors import SymplantError, warn
from symplant.dynamics.data.glitches import screen
from symplant.dynamics.data.recording import Recording
from symplant.dynamics.settings import MAX_SIGNALS
from symplant.dynamics.track import Track
from symplant.logs import Log, Roles, undeclared_angles
from symplant.logs.roles import PERIOD_OF_UNIT

MISSING = "missing cells"
_LEAST_SAMPLES = 3
LARGEST_VALUE = 1e60


class TooFewSamples(SymplantError):
    """More rows might mend this, so a learner waits for them."""


@dataclass(frozen=True)
class Prepared:
    log: Log  # on the clock that the model will have, with every angle declared
    recording: Recording
    set_aside: dict[str, Ints]
    tell: Callable[[str], None]

    def noting(self, reason: str, rows: Ints) -> "Prepared":
        """With these rows on record as set aside, which the user is told."""
        count = f"1 row ({reason.removesuffix('s')})" if len(rows) == 1 else f"{len(rows)} rows ({reason})"
        self.tell(f"set aside {count}, {'the first ' * (len(rows) > 1)}at {self.log.where(rows[0])}")
        return replace(self, set_aside=self.set_aside | {reason: rows})

    def broken_at(self, rows: Ints, reason: str) -> "Prepared":
        """These rows no longer follow the rows before them."""
        track = self.recording.track.broken_at(np.isin(np.arange(len(self.log)), rows))
        return replace(self.noting(reason, rows), recording=replace(self.recording, track=track))

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        columns = zip(self.recording.names, self.recording.track.values.T, strict=False)
        return {name: (float(np.fmin.reduce(column)), float(np.fmax.reduce(column))) for name, column in columns}


def prepare(log: Log, continuous: bool, jobs: int | None = None, tell: Callable[[str], None] = warn) -> Prepared:
    if not isinstance(log, Log):
        raise SymplantError(f"expected a Log, not {type(log).__name__}; make one with symplant.read or symplant.Log")
    check_roles(log.roles, continuous and log.dt is None)
    log = _with_angles_declared(log, tell)
    log = log if continuous else log.on_even_clock()
    whole = Track.of(log, log.periods)
    recording = Recording(whole.complete(), log.roles.states, log.roles.inputs, log.periods, continuous)
    _check_values(log, recording)
    set_aside = {}
    if len(lost := np.flatnonzero(whole.follows & ~recording.track.follows)):
        set_aside[MISSING] = np.flatnonzero(np.isnan(whole.values).any(axis=1))
        tell(f"dropped {len(lost)} samples that touch an empty cell, the first at {log.where(set_aside[MISSING][0])}")
    recording, glitches = screen(recording, jobs)
    prepared = Prepared(log, recording, set_aside, tell)
    for reason, rows in glitches.items():
        prepared = prepared.noting(reason, rows)
    for name, (low, high) in prepared.ranges.items():
        if low == high:
            kind = "input" if name in log.roles.inputs else "state"
            tell(f"the {kind} {name!r} never moves from {low:g}, so nothing was learnt about it")
    return prepared


def check_roles(roles: Roles, lacks_time: bool) -> None:
    if len(roles.variables) > MAX_SIGNALS:
        raise SymplantError(f"{len(roles.variables)} states and inputs are over the limit of {MAX_SIGNALS}")
    if lacks_time:
        raise SymplantError("a continuous model needs the time between rows; give dt or a time column")


def _with_angles_declared(log: Log, tell: Callable[[str], None]) -> Log:
    found = undeclared_angles(log)
    if not found:
        return log
    for name in found:
        tell(f"{name!r} looks like an angle that wraps, and was treated as one; write --angles {name} to say so")
    units = {name: unit for name, period in found.items() for unit, turn in PERIOD_OF_UNIT.items() if turn == period}
    log = log.with_values()
    log.roles = replace(log.roles, angles=(*log.roles.angles, *found), angle_units={**log.roles.angle_units, **units})
    log.periods = log.periods | found
    return log


def _check_values(log: Log, recording: Recording) -> None:
    for name, column in zip(recording.names, recording.track.values.T, strict=False):
        if np.isnan(column).all():
            raise TooFewSamples(f"the column {name!r} has no values")
        if np.fmax.reduce(np.abs(column)) > LARGEST_VALUE:
            row = int(np.nanargmax(np.abs(column)))
            raise SymplantError(f"{log.where(row)}: {name!r} is {column[row]:g}, beyond the limit of {LARGEST_VALUE:g}")
    if (count := np.count_nonzero(recording.track.follows)) < _LEAST_SAMPLES:
        raise TooFewSamples(
            f"only {count} complete rows of the log follow another in the same trajectory; "
            f"at least {_LEAST_SAMPLES} are needed"
        )
