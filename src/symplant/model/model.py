"""`Model`: equations, with all that is needed to use them on a log."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from symplant.base.arrays import Floats
from symplant.base.documents import MAX_JSON_BYTES, Document, read_document, write_document
from symplant.base.errors import SymplantError, about, check_count
from symplant.base.files import PathLike, read_text
from symplant.base.tables import aligned
from symplant.estimation.data import Data
from symplant.estimation.observer import Observer
from symplant.estimation.playback import Playback
from symplant.expr import Expr, latex, variable
from symplant.identification.constraints import Priors, statements_of
from symplant.logs import Log, Roles, read_with
from symplant.logs.roles import Names
from symplant.model import simulation, storage
from symplant.model.completion import refitted_fields
from symplant.model.errors import Evaluation
from symplant.model.evaluation import Trial
from symplant.model.record import Record
from symplant.model.stepping import Linearisation, Stepping, step_seconds
from symplant.model.uncertainty import COVERAGE
from symplant.priors.checking import PriorStatus
from symplant.priors.sources import MAX_FILE_BYTES, Sources
from symplant.statespace import printing
from symplant.statespace.reading import Constants, Written, parameters_of
from symplant.statespace.schemes import MAX_SUBSTEPS, Scheme
from symplant.statespace.system import System

_WARMUP_ROWS = 10  # for each hidden state of a model that was never fitted


class Model(Record):
    """The equations of a machine, from `symplant.fit`, `symplant.load` or `Model.from_equations`.

    Arrays have one sample a row, in the order of `states` and `inputs`. Wherever a log is wanted, a path or a data
    frame will do.

    >>> model = Model.from_equations("next(x) = 0.5*x + u", inputs="u", dt=0.1)
    >>> model.step([4.0], [1.0]).tolist()
    [3.0]
    """

    @classmethod
    def from_equations(
        cls,
        equations: Mapping[str, str] | Sequence[str] | str | os.PathLike[str],
        states: Names = None,
        inputs: Names = None,
        angles: Names = None,
        dt: float | None = None,
        continuous: bool = False,
        constants: Constants = None,
        substeps: int = 1,
        time: str | None = None,
        trajectory: str | None = None,
        hidden: Names = None,
        quaternion: Names = None,
    ) -> Self:
        """A hand-written model.

        equations: `{"x": "a*x + u"}`; or lines such as `next(x) = a*x + u`, `rate(x) = -x` and `y = 2*x`, which is an
            output or a named part; or the `Path` of a text file of those. What `print(model)` shows will do.
        states, hidden: the measured signals, and the states that are not measured.
        constants: names, values by name, or tables such as `{"value": 1, "min": 0, "max": 10, "fixed": False}`.
        substeps: the fewest steps in each `dt` for a controller's plans, CasADi and SymPy. More are taken where needed.
        The other parameters are those of `symplant.read`.

        >>> print(Model.from_equations({"x": "-a*x"}, continuous=True, constants={"a": 2}))
        rate(x) = -a*x
        where a = 2
        """
        text = read_text(equations, MAX_FILE_BYTES) if isinstance(equations, os.PathLike) else equations
        given = Roles(states, inputs, angles, time, dt, trajectory, quaternion=quaternion) if states else None
        written = Written.of(text, list(given.states if given else ()), continuous)
        measured, unmeasured = written.states(given.states if given else None, hidden)
        roles = given or Roles(measured, inputs, angles, time, dt, trajectory, quaternion=quaternion)
        return cls.of_written(written, roles, unmeasured, constants, substeps)

    @classmethod
    def of_written(
        cls, written: Written, roles: Roles, hidden: list[str], constants: Constants, substeps: int = 1
    ) -> Self:
        parameters = {own.name: own for own in (*parameters_of(written.constants), *parameters_of(constants))}
        if "substeps" in written.constants and "substeps" not in written.unknown_names(roles.variables):
            count = parameters.pop("substeps").value
            substeps = int(count) if substeps == 1 and count.is_integer() and roles.dt else substeps
        check_count("substeps", substeps, 1, MAX_SUBSTEPS)
        if substeps > 1 and roles.dt is None:
            raise SymplantError("substeps divides dt, so give dt too")
        system = written.system(roles.states, hidden, roles.inputs, tuple(parameters.values()), roles.dt)
        system = replace(system, scheme=Scheme(substeps=substeps if system.continuous else 1)).with_quaternion(
            roles.quaternion
        )
        return cls(
            roles, system, roles.dt, warmup=max(1, _WARMUP_ROWS * len(hidden)), is_declared_continuous=system.continuous
        )

    @property
    def hidden(self) -> tuple[str, ...]:
        """The states that are not measured."""
        return self.equations.hidden

    @property
    def order(self) -> int:
        """How many samples, the current one included, the equations look at."""
        return self.equations.order

    @property
    def extended_state(self) -> list[Expr]:
        """The measured states, the hidden ones, and then the past values that the equations need."""
        return list(self.equations.extended_state)

    @property
    def constants(self) -> dict[str, float]:
        """The named constants. Those of a learnt model are named for their equation and term, as `v: x**3` is."""
        return {parameter.name: parameter.value for parameter in self.tunable.parameters}

    @property
    def standard_errors(self) -> dict[str, float]:
        """For each of `constants`: 0 if it is fixed, and infinite if no log has determined it."""
        unknown = {own.name: 0.0 if own.is_fixed else math.inf for own in self.tunable.parameters}
        return unknown if self.precision is None else dict(self.precision.errors)

    def step(self, state: ArrayLike, inputs: ArrayLike = ()) -> Floats:
        """The extended state one step on, under held inputs, for one row or many. It is shaped like `state`.

        >>> Model.from_equations("next(x) = x + u", inputs="u").step([[1], [2]], [0.5]).tolist()
        [[1.5], [2.5]]
        """
        return self._stepping.step(state, inputs)

    def jacobians(self, state: ArrayLike, inputs: ArrayLike = (), rate: bool | None = None) -> tuple[Floats, Floats]:
        """The derivatives of one step by the extended state and by the inputs, at one row or at each of many.

        state: the extended state, or the measured states of a machine that is otherwise at rest.
        rate: differentiate the rates instead. That is the default for a model that was declared continuous.

        >>> [part.tolist() for part in Model.from_equations("next(x) = x*u", inputs="u").jacobians([2], [3])]
        [[[3.0]], [[2.0]]]
        """
        return self._stepping.jacobians(state, inputs, rate)

    def linearize(self, state: ArrayLike, inputs: ArrayLike = (), rate: bool | None = None) -> Linearisation:
        """`A`, `B` and `value` of the affine model that touches this one at a point. See `jacobians`.

        >>> Model.from_equations("rate(x) = -x**2").linearize([3]).A.tolist()
        [[-6.0]]
        """
        return self._stepping.linearize(state, inputs, rate)

    def simulate(self, log: Any, warmup: int | None = None) -> Floats:
        """The measured states for every row of the log, from the inputs and each trajectory's first `warmup` rows.

        >>> Model.from_equations("next(x) = 2*x").simulate({"x": [1, None, None]})[:, 0].tolist()
        [1.0, 2.0, 4.0]
        """
        return simulation.simulate(self, self.read(log), warmup)[0]

    def band(self, log: Any, warmup: int | None = None, coverage: float = COVERAGE) -> tuple[Floats, Floats]:
        """Lower and upper bounds that should hold this share of the measurements during `simulate`.

        >>> low, high = model.band("test.csv")  # doctest: +SKIP
        """
        if self.uncertainty is None:
            raise SymplantError("this model has no uncertainty band; `fit` and `refit` give one")
        log = self.read(log)
        states, ahead = simulation.simulate(self, log, warmup)
        others = [simulation.simulate(self, log, warmup, member)[0] for member in self.uncertainty.members]
        width = self.uncertainty.half_width(states, others, ahead, coverage)
        return states - width, states + width

    def evaluate(self, log: Any, horizon: int | None = None, warmup: int | None = None) -> Evaluation:
        """The errors over one step, over `horizon` rows and in a free run, each after `warmup` measured rows.

        >>> Model.from_equations("next(x) = x + 2").evaluate({"x": [0, 1, 2, 3]}).one_step
        {'x': 1.0}
        """
        return Trial.of(self, self.read(log), horizon, warmup).evaluation()

    def filter(self, log: Any) -> Floats:
        """The extended state at each row, as the Kalman filter estimates it from the rows up to that one.

        >>> model = Model.from_equations(["rate(x) = v", "rate(v) = 0"], hidden="v", dt=1)
        >>> model.filter({"x": [0, 2, 4, 6]})[-1].round(3).tolist()
        [6.0, 2.0]
        """
        log = self.read(log)
        even = simulation.on_model_clock(self, log)
        data = Data.of(even, self.periods, self.dt)
        track = Playback(self.equations, self.filter_noise, data).track()
        known = dict(zip(map(variable, self.states), track.readings.T, strict=True))
        known |= zip(self.equations.state_vector, track.states.T, strict=True)
        table = np.column_stack([known[leaf] if leaf in known else data.column(leaf) for leaf in self.extended_state])
        return table if even.states is log.states else simulation.onto_rows_of(log, even, table)

    def estimator(self) -> Observer:
        """A function for one run, from the readings and the inputs since the last ones to the extended state.

        >>> observe = Model.from_equations(["rate(x) = v", "rate(v) = u"], inputs="u", hidden="v", dt=1).estimator()
        >>> [observe([x], [0]) for x in (0, 2, 4)][-1].round(3).tolist()
        [4.0, 2.0]
        """
        return Observer(self.equations, self.filter_noise, step_seconds(self), self.periods)

    def refit(self, log: Any, priors: Sources = None, jobs: int | None = None) -> Self:
        """The same equations with their constants fitted to a log: the named ones if there are any, or else all.

        They keep to their bounds, to the model's priors, and to any more `priors`. `jobs` is the number of
        cores, on which the result does not depend.

        >>> print(Model.from_equations("next(x) = a*x", constants="a").refit({"x": [32, 16, 8, 4, 2, 1]}))
        next(x) = a*x
        where a = 0.5
        """
        return type(self)(**refitted_fields(self, self.read(log), [statements_of(self.priors), priors], jobs))

    def check(self, priors: Sources = None, log: Any = None) -> tuple[PriorStatus, ...]:
        """How the equations stand to priors, by default their own. Open ranges are the log's, or those of training.

        >>> model = Model.from_equations("next(x) = x + u", inputs="u")
        >>> print(model.check("next(x) == x when u == 0 and 0 <= x <= 1")[0])
        proved by algebra
        """
        ranges = dict(self.ranges)
        if log is not None:
            log = self.read(log)
            columns = {name: log[name][np.isfinite(log[name])] for name in self.roles.variables}
            ranges |= {name: (float(own.min()), float(own.max())) for name, own in columns.items() if len(own)}
        sources = statements_of(self.priors) if priors is None else priors
        return (
            Priors.of(sources, self.equations, ranges, self.dt)
            .check(self.fixed_step.numeric, self.filter_noise.usual)
            .statuses
        )

    def pick(self, point: int) -> Self:
        """The model at another point of the front, counted from 1 as `front_table` shows them.

        >>> smaller = model.pick(2)  # doctest: +SKIP
        """
        if not self.front:
            raise SymplantError("this model has no front to pick from; only `fit` gives one")
        check_count("the point of the front", point, 1, len(self.front))
        chosen = self.front[point - 1]
        if chosen.equations == self.equations:
            return self
        fields = {name: getattr(chosen, name) for name in ("equations", "noise", "warmup", "places", "precision")}
        ranges = {name: ends for name, ends in self.ranges.items() if name not in self.hidden}
        picked = replace(self, **fields, ranges=ranges, estimate=None, uncertainty=None, notes=())
        return replace(picked, priors=picked.check())

    def front_table(self) -> str:
        """Smaller and larger models with their validation errors. A star marks this one."""
        statements = statements_of([own for own in self.priors if own.is_soft])

        def violations(system: System, usual: Mapping[str, float]) -> dict[str, float]:
            return Priors.of(statements, system, self.ranges, self.dt).soft_violations(system.numeric, usual)

        rows = [["", "point", "constants", "nodes", *(f"RMSE {state}" for state in self.states)]]
        rows[0] += [*(f"violation {state}" for state in violations(self.equations, self.filter_noise.usual)), ""]
        for number, point in enumerate(self.front, 1):
            counts = map(str, (number, point.constant_count, point.equations.size))
            figures = [
                *point.errors.values(),
                *violations(point.equations, (point.noise or self.filter_noise).usual).values(),
            ]
            rows.append(
                ["*" * (point.equations == self.equations), *counts, *(f"{own:.3g}" for own in figures), point.kind]
            )
        return aligned(rows)

    def save(self, path: PathLike) -> None:
        """Write the model as JSON, which `symplant.load` opens."""
        write_document(path, storage.model_to_document(self))

    def read(self, source: Any) -> Log:
        """A log with this model's signals in this model's order, from a `Log` or from anything `read` takes."""
        log = source if isinstance(source, Log) else read_with(source, self.roles)
        if (log.roles.states, log.roles.inputs) != (self.states, self.inputs):
            states, inputs = ([source[name] for name in names] for names in (self.states, self.inputs))
            log = source.with_values(np.transpose(states), np.reshape(inputs, (len(inputs), len(source))).T)
            log.roles = replace(self.roles, time=source.roles.time, trajectory=source.roles.trajectory, signals={})
        return log.on_even_clock(self.dt) if log.is_merged and not self.equations.continuous else log

    def __str__(self) -> str:
        return printing.text(self.equations, self.digits)

    __repr__ = __str__

    def _repr_latex_(self) -> str:
        return f"$${latex.aligned(self.typeset())}$$"

    def typeset(self, notation: latex.Notation = latex.LATEX, digits: int | None = None) -> list[latex.Line]:
        """The equations, then the named constants."""
        return printing.typeset(self.equations, notation, digits or self.digits)

    @cached_property
    def _stepping(self) -> Stepping:
        return Stepping(self)


def model_from_document(document: Document) -> Model:
    return Model(**storage.fields_from_document(document))


def load_model(path: PathLike) -> Model:
    return read_document(path, {storage.FORMAT: model_from_document})


def is_model_file(path: PathLike) -> bool:
    """Otherwise it is a text file of equations."""
    return Path(path).suffix.lower() == ".json" or read_text(path, MAX_JSON_BYTES).lstrip().startswith("{")


def load_for(path: PathLike, roles: Roles) -> Model:
    """A model file, or a text file of equations for a log with these roles.

    In the text, a state that the log lacks is hidden, and a name that is not defined is a constant that starts at 1.
    A measured state without an equation counts as an input.
    """
    if is_model_file(path):
        return load_model(path)
    with about(str(path)):
        written = Written.of(read_text(path, MAX_FILE_BYTES), list(roles.states), False)
        measured = [name for name in roles.states if name in written.motion or name in written.values]
        if not measured:
            raise SymplantError(f"it has no equation for any of the states {', '.join(roles.states)}")
        if len(measured) < len(roles.states):
            roles = replace(
                roles,
                states=tuple(measured),
                inputs=tuple(own for own in roles.variables if own not in measured),
                quaternion=(),
            )
        unknown = [name for name in written.unknown_names(roles.variables) if name not in written.constants]
        return Model.of_written(written, roles, [name for name in written.motion if name not in measured], unknown)
