"""A model as exported code sees it: a map from one vector to the next, in parts that `System` gives."""

from dataclasses import dataclass
from functools import cached_property

from symplant.expr import Expr, variable
from symplant.model.model import Model
from symplant.statespace.schemes import one_step
from symplant.statespace.system import System


@dataclass(frozen=True)
class StepMap:
    """The vector is the `history`, which is the model's extended state. Named constants are still variables.

    Differential equations move its dynamic states, and `finish` does the rest. Where code cannot branch, they move by
    the map `substep` at each of the `fixed_steps`. Written out in one piece, the code would grow with their number.
    """

    model: Model

    @property
    def system(self) -> System:
        return self.model.equations.sampled

    @cached_property
    def history(self) -> list[Expr]:
        return self.model.extended_state

    @property
    def signals(self) -> list[Expr]:
        """The measured and the hidden states, which are those that have a rate."""
        return self.history[: len(self.system.signals)]

    @property
    def constants(self) -> dict[str, float]:
        """Those that the user named."""
        return {own.name: own.value for own in self.system.parameters}

    @cached_property
    def inputs(self) -> list[Expr]:
        return [variable(name) for name in self.model.inputs]

    @cached_property
    def next_inputs(self) -> list[Expr]:
        """Empty unless an input acts within its own row."""
        return [variable(name, 1) for name in self.model.inputs if self.system.has_feedthrough]

    @property
    def is_plain(self) -> bool:
        """Whether the measured states and the inputs are all that a step needs."""
        return len(self.history) == len(self.model.states) and not self.next_inputs

    @property
    def has_dead_time(self) -> bool:
        """Whether it has rates, and those leave out a dead time."""
        return self.system.continuous and (self.system.order > 1 or any(self.model.equations.dead_times.values()))

    @property
    def step_seconds(self) -> float | None:
        return self.model.dt

    @cached_property
    def fixed_step(self) -> System:
        """With an accurate scheme."""
        return self.model.fixed_step.sampled

    @property
    def fixed_steps(self) -> list[tuple[float, ...]]:
        """For each, its share of a sample and then the values of the switches that dead times need."""
        return [(share, *switches) for share, switches in self.fixed_step.fixed_steps]

    @property
    def arguments(self) -> dict[str, list[Expr]]:
        """Those of a step."""
        arguments = {"state" if self.is_plain else "history": self.history, "input": self.inputs}
        return arguments | ({"next_input": self.next_inputs} if self.next_inputs else {})

    @cached_property
    def substep(self) -> list[Expr | None]:
        """For differential equations, the history after the time `STEP`. None stays as it was."""
        states = self.system.state_vector
        later = one_step(states, self.system.pieces.sides, self.fixed_step.scheme.method).states
        return list(map(dict(zip(states, later, strict=True)).get, self.history))

    @cached_property
    def finish(self) -> list[Expr]:
        """The history one step on. After integration, that is left to the outputs, a quaternion and the past values."""
        return self.system.finish if self.system.continuous else self.system.next_extended(1.0)

    @property
    def at_rest(self) -> list[int]:
        """For each entry of the history, its place among the states, the inputs and then the hidden states."""
        return [(*self.model.roles.variables, *self.model.hidden).index(leaf.name) for leaf in self.history]

    @property
    def periods(self) -> list[float]:
        """Of the states and then the inputs; 0 for what is no angle."""
        return [self.model.periods.get(name, 0.0) for name in self.model.roles.variables]
