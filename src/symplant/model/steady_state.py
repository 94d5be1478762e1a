"""The search for a steady state, which operating points, experiments and tracking controllers share."""

import math
from collections.abc import Mapping

import numpy as np

from symplant.base.arrays import Bools, Floats
from symplant.base.errors import SymplantError, is_finite_number, shown, suggest
from symplant.estimation.gauss_newton import Bounds, gauss_newton
from symplant.expr import Expr, call, number, total, variable
from symplant.expr.program import Program
from symplant.model.record import Record
from symplant.statespace.rest import slopes_of

AT_REST = 1e-7  # of the signals' ranges: how far from a true rest a point may be


def rest_of(
    model: Record, at: Mapping[str, float], inputs: Mapping[str, tuple[float, float]] | None = None
) -> tuple[dict[str, float], bool]:
    """The value of every signal at the rest that is nearest to the usual ones, and whether it is a true rest.

    `inputs` has ranges that the inputs keep to.
    """
    system = model.numeric
    if not isinstance(at, Mapping):
        raise SymplantError(f"an operating point has values by name, such as {{'u': 1}}, not {shown(at)}")
    for name, value in at.items():
        if name not in (known := system.signals + system.inputs):
            raise SymplantError(f"the model has no signal {shown(name)}; {suggest(str(name), known)}")
        if not is_finite_number(value):
            raise SymplantError(f"the value of {name} must be a finite number, not {shown(value)}")
    names, steady = system.dynamic + system.inputs, {leaf: variable(leaf.name) for leaf in system.variables()}
    zeros = [*map(system.change, system.dynamic), *(system[name] - at[name] for name in system.outputs if name in at)]
    zeros += [total(call("square", variable(name)) for name in system.quaternion) - 1.0] * bool(system.quaternion)
    program, outputs = (
        Program.compile(Expr("", tuple(sides)).substitute(steady).args, list(map(variable, names)))
        for sides in (zeros, [system[name] for name in system.outputs])
    )
    # Newton's method would leave a trace of a speed, whose sign could then switch dry friction on.
    fixed = dict.fromkeys(slopes_of(system).values(), 0.0)
    fixed |= {name: value for name, value in system.starts if system.change(name) == number(0)}
    fixed |= at
    spans, is_input = np.array([span_of(model, name) for name in names]), np.arange(len(names)) >= len(system.dynamic)
    low, high = np.reshape([(inputs or {}).get(name, (-np.inf, np.inf)) for name in names], (-1, 2)).T
    usual = np.clip([fixed.get(name, _usual(model, name)) for name in names], low, high)
    is_fixed = np.array([name in fixed for name in names], bool)
    is_kept = is_fixed | is_input
    unturned = np.where(is_kept, usual, [name in system.quaternion[:1] for name in names])
    starts = [usual if model.ranges else unturned, unturned, np.where(is_kept, usual, 1.0)]
    tries = [(start, is_kept) for start in starts] + [(start, is_fixed) for start in starts]
    tries.append((np.clip(np.where(is_fixed, usual, 1.0), low, high), is_fixed))
    found = []
    for start, is_held in tries:
        found.append(RestConditions(program, spans, start).solved(is_held, Bounds(low, high)))
        if found[-1][1] < AT_REST:
            break
    point, distance = found[-1] if found[-1][1] < AT_REST else min(found[len(starts) :], key=lambda pair: pair[1])
    values = dict(zip(names + system.outputs, [*point.tolist(), *outputs(point[:, None])[:, 0].tolist()], strict=True))
    return {name: values[name] + 0.0 for name in system.signals + system.inputs}, distance < AT_REST


class RestConditions:
    """The conditions of rest as a sum of squares, each in about the units of the signals' ranges.

    The program gives what is zero at rest. `spans` are the ranges of its variables, or 0 where none is known.
    """

    def __init__(self, program: Program, spans: Floats, start: Floats):
        self._program, self._start = program, start
        # A signal without a range is measured by how far it would have to move to meet a condition on its own.
        slopes, residuals = self._slopes(start), np.nan_to_num(program(start[:, None]), posinf=0.0, neginf=0.0)
        moves = np.abs(residuals / np.where(slopes != 0, slopes, np.inf))
        moves = np.where(moves > AT_REST * np.abs(start), moves, np.inf).min(axis=0, initial=np.inf)
        self._spans = np.select([spans > 0, moves < np.inf], [spans, moves], 1.0)
        sizes = np.linalg.norm(slopes * self._spans, axis=1)
        self._units = np.where(sizes > 0, sizes, 1.0)

    def solved(self, is_held: Bools, bounds: Bounds) -> tuple[Floats, float]:
        """The point, and its distance from rest."""
        held = Bounds(*(np.where(is_held, self._start, end) for end in bounds))
        with np.errstate(all="ignore"):
            point = gauss_newton(self, self._start, held, 200, 1e-30).values
            rounded = np.where(is_held | (np.abs(point) > AT_REST * self._spans), point, 0.0)
            point = rounded if self.cost(rounded) <= max(self.cost(point), AT_REST**2 / 4) else point
            return point, math.sqrt(self.cost(point))

    def cost(self, values: Floats) -> float:
        residuals = self._program(values[:, None])[:, 0] / self._units
        return float(np.nan_to_num(residuals @ residuals, nan=np.inf, posinf=np.inf))

    def normal_equations(self, values: Floats) -> tuple[Floats, Floats]:
        """The ridge takes the shortest step where there are many rests, as there are for a position on a floor."""
        slopes, residuals = self._slopes(values) / self._units[:, None], self._program(values[:, None])[:, 0]
        return slopes.T @ slopes + np.diag(1e-10 / self._spans**2), -slopes.T @ (residuals / self._units)

    def _slopes(self, values: Floats) -> Floats:
        return np.nan_to_num(self._program.jacobian(values[:, None])[:, :, 0], posinf=0.0, neginf=0.0)


def span_of(model: Record, name: str) -> float:
    """0 if the model has not seen the signal."""
    low, high = model.ranges.get(name, (0.0, 0.0))
    return high - low or abs(high)


def _usual(model: Record, name: str) -> float:
    """A round number near its mean in training, which says nothing for a position or for an angle that goes round."""
    if name not in model.ranges or (name in model.states and name not in {*model.range_bound_signals, *model.periods}):
        return 0.0
    (low, high), span = model.ranges[name], span_of(model, name)
    mean = model.noise.usual[name] if model.noise else (low + high) / 2
    if low == high:
        return low
    if (low <= 0 <= high and abs(mean) < span / 10) or span > model.periods.get(name, math.inf):
        return 0.0
    return round(mean, -math.floor(math.log10(span / 5)))
