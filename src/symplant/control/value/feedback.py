"""What all policies share: each is a function of the extended state, for a task with a reward."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError
from symplant.base.files import PathLike
from symplant.control.protocol import Design, Plant
from symplant.control.sampled import StateFollower
from symplant.control.value.evaluation import evaluate
from symplant.control.value.outcome import Outcome
from symplant.control.value.process import Process
from symplant.model.model import Model


class StateFeedback(Design):
    process: Process

    @abstractmethod
    def answers(self, states: Floats) -> Floats:
        """The inputs for rows of extended states, with NaN where it has none."""

    @property
    def model(self) -> Model:
        return self.process.model

    @property
    def states(self) -> tuple[str, ...]:
        """What a call takes: the model's measured and hidden states, then any past values that it looks at."""
        return tuple(
            f"{leaf.name}[k{leaf.shift}]" if leaf.shift else leaf.name for leaf in self.process.sampled.variables
        )

    def __call__(self, state: ArrayLike) -> Floats:
        rows, leading = self._rows(np.asarray(state, np.float64))
        inputs = self.answers(rows)
        if len(lost := np.flatnonzero(np.isnan(inputs[:, 0]))):
            point = ", ".join(f"{name} = {at:g}" for name, at in zip(self.states, rows[lost[0]], strict=True))
            raise SymplantError(f"the policy has no answer at {point}: no action has a finite outcome there")
        return inputs.reshape(*leading, len(self.inputs))

    def controller(self) -> "Controller":
        """A function for one run, from the measured states to the inputs. It estimates or remembers the rest.

        >>> control = policy.controller()  # doctest: +SKIP
        >>> voltage = control([angle])  # doctest: +SKIP
        """
        return Controller(self)

    def evaluate(
        self, plant: Plant | None = None, starts: ArrayLike | None = None, steps: int | None = None
    ) -> Outcome:
        """Run in closed loop, and return the runs with their figures.

        plant: another `Model`, or a function `plant(state, inputs)`. The default is the policy's own model.
        starts: rows of measured states. The default is the task's, or a grid over its ranges.
        steps: of each run. The default is the task's.

        >>> policy.evaluate(starts=[[0, 0]]).success_rate  # doctest: +SKIP
        1.0
        """
        return evaluate(self.process, self.answers, plant, starts, steps)

    def plot(self, path: PathLike | None = None, outcome: Outcome | None = None, over: Sequence[str] = ()) -> Any:
        """A Matplotlib figure of the policy and of closed-loop runs.

        path: a picture file to write it to.
        outcome: the runs, from `evaluate`.
        over: the one or two states that the maps are drawn over.

        >>> policy.plot("policy.png", over=["angle", "speed"])  # doctest: +SKIP
        """
        from symplant.control.plots import plot_policy

        return plot_policy(self.process, self.maps, outcome or self.evaluate(), over, path)

    def maps(self, states: Floats) -> list[tuple[str, Floats]]:
        """What a plot shows at these extended states, by title."""
        return [(f"policy: {name}", at) for name, at in zip(self.inputs, self.answers(states).T, strict=True)]

    def _rows(self, state: Floats) -> tuple[Floats, tuple[int, ...]]:
        """The states one a row, and the shape that they came in. A lone signal needs no axis of its own."""
        count = len(self.states)
        if state.shape[-1:] == (count,):
            return state.reshape(-1, count), state.shape[:-1]
        if count == 1 and state.ndim <= 1:
            return state.reshape(-1, 1), state.shape
        advice = "; policy.controller() takes the measured states alone" * (count > len(self.model.states))
        raise SymplantError(
            f"state has the shape {state.shape}; each row needs {count} values, for {self.states}{advice}"
        )


class Controller:
    """Call it once a sample and apply what it returns. It takes the machine to have been at rest before."""

    def __init__(self, policy: StateFeedback):
        self._policy, self._follow = policy, StateFollower(policy.process.sampled, policy.process.actions[0])
        self._names = policy.model.states
        self._is_plain = len(policy.states) == len(self._names)

    def __call__(self, state: ArrayLike) -> Floats:
        if self._is_plain:
            return self._policy(state)
        state = np.asarray(state, np.float64)
        if np.atleast_1d(state).shape[-1] != len(self._names):
            raise SymplantError(f"state has the shape {state.shape}; each row needs the values of {self._names}")
        inputs = self._policy(self._follow(state.reshape(-1, len(self._names))))
        self._follow.last_inputs = inputs.copy()
        return inputs.reshape(*state.shape[:-1], -1)
