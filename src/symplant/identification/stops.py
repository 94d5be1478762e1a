"""End stops: levels that a state is driven against and does not pass."""

from collections.abc import Iterator

import numpy as np

from symplant.estimation.data import Data
from symplant.estimation.noise import Noise
from symplant.expr import Expr, call, number, variable
from symplant.identification.candidate import Candidate

_LEAST_STAY = 8  # rows
_LEAST_SHARE = 0.02  # of the rows, beside which a few readings near an extreme are chance


def end_stops(data: Data, sensor: dict[str, float]) -> Iterator[tuple[str, str, float, bool]]:
    """The extremes at which a state stays while its inputs change: its name, min or max, the level, and exactness."""
    for name, column in zip(data.states, data.measured.T, strict=True):
        for op, side in (("min", column), ("max", -column)) if name not in data.periods and data.inputs else ():
            level = float(np.nanmax(side))
            is_exact = bool(np.count_nonzero(side == level) >= _LEAST_STAY)
            reach = 0.0 if is_exact else 3 * np.sqrt(sensor[name])
            level = (
                level
                if is_exact
                else float(np.median(side[side > np.nanquantile(side, 1 - _LEAST_SHARE / 4) - 2 * reach]))
            )
            is_at = np.abs(side - level) <= reach
            stays = np.flatnonzero(is_at[:-2] & is_at[1:-1] & is_at[2:])
            # A coarse sensor repeats its largest reading too, but no more often than the next one.
            below = np.max(side[side < level], initial=-np.inf) if is_exact else level - 3 * reach
            is_pile = np.count_nonzero(is_at) > 3 * np.count_nonzero(np.abs(side - below) <= reach)
            is_pushed = len(stays) and np.any(
                np.ptp(data.applied[stays], axis=0) > 0.1 * np.nanstd(data.applied, axis=0)
            )
            if (
                is_pile
                and is_pushed
                and max(_LEAST_STAY, _LEAST_SHARE * len(data) * (not is_exact)) <= len(stays) < 0.7 * len(data)
            ):
                yield name, op, level if op == "min" else -level, is_exact


def with_end_stops(candidate: Candidate, data: Data, are_exact: bool) -> Candidate:
    """With those that the log shows and that the equations do not have yet: the ones that the readings hold exactly, or
    the others."""
    for name, op, level, is_exact in end_stops(data, dict(Noise.of(data, False).sensor)):
        if (
            is_exact == are_exact
            and name in candidate.offered
            and all(stop.op != op for stop in stops_of(candidate.template[name]))
        ):
            candidate = with_stop(candidate, name, op, level, is_exact, data.dt)
    return candidate


def with_stop(candidate: Candidate, name: str, op: str, level: float, is_exact: bool, dt: float) -> Candidate:
    """A differential equation closes in on the level at no more than the distance that is left in each step."""
    grown, limit = (candidate, number(level)) if is_exact else candidate.with_constant(level)
    if candidate.template.continuous and name in candidate.template.dynamic:
        limit = (limit - variable(name)) / float(f"{dt:.2g}")
    return grown.with_side(name, call(op, grown.template[name], limit))


def without_stop(candidate: Candidate, name: str, stop: Expr) -> Candidate:
    return candidate.with_side(name, candidate.template[name].substitute({stop: stop.args[0]}))


def stops_of(side: Expr) -> list[Expr]:
    """The outer calls of min and max, from the outside in."""
    return [side, *stops_of(side.args[0])] if side.op in ("min", "max") else []
