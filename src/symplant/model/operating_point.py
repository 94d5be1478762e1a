"""A model near a point of rest: its poles, its static gains, and its step and frequency responses."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError, check_positive
from symplant.base.files import PathLike
from symplant.base.pictures import save_figure
from symplant.base.tables import aligned
from symplant.estimation.held_inputs import taps_of
from symplant.estimation.observer import readings_of
from symplant.expr import Expr, variable
from symplant.expr.program import Program
from symplant.model.record import Record
from symplant.model.response_plots import Responses
from symplant.model.steady_state import rest_of, span_of
from symplant.model.stepping import MAX_EXTENDED

_ROUNDING = 1e-12
_STILL = 1e-7  # of the fastest pole; rounding splits a double integrator's poles by nearly as much
_TIME_CONSTANTS = 6  # in a step response
_TIMES, _FREQUENCIES = 3_000, 400  # in a response
_LISTED_POLES = 12


def operating_point(model: Record, at: Mapping[str, float] | None = None) -> "OperatingPoint":
    """Find where a model rests, and linearise it there.

    model: a `Model`.
    at: values of any states and inputs, by name. The others are solved for, from their usual values in training.
        Inputs move from those only if the states cannot come to rest otherwise.

    The result is an `OperatingPoint`. If there is no rest with the given values, it is the nearest thing to one.

    >>> import symplant
    >>> tank = symplant.Model.from_equations("rate(h) = u - 2*sqrt(h)", inputs="u", dt=0.1)
    >>> point = symplant.operating_point(tank, {"h": 4})
    >>> round(point.values["u"], 6), point.time_constants.round(6).tolist(), point.static_gains.round(6).tolist()
    (4.0, [2.0], [[2.0]])
    """
    if not isinstance(model, Record):
        raise SymplantError(f"an operating point is that of a Model, not {type(model).__name__}")
    values, is_at_rest = rest_of(model, at or {})
    system, state = model.equations.literal, model.equations.state_vector
    if (size := len(state)) > MAX_EXTENDED:
        raise SymplantError(f"{size:,} states and past values are over the limit of {MAX_EXTENDED:,} for a Jacobian")
    taps = taps_of(system.right_sides, system.inputs)
    inputs, stand_ins = [tap.variables()[0] for tap in taps], {tap: variable(f" {tap}") for tap in taps}
    delays = [system.dead_times.get(tap, -tap.shift * (model.dt or 1.0)) for tap in taps]
    motion = [system[name] for name in system.dynamic] if system.continuous else system.motion
    leaves, sides = [*state, *inputs], Expr("", (*motion, *readings_of(system))).substitute(stand_ins).args
    slopes = Program.compile(sides, [*state, *stand_ins.values()]).jacobian(
        np.array([[values[leaf.name]] for leaf in leaves])
    )[:, :, 0]
    if not np.isfinite(slopes).all():
        raise SymplantError(f"the equations have no finite slope at {_listed(values)}; choose another operating point")
    effects = np.abs(slopes) * [span_of(model, leaf.name) or abs(values[leaf.name]) or 1.0 for leaf in leaves]
    slopes[effects < _ROUNDING * effects.max(axis=1, keepdims=True, initial=0.0)] = 0.0
    # A quaternion cannot move along itself, so that direction is no state.
    basis, parts = np.eye(size), np.array([system.dynamic.index(name) for name in system.quaternion], np.int64)
    if len(parts):
        w, x, y, z = (values[name] for name in system.quaternion)
        basis[np.ix_(parts, parts[1:])] = [[-x, -y, -z], [w, -z, y], [z, w, -x], [-y, x, w]]
        basis = np.delete(basis, parts[0], axis=1)
    (a, b), (c, d) = (np.hsplit(rows, [size]) for rows in np.vsplit(slopes, [size]))
    return OperatingPoint(
        model, values, is_at_rest, (basis.T @ a @ basis, basis.T @ b, c @ basis, d), inputs, np.array(delays)
    )


@dataclass(frozen=True, eq=False, repr=False)
class OperatingPoint:
    """The linear model that holds near a point. Times are in seconds, or in rows for a model without a clock.

    values: every state, hidden state and input there, by name.
    is_at_rest: whether the machine stays there.

    >>> import symplant
    >>> spring = symplant.Model.from_equations(["rate(x) = v", "rate(v) = u - 5*x - 2*v"], inputs="u", hidden="v")
    >>> symplant.operating_point(spring).poles.round(6).tolist()
    [(-1+2j), (-1-2j)]
    """

    model: Record
    values: dict[str, float]
    is_at_rest: bool
    _matrices: tuple[Floats, Floats, Floats, Floats]  # A, B, C and D, with an input for each of the taps
    _taps: list[Expr]  # an input for each of its dead times, which so need no states
    _delays: Floats

    @cached_property
    def poles(self) -> Any:
        """Complex, the slowest first. A difference equation's poles z are given as `log(z)/dt`, without those at 0."""
        poles = np.linalg.eigvals(self._matrices[0]).astype(complex)
        if not self.model.equations.continuous:
            poles = np.log(poles[np.abs(poles) > _STILL]) / self._step
        least = _STILL * (np.abs(poles).max(initial=0.0) if self.model.equations.continuous else 1 / self._step)
        real, imaginary = (np.where(np.abs(part) > least, part, 0.0) for part in (poles.real, poles.imag))
        return (real + 1j * imaginary)[np.lexsort([-imaginary, np.abs(imaginary), -real])]

    @property
    def time_constants(self) -> Floats:
        """For each pole: infinite for an integrator, and negative for a mode that grows."""
        with np.errstate(divide="ignore"):
            return 1 / (0.0 - self.poles.real)

    @property
    def is_stable(self) -> bool:
        """Whether no mode grows."""
        return bool(np.all(self.poles.real <= 0))

    @cached_property
    def static_gains(self) -> Floats:
        """(states, inputs): how far the rest moves for each unit of an input. It is infinite through an integrator."""
        a, b, c, d = self._matrices
        is_continuous = self.model.equations.continuous
        rates = a if is_continuous else a - np.eye(len(a))
        small = 1e-8 * min(self._speeds, default=1.0) * (1.0 if is_continuous else self._step)
        # The transfer function is read at two small frequencies, between which an integrator's would change tenfold.
        near, nearer = (
            (c @ np.linalg.solve(s * np.eye(len(a)) - rates, b) + d) @ self._owners for s in (10 * small, small)
        )
        is_rising, is_falling = np.abs(nearer) > 3 * np.abs(near), 3 * np.abs(nearer) <= np.abs(near)
        return np.select([is_rising, is_falling], [np.copysign(np.inf, nearer), 0.0], nearer + (nearer - near) / 9)

    def step_response(self, duration: float | None = None) -> tuple[Floats, Floats]:
        """The times, and the change of each state after a unit step of each input, as (times, states, inputs).

        duration: by default, long enough for the slowest mode to settle.

        >>> import symplant
        >>> point = symplant.operating_point(symplant.Model.from_equations("next(x) = x/2 + u", inputs="u"))
        >>> point.step_response(3)[1][:, 0, 0].tolist()
        [0.0, 1.0, 1.5, 1.75]
        """
        import control

        duration = self._settling_time() if duration is None else duration
        check_positive("duration", duration)
        if self.model.equations.continuous:
            step, stride = duration / _TIMES, 1
        else:
            step, stride = self._step, 1 + int(duration / self._step) // _TIMES
        times: Floats = step * stride * np.arange(math.ceil(duration / step / stride - 1e-9) + 2, dtype=np.float64)
        responses = control.step_response(self._linear_system(stride), times, squeeze=False).outputs
        places, lags = np.arange(len(times)), np.round(self._delays / times[1], 9)
        delayed = [
            [np.interp(places[:-1] - lag, places, own, left=0.0) for own in of_tap]
            for lag, of_tap in zip(lags, responses.swapaxes(0, 1), strict=True)
        ]
        return times[:-1], np.transpose(delayed) @ self._owners

    def frequency_response(self, frequencies: Floats | None = None) -> tuple[Floats, Any]:
        """The frequencies in Hz, and the complex gains as (frequencies, states, inputs), with their dead times.

        frequencies: by default, from well below the slowest pole to well above the fastest, or to half the sample rate.

        >>> import symplant
        >>> point = symplant.operating_point(symplant.Model.from_equations("rate(x) = u - x", inputs="u"))
        >>> point.frequency_response([1 / math.tau])[1].round(6).tolist()
        [[[(0.5-0.5j)]]]
        """
        if frequencies is None:
            speeds = self._speeds or [0.1 / self._step]
            is_sampled = self.model.dt is not None or not self.model.equations.continuous
            highest = min(30 * max(speeds), math.pi / self._step if is_sampled else math.inf)
            frequencies = np.geomspace(min(min(speeds) / 30, highest / 100), highest, _FREQUENCIES) / math.tau
        frequencies = np.asarray(frequencies, np.float64).ravel()
        points, system = 1j * math.tau * frequencies, self._linear_system()
        places = points if self.model.equations.continuous else np.exp(points * self._step)
        gains = np.moveaxis(system(places, squeeze=False, warn_infinite=False), -1, 0)
        return frequencies, gains * np.exp(-points[:, None, None] * self._delays) @ self._owners

    def plot(self, path: PathLike | None = None) -> Any:
        """A Matplotlib figure with each state's step responses and Bode plots, also saved to any `path`.

        >>> point.plot("responses.png")  # doctest: +SKIP
        """
        figure = self.responses().figure(self.model.states, self.model.inputs)
        if path is not None:
            save_figure(figure, path)
        return figure

    def responses(self) -> Responses:
        """Both kinds, over their usual times and frequencies."""
        return Responses(*self.step_response(), *self.frequency_response(), self._has_clock)

    def __str__(self) -> str:
        parts = [self.title]
        parts += [aligned(table) for table in (self.pole_table(), self.gain_table()) if len(table) > 1]
        return "\n".join([*parts, *(f"note: {note}" for note in self.notes)])

    __repr__ = __str__

    @property
    def title(self) -> str:
        kind = "Operating point" if self.is_at_rest else "Linearised where the machine does not rest"
        return f"{kind}{'' if self.is_stable else ' (unstable)'}: {_listed(self.values)}"

    @property
    def notes(self) -> list[str]:
        """What the linear model leaves out."""
        jumps = {node.args[0] for node in Expr("", self.model.numeric.right_sides).nodes() if node.op == "sign"}
        resting = [own.name for own in jumps if own.is_variable and self.values[own.name] == 0]
        return [f"the jump of sign({name}) at 0, such as dry friction, is left out" for name in sorted(resting)]

    def pole_table(self) -> list[list[str]]:
        """A heading, and a row for each of the slowest real poles and pairs."""
        unit = "s" if self._has_clock else "row"
        rows = [[f"pole, 1/{unit}", f"time constant, {unit}", f"period, {unit}", "damping"]]
        alike = Counter(map(_pole_row, self.poles[self.poles.imag >= 0].tolist()))
        rows += [[pole + f" ({count} times)" * (count > 1), *rest] for (pole, *rest), count in alike.items()]
        rows[1 + _LISTED_POLES :] = [[f"and {len(alike) - _LISTED_POLES} faster", "", "", ""]] * (
            len(alike) > _LISTED_POLES
        )
        return rows if any(row[2] for row in rows[1:]) else [row[:2] for row in rows]

    def gain_table(self) -> list[list[str]]:
        """A heading, and a row for each state."""
        texts = ([f"{gain:.3g}" if math.isfinite(gain) else "integrates" for gain in own] for own in self.static_gains)
        rows = [[name, *own] for name, own in zip(self.model.states, texts, strict=True) if own]
        return [["static gain", *self.model.inputs], *rows]

    @property
    def _has_clock(self) -> bool:
        return self.model.dt is not None or self.model.equations.continuous

    @property
    def _step(self) -> float:
        return self.model.dt or 1.0

    @property
    def _speeds(self) -> list[float]:
        return [abs(pole) for pole in self.poles.tolist() if pole]

    @property
    def _owners(self) -> Floats:
        """(taps, inputs): which input each tap is."""
        return np.eye(len(self.model.inputs))[[self.model.inputs.index(tap.name) for tap in self._taps]]

    def _settling_time(self) -> float:
        """An undamped mode shows thirty periods at most, and a growing one shows twentyfold growth."""
        poles = self.poles[self.poles != 0]
        times = _TIME_CONSTANTS / np.maximum(np.abs(poles.real), np.abs(poles) / 30)
        own = times.max(initial=0.0) if self.is_stable else 3 / poles.real.max()
        return float(max(own, 10 * self._step if self.model.dt or not own else 0.0) + self._delays.max(initial=0.0))

    def _linear_system(self, stride: int = 1) -> Any:
        """In python-control. With a stride, so many steps under a held input count as one."""
        import control

        if not self.model.inputs:
            raise SymplantError("this model has no inputs, so it has no response to one")
        a, b, c, d = self._matrices
        whole = np.linalg.matrix_power(np.block([[a, b], [np.zeros(b.T.shape), np.eye(b.shape[1])]]), stride)
        dt = 0 if self.model.equations.continuous else self._step * stride
        return control.ss(*np.hsplit(whole[: len(a)], [len(a)]), c, d, dt)


def _pole_row(pole: complex) -> tuple[str, ...]:
    lasting = "integrator" if pole == 0 else "undamped" if pole.real == 0 else f"{abs(1 / pole.real):.3g}"
    swing = (f"{math.tau / pole.imag:.3g}", f"{(0.0 - pole.real) / abs(pole):.2g}") if pole.imag else ("", "")
    return (
        f"{pole.real:.3g}" + f" ± {pole.imag:.3g}j" * (pole.imag > 0),
        lasting + ", growing" * (pole.real > 0),
        *swing,
    )


def _listed(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {value:.4g}" for name, value in values.items())
