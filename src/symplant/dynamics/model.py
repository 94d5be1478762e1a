"""`Model`: equations, with all that is needed to use them on a log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError, check_count
from symplant.base.files import PathLike
from symplant.base.tables import aligned
from symplant.dynamics import evaluation, handwritten, simulation
from symplant.dynamics.equations import MAX_SUBSTEPS, Equations
from symplant.dynamics.evaluation import Evaluation
from symplant.dynamics.knowledge import Knowledge, change_of, statements_of
from symplant.dynamics.prediction import stepper_of
from symplant.dynamics.stepper import Stepper
from symplant.dynamics.uncertainty import COVERAGE, Uncertainty
from symplant.expr import latex, number, simplify, variable
from symplant.expr.program import Program
from symplant.logs import Log, Roles, read_with
from symplant.logs.roles import PERIOD_OF_UNIT, Names
from symplant.priors.checking import PriorStatus
from symplant.priors.sources import Sources

_MAX_EXTENDED = 2_000
_FIRST_ROW, _SECOND_ROW = np.array([1]), np.array([2])


class Alternative(NamedTuple):
    """A point of the trade-off between size and accuracy."""

    equations: Equations
    errors: dict[str, float]  # validation RMSE by state


class Linearisation(NamedTuple):
    """Near (x0, u0), the next state or the rate is `value + A @ (x - x0) + B @ (u - u0)`."""

    A: Floats
    B: Floats
    value: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    roles: Roles
    equations: Equations
    dt: float | None = None  # seconds between the rows of a log
    constants: Mapping[str, float] = field(default_factory=dict)  # the named ones of a hand-written model
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # of the signals in training
    horizon: int = 20  # rows over which it was validated
    front: tuple[Alternative, ...] = ()
    baseline: Equations | None = None
    uncertainty: Uncertainty | None = None
    estimate: Evaluation | None = None  # on rows that chose nothing
    notes: tuple[str, ...] = ()
    selected: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by state, the rows it was learnt from
    set_aside: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by reason, the rows that were not used
    priors: tuple[PriorStatus, ...] = ()  # the statements that it was fitted under, and how it stands to each

    @classmethod
    def from_equations(
        cls,
        equations: Mapping[str, str] | Sequence[str] | str,
        states: Names = None,
        inputs: Names = None,
        angles: Names = None,
        dt: float | None = None,
        continuous: bool = False,
        constants: Mapping[str, float] | Sequence[str] | None = None,
        substeps: int = 1,
        time: str | None = None,
        trajectory: str | None = None,
    ) -> "Model":
        """A hand-written model: `{"x": "a*x + u"}`, or lines such as `next(x) = a*x + u` or `rate(x) = -x`.

        `constants` names the free constants, with their values (or 1); `refit` tunes them.
        """
        values = handwritten.constant_values(constants)
        texts, continuous = handwritten.right_side_texts(equations, states, continuous)
        roles = Roles(list(texts), inputs, angles, time, dt, trajectory)
        check_count("substeps", substeps, 1, MAX_SUBSTEPS)
        if substeps > 1 and dt is None:
            raise SymplantError("substeps divides dt, so give dt too")
        sides = handwritten.parse_sides(texts, roles, values)
        longest = dt / substeps if dt and continuous else None
        return cls(roles, Equations(roles.states, roles.inputs, sides, continuous, 1, longest), roles.dt, values)

    @property
    def states(self) -> tuple[str, ...]:
        return self.roles.states

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.roles.inputs

    @property
    def order(self) -> int:
        return self.equations.order

    @cached_property
    def periods(self) -> dict[str, float]:
        return {name: PERIOD_OF_UNIT[self.roles.angle_units.get(name, "rad")] for name in self.roles.angles}

    @cached_property
    def numeric(self) -> Equations:
        """The equations with the values of the named constants written in."""
        return self.equations.with_constants(self.constants) if self.constants else self.equations

    @cached_property
    def range_bound_signals(self) -> set[str]:
        """The signals whose level matters, as that of an angle or of a position on an even floor does not."""
        offset = variable(" offset")
        bound = set[str]()
        for state in self.states:
            change = change_of(self.numeric, state)
            for name in {leaf.name for leaf in change.variables()} - bound - self.periods.keys():
                moved = {leaf: leaf + offset for leaf in change.variables() if leaf.name == name}
                if offset in simplify(change.substitute(moved)).variables():
                    bound.add(name)
        return bound

    def step(self, state: ArrayLike, inputs: ArrayLike = ()) -> Floats:
        """The next state of an order-1 model, for one row or many. It is shaped like `state`."""
        stepper, state = self._stepper, np.asarray(state, np.float64)
        count = len(self.states)
        inputs = np.asarray(inputs, np.float64)
        if state.shape == (count,) and inputs.shape == (len(self.inputs),):
            table = self._two_rows.copy()
            table[0, :count], table[0, count:-1] = state, inputs
            stepper.run(table, _FIRST_ROW, _SECOND_ROW)
            return table[1, :count]
        signals = np.vstack([self._as_points(state, inputs), np.zeros(1 if state.ndim == 0 else state.size // count)])
        signals[-1] = self._two_rows[0, -1]
        return stepper.program(signals[stepper.code.columns]).T.reshape(state.shape)

    def jacobians(self, state: ArrayLike, inputs: ArrayLike = ()) -> tuple[Floats, Floats]:
        """The derivatives of the right sides by the state and by the inputs, at one row or at each of many.

        A model with history is taken in steady operation, as a state-space model of `extended_state`.
        """
        state = np.asarray(state, np.float64)
        points = self._as_points(state, np.asarray(inputs, np.float64))
        extended, now = self.extended_state, [variable(name) for name in self.inputs]
        if len(extended) > _MAX_EXTENDED:
            raise SymplantError(
                f"{len(extended):,} states and past values are over the limit of {_MAX_EXTENDED:,} for a Jacobian"
            )
        if self.equations.has_feedthrough:
            raise SymplantError("this model uses the input of the row it predicts, so it has no state-space form")
        shifted = [variable(leaf.name, leaf.shift + 1) for leaf in extended[len(self.states) :]]
        program = Program.compile([*self.numeric.right_sides, *shifted], [*extended, *now])
        steady = points[[self.roles.variables.index(leaf.name) for leaf in [*extended, *now]]]
        slopes = np.moveaxis(program.jacobian(steady), -1, 0)
        slopes = slopes[0] if state.ndim <= 1 and state.size == len(self.states) else slopes
        return slopes[..., : len(extended)], slopes[..., len(extended) :]

    def linearize(self, state: ArrayLike, inputs: ArrayLike = ()) -> Linearisation:
        """The affine model that touches this one at a point."""
        point = self._as_points(np.asarray(state, np.float64), np.asarray(inputs, np.float64))
        if point.shape[1] != 1:
            raise SymplantError("linearize takes one state; jacobians takes many")
        level = dict(zip(self.roles.variables, point[:, 0], strict=True))
        steady = {leaf: number(level[leaf.name]) for leaf in self.numeric.variables()}
        values = Program.compile([side.substitute(steady) for side in self.numeric.right_sides], [])(np.empty((0, 1)))
        carried = [level[leaf.name] for leaf in self.extended_state[len(self.states) :]]
        return Linearisation(*self.jacobians(state, inputs), np.append(values[:, 0], carried))

    @property
    def extended_state(self) -> list[Any]:
        """The states, then each past value that the equations need and those on the way to it."""
        oldest = dict.fromkeys(self.roles.variables, 0)
        for leaf in self.numeric.variables():
            oldest[leaf.name] = min(oldest[leaf.name], leaf.shift)
        past = [variable(name, -lag) for name, shift in oldest.items() for lag in range(1, 1 - shift)]
        return [*map(variable, self.states), *past]

    def simulate(self, log: Any, warmup: int | None = None) -> Floats:
        """The states for every row of the log, from the first `warmup` rows of each trajectory and the inputs."""
        return simulation.simulate(self, self.read(log), warmup)[0]

    def band(self, log: Any, warmup: int | None = None, coverage: float = COVERAGE) -> tuple[Floats, Floats]:
        """Lower and upper bounds that should hold this share of the true states during `simulate`."""
        if self.uncertainty is None:
            raise SymplantError(
                "this model has no uncertainty band; `fit` gives one, unless it learns from selected samples"
            )
        log, warmup = self.read(log), simulation.checked_warmup(self, warmup)
        states, ahead = simulation.simulate(self, log, warmup)
        others = [simulation.simulate(self, log, warmup, member)[0] for member in self.uncertainty.members]
        width = self.uncertainty.half_width(states, others, ahead, coverage)
        return states - width, states + width

    def evaluate(self, log: Any, horizon: int | None = None, warmup: int | None = None) -> Evaluation:
        return evaluation.evaluate(self, self.read(log), horizon, warmup)

    def refit(self, log: Any, priors: Sources = None) -> "Model":
        """The same equations with their constants fitted to a log: the named ones if there are any, or else all.

        They keep to the model's priors, and to any more that are given.
        """
        from symplant.dynamics.refitting import refit

        return refit(self, self.read(log), priors)

    def check(self, priors: Sources = None, log: Any = None) -> tuple[PriorStatus, ...]:
        """How the equations stand to priors, by default their own. Open ranges are the log's, or those of training."""
        ranges = self.ranges
        if log is not None:
            log = self.read(log)
            columns = {name: log[name][np.isfinite(log[name])] for name in self.roles.variables}
            ranges = {name: (float(own.min()), float(own.max())) for name, own in columns.items() if len(own)}
        sources = statements_of(self.priors) if priors is None else priors
        return Knowledge.of(sources, self.equations, ranges).check(self.numeric).statuses

    def pick(self, point: int) -> "Model":
        """The model at another point of the front, counted from 1 as `front_table` shows them."""
        if not self.front:
            raise SymplantError("this model has no front to pick from; only `fit` gives one")
        check_count("the point of the front", point, 1, len(self.front))
        chosen = self.front[point - 1].equations
        if chosen == self.equations:
            return self
        picked = replace(self, equations=chosen, estimate=None, uncertainty=None)
        return replace(picked, priors=picked.check())

    def front_table(self) -> str:
        rows = [["", "point", "terms", "nodes", *(f"RMSE {state}" for state in self.states)]]
        soft = Knowledge.of(statements_of([own for own in self.priors if own.is_soft]), self.equations, self.ranges)
        rows[0] += [f"violation {state}" for state in soft.soft_violations(self.numeric)]
        for point, (equations, errors) in enumerate(self.front, 1):
            counts = map(str, (point, equations.term_count, equations.size))
            figures = [*errors.values(), *soft.soft_violations(equations).values()]
            rows.append(["*" * (equations == self.equations), *counts, *(f"{figure:.3g}" for figure in figures)])
        return aligned(rows)

    def save(self, path: PathLike) -> None:
        from symplant.dynamics.storage import save_model

        save_model(self, path)

    def read(self, source: Any) -> Log:
        """A log with this model's signals in this model's order, from a `Log` or from anything `read` takes."""
        if not isinstance(source, Log):
            return read_with(source, self.roles)
        if (source.roles.states, source.roles.inputs) == (self.states, self.inputs):
            return source
        states, inputs = ([source[name] for name in names] for names in (self.states, self.inputs))
        log = source.with_values(np.transpose(states), np.reshape(inputs, (len(inputs), len(source))).T)
        log.roles = replace(self.roles, time=source.roles.time, trajectory=source.roles.trajectory, signals={})
        return log

    @property
    def remark(self) -> str:
        """What a reader of the equations has to know about the stride, if there is one."""
        stride = self.equations.stride
        return f"where one step is {stride} rows, and each input is its mean over the step" * (stride > 1)

    def __str__(self) -> str:
        lines = self.equations.lines()
        if self.constants:
            lines.append("where " + ", ".join(f"{name} = {value:.6g}" for name, value in self.constants.items()))
        return "\n".join(filter(None, [*lines, self.remark]))

    __repr__ = __str__

    def _repr_latex_(self) -> str:
        return f"$${latex.aligned(self.typeset(), self.remark)}$$"

    def typeset(self, notation: latex.Notation = latex.LATEX, digits: int = 4) -> list[latex.Line]:
        """The equations, then the named constants."""
        own = self.equations
        return latex.system(self.states, self.inputs, own.right_sides, own.continuous, self.constants, notation, digits)

    @cached_property
    def _stepper(self) -> Stepper:
        if self.order > 1 or self.equations.has_feedthrough or self.equations.stride > 1:
            raise SymplantError(
                "step needs a model of order 1 that takes one row at a time, and this one looks at other rows; "
                "use simulate, or fit with order=1"
            )
        if self.equations.continuous and self.dt is None:
            raise SymplantError("step needs the time between samples; give this continuous model a dt")
        return stepper_of(self.numeric, self.equations.substeps(self.dt or 1.0))

    @cached_property
    def _two_rows(self) -> Floats:
        return np.full((2, len(self.roles.variables) + 1), self.dt or 1.0)

    def _as_points(self, state: Floats, inputs: Floats) -> Floats:
        """(states and inputs, rows). A lone signal needs no axis of its own, and one row of inputs serves all."""
        arrays = []
        for role, names, array in (("state", self.states, state), ("inputs", self.inputs, inputs)):
            if array.shape[-1:] != (len(names),) and not (len(names) == 1 and array.ndim <= 1):
                raise SymplantError(
                    f"{role} has the shape {array.shape}; each row needs {len(names)} values, for {names}"
                )
            arrays.append(array.reshape(-1, len(names)).T if names else np.empty((0, 1)))
        rows = arrays[0].shape[1]
        if arrays[1].shape[1] not in (1, rows):
            raise SymplantError(f"there are {rows} rows of states and {arrays[1].shape[1]} rows of inputs")
        return np.vstack([arrays[0], np.broadcast_to(arrays[1], (len(self.inputs), rows))])
