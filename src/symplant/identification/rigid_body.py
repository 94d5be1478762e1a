"""A body whose attitude is a quaternion: its kinematics, and the terms that Newton's and Euler's laws can have.

Under an autopilot, any other term would more likely describe the autopilot than the body.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.data import Data
from symplant.expr import Expr, call, total, variable
from symplant.identification import states
from symplant.identification.candidate import ONE, Candidate, Hidden, Role, Term
from symplant.identification.kinematics import UNEXPLAINED
from symplant.identification.penalty import menu_price
from symplant.identification.problem import ROUGH, Problem
from symplant.identification.weak_form import SAMPLES, Choice, WeakForm, rate_of, sparse_fit
from symplant.statespace.rotation import quaternion_rates, rotation_matrix, spin_of, turned

_UNITS = (1.0, -1.0, math.pi / 180, -math.pi / 180)  # of an angular velocity, in radians a second
_UNEXPLAINED_SPIN = 0.5  # of its variance; a body may hardly turn about one axis
_LAGS = (1.5, 3, 6, 12)  # rows, by which motors may follow their commands
_CLEAR = 30.0  # of the score
_CALM = 1e-4  # of the variance of a state's steps: what is left for disturbances if its equation is right to 1%
_ALIKE = 2.0  # the most by which the sizes of inputs differ that act together


def with_rigid_body(problem: Problem, courses: Mapping[str, Floats], first: Candidate) -> Candidate:
    """Unchanged if no three signals are the quaternion's angular velocity."""
    data, quaternion = problem.data, list(map(variable, first.template.quaternion))
    motors = _alike(data, problem.controls)
    lagged = {f"{name} {rows}": _lagged(data, name, rows) for name in motors for rows in _LAGS}
    weak = WeakForm(data, {**courses, **lagged}, first.noise.sensor, True)
    if (
        not len(weak)
        or (
            found := _angular_velocity(
                weak, quaternion, [name for name in data.names if name not in first.template.quaternion]
            )
        )
        is None
    ):
        return first
    spin, in_body = found
    body = _Body(problem, weak, quaternion, spin, [name for name in data.states if first.offered.get(name)])
    for name, side in [
        *zip(first.template.quaternion, quaternion_rates(quaternion, spin, in_body), strict=True),
        *body.positions.items(),
    ]:
        offered = {own: leaves for own, leaves in first.offered.items() if own != name}
        first = replace(first.with_side(name, side), offered=offered) if name in first.offered else first
    lags = [0.0, *_LAGS * bool(motors and first.offered)]
    fits = {
        (rows, power): body.fitted([variable(f"{name} {rows}" if rows else name) for name in motors], power)
        for rows in lags
        for power in (2, 1)
    }
    rows, power = min(
        fits, key=lambda key: sum(own.score for _, own in fits[key].values()) + _CLEAR * bool(key[0]) + (key[1] == 1)
    )
    sources = list(map(variable, motors))
    if rows:
        first, time_constant = states.with_time_constant(first, rows, data)
        for place, name in enumerate(motors):
            first, lag = states.with_state(
                first, Hidden(Role.LAG, name), float(np.nanvar(data.column(sources[place]))), data
            )
            first = states.following(first, lag.name, sources[place], time_constant)
            noise = replace(first.noise, usual={**first.noise.usual, lag.name: first.noise.usual[name]})
            first, sources[place] = replace(first, noise=noise, offered={**first.offered, lag.name: ()}), lag
    renamed = {variable(f"{name} {rows}"): source for name, source in zip(motors, sources, strict=True)}
    menus, terms = dict(first.menus), list(first.terms)
    for name, (bodies, choice) in fits[rows, power].items():
        menus[name] = tuple(own.substitute(renamed) for own in bodies)
        # Under an autopilot, a body without its motors' torques can simulate better than the true one.
        has_torque = bool(motors) and name in body.turning
        terms += [
            Term(name, menus[name][place], choice.weights[place], is_kept=has_torque and place == 0)
            for place in np.flatnonzero(choice.chosen).tolist()
        ]
    return _calmed(problem, replace(first, menus=menus, terms=tuple(terms)))


def _calmed(problem: Problem, body: Candidate) -> Candidate:
    """With small disturbances, if the errors are then white.

    A first candidate takes all movement for disturbance. These equations already explain most of it, and the noise of
    so many states would take more rounds to come down from there than an estimate gets.
    """
    noise, is_open = body.noise, {name for name, leaves in body.offered.items() if leaves} - body.menus.keys()
    process = {name: own if name in is_open else _CALM * own for name, own in noise.process.items()}
    fit = problem.fit(replace(body, noise=replace(noise, process=process)), problem.likelihood, ROUGH)
    return fit.candidate if fit and fit.is_white else body


def _angular_velocity(
    weak: WeakForm, quaternion: Sequence[Expr], names: Sequence[str]
) -> tuple[list[Expr], bool] | None:
    """Three signals, perhaps scaled, and whether they are in the body's frame."""
    options = [(name, unit) for name in names for unit in _UNITS]
    columns, best = weak.columns([unit * variable(name) for name, unit in options]), (math.inf, list[Expr](), True)
    for in_body in (True, False):
        spins = weak.columns(spin_of(quaternion, [rate_of(part.name) for part in quaternion], in_body))
        left = np.array([np.sum((columns - own) ** 2, axis=1) for own in spins])
        picks = [options[place] for place in np.argmin(left, axis=1)] if options else []
        if len({name for name, _ in picks}) == 3 and (error := left.min(axis=1).sum()) < min(
            0.99 * best[0], _UNEXPLAINED_SPIN * np.sum(spins**2)
        ):
            best = error, [variable(name) if unit == 1 else unit * variable(name) for name, unit in picks], in_body
    return best[1:] if best[1] else None


def _alike(data: Data, names: Sequence[str]) -> list[str]:
    """The largest group of three or more inputs that are of one size and never negative, as a drone's motors are."""
    sizes = {
        name: np.nanmean(own) for name in names if np.nanmin(own := data.column(variable(name))) >= 0 < np.nanstd(own)
    }
    groups = [[name for name, size in sizes.items() if least <= size <= _ALIKE * least] for least in sizes.values()]
    return max((group for group in groups if len(group) > 2), key=len, default=[])


def _lagged(data: Data, name: str, rows: float) -> Floats:
    from scipy.signal import lfilter

    kept, column = math.exp(-1 / rows), data.column(variable(name))
    pieces = np.split(np.nan_to_num(column, nan=float(np.nanmean(column))), data.stretches[0][1:])
    return np.concatenate([piece[0] + lfilter([0, 1 - kept], [1, -kept], piece - piece[0]) for piece in pieces])


@dataclass(frozen=True)
class _Body:
    problem: Problem
    weak: WeakForm
    quaternion: Sequence[Expr]
    spin: Sequence[Expr]
    states: Sequence[str]  # those whose equations are open

    @cached_property
    def matrix(self) -> list[list[Expr]]:
        return rotation_matrix(self.quaternion)

    @cached_property
    def turning(self) -> list[str]:
        return [own.variables()[0].name for own in self.spin]

    @cached_property
    def others(self) -> list[str]:
        return [name for name in self.states if name not in self.turning and variable(name) not in self.quaternion]

    @cached_property
    def positions(self) -> dict[str, Expr]:
        """The states whose rate is a velocity in the world, or one in the body turned into the world."""
        speeds = [
            *map(variable, self.others),
            *(own for vector in _triples(self.others) for own in turned(self.matrix, vector)),
        ]
        columns, found = self.weak.columns(speeds), {}
        for name, rate in zip(self.others, self.weak.columns(list(map(rate_of, self.others))), strict=True):
            left = np.sum((columns - rate) ** 2, axis=1)
            if left.min() < 2 * UNEXPLAINED * (rate @ rate):
                found[name] = speeds[int(np.argmin(left))]
        return found

    def fitted(self, motors: Sequence[Expr], power: int) -> dict[str, tuple[list[Expr], Choice]]:
        """For each speed, the terms on offer and the best choice of them."""
        pushes = [call("square", motor) if power == 2 else motor for motor in motors]
        taken = {leaf.name.rsplit(" ", 1)[0] for leaf in motors} | {leaf.name for leaf in motors} | set(self.turning)
        others = [name for name in self.problem.controls if name not in taken]
        speeds = [name for name in self.others if name not in self.positions]
        # Where no position says in which frame the velocity is, both are on offer.
        is_in_world = any(own.is_variable for own in self.positions.values())
        is_in_body = any(not own.is_variable for own in self.positions.values())
        to_body, spins = list(zip(*self.matrix, strict=True)), list(map(variable, self.turning))
        airflow = [
            own
            for vector in _triples(speeds)
            for own in [*turned(to_body, vector)] * (not is_in_body) + vector * (not is_in_world)
        ]
        forces, pulls = [*map(variable, others), *[total(pushes)] * bool(pushes)], list[Expr]()
        if not is_in_body:
            pulls += [row[2] * force for row in self.matrix for force in forces]
            pulls += [own for vector in _triples(others) for own in turned(self.matrix, vector)]
        if not is_in_world:
            pulls += [*forces, *self.matrix[2], *(spin * variable(speed) for spin in spins for speed in speeds)]
        fits = {}
        for name in (name for name in self.states if name in speeds or name in self.turning):
            own, torques = variable(name), list[Expr]()
            if name in speeds:
                bodies = [ONE, own, own * call("abs", own), *pulls]
            else:
                first, second = (spin for spin in spins if spin != own)  # Euler's term, about principal axes
                bodies = [ONE, own, *map(variable, others), *airflow, first * second]
                torques = self._torques(name, bodies, pushes)
            bodies = list(dict.fromkeys([*torques, *bodies]))
            prices = np.full(len(bodies), menu_price(len(bodies), SAMPLES))
            prices[: bool(torques)] = -np.inf
            fits[name] = bodies, sparse_fit(self.weak.columns(bodies), self.weak.columns([rate_of(name)])[0], prices)
        return fits

    def _torques(self, name: str, bodies: Sequence[Expr], pushes: Sequence[Expr]) -> list[Expr]:
        """The motors together, each with the sign of its effect. Unless the effects are of one size, each alone too."""
        if not pushes:
            return []
        columns = self.weak.columns([*pushes, *bodies])
        units = np.maximum(np.linalg.norm(columns, axis=1), 1e-300)
        effects = (np.linalg.lstsq(columns.T / units, self.weak.columns([rate_of(name)])[0])[0] / units)[: len(pushes)]
        shares = effects / max(np.abs(effects).max(), 1e-300)
        signed = sorted(
            ((share < 0, push) for share, push in zip(shares, pushes, strict=True) if abs(share) > 0.25),
            key=lambda own: own[0],
        )
        together = total(-push if is_negative else push for is_negative, push in signed)
        is_uneven = np.any((np.abs(shares) > 0.25) & (np.abs(shares) < 0.6))
        return [together, *pushes] if is_uneven else [together]


def _triples(names: Sequence[str]) -> list[list[Expr]]:
    """Vectors, taken to stand side by side in the log."""
    return [list(map(variable, names[first : first + 3])) for first in range(0, len(names) - 2, 3)]
