"""The equations that a tracking controller works with: the model's, with steady disturbances and without jumps."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Bools, Floats
from symplant.control.tracking.task import InputLimits
from symplant.expr import Expr, call, number, total, variable
from symplant.expr.program import Program
from symplant.statespace.system import System, without_limits

_ROUNDING = 0.03  # of the inputs' ranges: how far a corner or a jump in their effect is spread
_PROBES = 64


def disturbance_of(name: str) -> Expr:
    """No column can have its name, since names are stripped of spaces."""
    return variable(f" disturbance of {name}")


@dataclass(frozen=True, eq=False)
class Dynamics:
    """A causal system, with an unknown constant added to each `disturbed` input, or to such a signal's equation."""

    system: System
    seconds: float
    disturbed: tuple[str, ...] = ()
    measured: tuple[str, ...] = ()  # the inputs that are read, and not set

    @cached_property
    def disturbances(self) -> list[Expr]:
        return list(map(disturbance_of, self.disturbed))

    @cached_property
    def augmented(self) -> System:
        """With the disturbances as hidden states."""
        loaded = (leaf for leaf in self.system.variables() if leaf.name in self.system.inputs)
        system = self.system.substituted(
            {leaf: leaf + disturbance_of(leaf.name) for leaf in loaded if leaf.name in self.disturbed}
        )
        sides = []
        for name in system.signals:
            side, limits = without_limits(system[name]) if name in self.disturbed else (system[name], ())
            side = side + disturbance_of(name) if name in self.disturbed else side
            for op, limit in limits:
                side = call(op, side, limit)
            sides.append(side)
        sides += [number(0) if system.continuous else leaf for leaf in self.disturbances]
        hidden = (*system.hidden, *(leaf.name for leaf in self.disturbances))
        return replace(system, right_sides=tuple(sides), hidden=hidden)

    @cached_property
    def inputs(self) -> list[Expr]:
        return list(map(variable, self.system.inputs))

    @cached_property
    def state(self) -> list[Expr]:
        """The extended state, with the inputs of the step before, from which a move is measured."""
        previous = (variable(name, -1) for name in self.system.inputs)
        return list(dict.fromkeys([*self.system.extended_state, *previous]))

    @cached_property
    def is_set(self) -> Bools:
        return np.array([name not in self.measured for name in self.system.inputs])

    @cached_property
    def previous(self) -> list[int]:
        return [self.state.index(variable(name, -1)) for name in self.system.inputs]

    @property
    def stage(self) -> list[Expr]:
        return [*self.state, *self.inputs, *self.disturbances]

    @cached_property
    def successors(self) -> list[Expr]:
        """The state one step on, in terms of the stage."""
        later = dict(zip(self.augmented.extended_state, self.augmented.next_extended(self.seconds), strict=True))
        return [later.get(leaf, variable(leaf.name)) for leaf in self.state]

    @cached_property
    def program(self) -> Program:
        return Program.compile(self.successors, self.stage)

    @property
    def unknowns(self) -> tuple[str, ...]:
        """Of a steady state."""
        return self.system.signals + self.system.inputs

    @property
    def sources(self) -> list[int]:
        """For each entry of the state and then each input, the unknown that it equals at rest."""
        return [self.unknowns.index(leaf.name) for leaf in self.state + self.inputs]

    def stage_at_rest(self, unknowns: Floats) -> Floats:
        return np.append(unknowns[self.sources], np.zeros(len(self.disturbed)))

    def rest_equations(self, held: tuple[str, ...] = ()) -> dict[str, Expr]:
        """By signal, what is zero at rest: its change in a step, or the error of its output equation.

        A `held` signal need not rest. For a quaternion, whose length never changes, there is one more for that length.
        """
        system = self.augmented
        system = system.with_sides(without_limits(side)[0] for side in system.right_sides)
        system = system.substituted({leaf: variable(leaf.name) for leaf in system.variables() if leaf.shift})
        equations = {
            name: system[name] - variable(name)
            if name in system.outputs
            else (self.seconds if system.continuous else 1.0) * system.change(name)
            for name in self.system.signals
            if name not in held
        }
        if system.quaternion:
            equations[" length"] = total(call("square", variable(name)) for name in system.quaternion) - 1.0
        return equations


def delayed(system: System, inputs: Collection[str], samples: int) -> System:
    """With these inputs reaching the machine so much later."""
    leaves = (leaf for leaf in system.variables() if leaf.name in inputs and samples)
    return system.substituted({leaf: variable(leaf.name, leaf.shift - samples) for leaf in leaves})


def rounded_inputs(system: System, inputs: Mapping[str, InputLimits]) -> System:
    """With the corners and jumps in an input's effect rounded off, so that a dead zone has a slope to follow.

    What that leaves of the true shape is one more disturbance.
    """
    random = np.random.default_rng(0)
    probes = {name: random.uniform(*entry.range, _PROBES) for name, entry in inputs.items() if not entry.measured}

    def rounded(node: Expr, args: list[Expr]) -> Expr:
        same = Expr(node.op, tuple(args)) if args else node
        if node.op not in ("min", "max", "sign"):
            return same
        gap = args[0] if node.op == "sign" else args[0] - args[1]
        leaves = gap.variables()
        if not leaves or any(leaf.name not in probes for leaf in leaves):
            return same
        values = Program.compile([gap], leaves)(np.array([probes[leaf.name] for leaf in leaves]))
        if not values.min() < 0 < values.max():
            return same
        width = _ROUNDING * float(np.ptp(values))
        if node.op == "sign":
            return call("tanh", gap / width)
        return 0.5 * (args[0] + args[1]) + (0.5 if node.op == "max" else -0.5) * width * call("softabs", gap / width)

    return system.with_sides(side.fold(rounded) for side in system.right_sides)


def rounded_friction(system: System, seconds: float, point: Mapping[str, float]) -> System:
    """With each jump in the states spread over the distance that the jump itself moves them in a step.

    Dry friction then holds a speed at zero without chatter, and a steady state has one input and not a band of them.
    """
    leaves = system.variables()
    at = np.array([point[leaf.name] for leaf in leaves])[:, None]
    for sign in [node for node in Expr("", system.right_sides).nodes() if node.op == "sign"][::-1]:
        sides = [system.substituted({sign: number(own)}) for own in (1, -1)]
        jumps = [sides[0][name] - sides[1][name] for name in system.dynamic]
        with np.errstate(all="ignore"):
            moves = dict(zip(system.dynamic, Program.compile(jumps, leaves)(at)[:, 0], strict=True))
            slopes = Program.compile(sign.args, leaves).jacobian(at)[0, :, 0]
            width = abs(
                sum(
                    slope * moves.get(leaf.name, 0.0)
                    for leaf, slope in zip(leaves, slopes, strict=True)
                    if not leaf.shift
                )
            )
        if 0 < width < np.inf:
            spread = 0.5 * float(width) * (seconds if system.continuous else 1.0)
            system = system.substituted({sign: call("tanh", sign.args[0] / spread)})
    return system
