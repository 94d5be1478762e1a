"""`Policy`: a value function, and the model through which it picks inputs."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError
from symplant.base.files import PathLike
from symplant.control.formulas import count_parameters, formula_lines
from symplant.control.grid import Grid
from symplant.control.kernels import ACTION, SUCCESSOR, WORTH
from symplant.control.lookahead import Lookahead
from symplant.control.outcome import Outcome
from symplant.control.process import Process
from symplant.expr import Expr
from symplant.expr.program import Program

if TYPE_CHECKING:
    from symplant.control.evaluation import Plant


class _Scratch(threading.local):
    """What calls need, made once in each thread. A copy starts empty."""

    call: tuple[Any, ...] | None = None
    lookahead: Lookahead | None = None

    def __reduce__(self) -> tuple[type["_Scratch"], tuple[()]]:
        return _Scratch, ()


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """Calling it does this, on the plain data of `process`:

    1. Turn the (extended) state `space.variables` into `coordinates`, and wrap the angles among the `axes`.
    2. For each row of `actions`, compute `reward` and `successors`, and wrap and clip those to the `axes`.
    3. Return the first action with the highest `reward + task.discount * value_function(successors)`.
       An action whose reward or successors are not finite is never the highest.
    """

    process: Process
    value_function: Expr | Grid  # an Expr is in the leaves of `process.axes`
    method: str
    _scratch: _Scratch = field(default_factory=_Scratch, init=False)

    @property
    def states(self) -> tuple[str, ...]:
        """What a call takes: the model's states, then any past values that the model looks at."""
        return tuple(
            f"{leaf.name}[k{leaf.shift}]" if leaf.shift else leaf.name for leaf in self.process.space.variables
        )

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.process.model.inputs

    @property
    def dt(self) -> float | None:
        """Seconds between calls."""
        model = self.process.model
        return model.dt and model.dt * model.equations.stride

    @property
    def parameters(self) -> int:
        """The points of the grid, or the numbers in the formula."""
        value = self.value_function
        return value.values.size if isinstance(value, Grid) else count_parameters(value)

    def __call__(self, state: ArrayLike) -> Floats:
        """The inputs to apply: `(inputs,)` for one state, and one row each for many."""
        choose, code, row, choice, actions = self._scratch.call or self._prepare_call()
        state = np.asarray(state, np.float64)
        if state.shape == row.shape[1:]:
            row[0] = self.process.to_coordinates(state)
            if not choose(code, row, choice):
                return actions[int(choice[0, ACTION])].copy()
        rows, leading = self._rows(state)
        inputs = self.answers(rows)
        if len(lost := np.flatnonzero(np.isnan(inputs[:, 0]))):
            point = ", ".join(f"{name} = {at:g}" for name, at in zip(self.states, rows[lost[0]], strict=True))
            raise SymplantError(f"the policy has no answer at {point}: no action has a finite outcome there")
        return inputs.reshape(*leading, len(self.inputs))

    def answers(self, states: Floats) -> Floats:
        """The inputs for rows of states, with NaN where no action has a finite outcome."""
        scratch, process = self._scratch, self.process
        scratch.lookahead = scratch.lookahead or Lookahead(process, self.value_function)
        choices = scratch.lookahead.choices(process.to_coordinates(states))
        return np.where(choices[:, [WORTH]] > -np.inf, process.actions[choices[:, ACTION].astype(np.int64)], np.nan)

    def value(self, state: ArrayLike) -> Floats:
        """The value function, at one state or at each of many."""
        rows, leading = self._rows(np.asarray(state, np.float64))
        axes, value = self.process.axes, self.value_function
        points = np.array(
            [axis.confined(at) for axis, at in zip(axes, self.process.to_coordinates(rows).T, strict=True)]
        )
        if isinstance(value, Grid):
            return value(points.T).reshape(leading)[()]
        return Program.compile([value], [axis.leaf for axis in axes])(points).reshape(leading)[()]

    def controller(self) -> "Controller":
        """A function of the measured state alone, for one run. It remembers what a model with history needs."""
        return Controller(self)

    def evaluate(
        self, plant: "Plant | None" = None, starts: ArrayLike | None = None, steps: int | None = None
    ) -> Outcome:
        """Run in closed loop on the policy's own model, another `Model`, or a function `plant(state, inputs)`."""
        from symplant.control.evaluation import evaluate

        return evaluate(self, plant, starts, steps)

    def plot(self, path: PathLike | None = None, outcome: Outcome | None = None, over: Sequence[str] = ()) -> Any:
        """A Matplotlib figure of the value function and the policy `over` two states, and of closed-loop runs."""
        from symplant.control.plots import plot_policy

        return plot_policy(self, outcome or self.evaluate(), over, path)

    def save(self, path: PathLike) -> None:
        from symplant.control.storage import save_policy

        save_policy(self, path)

    def __str__(self) -> str:
        value, names = self.value_function, ", ".join(axis.name for axis in self.process.axes)
        if isinstance(value, Grid):
            return f"V({names}) is {value}"
        lines = formula_lines(f"V({names})", value, {*self.states, *self.inputs})
        return "\n".join([*lines, f"with {self.parameters} parameters"])

    __repr__ = __str__

    def _prepare_call(self) -> tuple[Any, ...]:
        count, process = len(self.states), self.process
        lookahead = Lookahead(process, self.value_function, one_state=True)
        row, choice = np.zeros((1, count)), np.zeros((1, SUCCESSOR + count))
        self._scratch.call = lookahead.entry_point(row, choice), lookahead.code, row, choice, process.actions
        return self._scratch.call

    def _rows(self, state: Floats) -> tuple[Floats, tuple[int, ...]]:
        """The states one a row, and the shape that they came in. A lone signal needs no axis of its own."""
        count = len(self.states)
        if state.shape[-1:] == (count,):
            return state.reshape(-1, count), state.shape[:-1]
        if count == 1 and state.ndim <= 1:
            return state.reshape(-1, 1), state.shape
        advice = "; policy.controller() takes the states alone and remembers the rest" * bool(self.process.space.past)
        raise SymplantError(
            f"state has the shape {state.shape}; each row needs {count} values, for {self.states}{advice}"
        )


class Controller:
    """Call it once a sample and apply what it returns. It takes the machine to have been at rest before."""

    def __init__(self, policy: Policy):
        self._policy = policy
        self._last: tuple[Floats, Floats] | None = None

    def __call__(self, state: ArrayLike) -> Floats:
        policy, space = self._policy, self._policy.process.space
        if not space.past:
            return policy(state)
        state = np.asarray(state, np.float64)
        if np.atleast_1d(state).shape[-1] != len(space.states):
            raise SymplantError(f"state has the shape {state.shape}; each row needs the values of {space.states}")
        rows = state.reshape(-1, len(space.states))
        extended = space.shifted(*self._last, rows) if self._last else space.at_rest(rows, policy.process.actions[0])
        inputs = policy(extended)
        self._last = extended, inputs.copy()
        return inputs.reshape(*state.shape[:-1], -1)
