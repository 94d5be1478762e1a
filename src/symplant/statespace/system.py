"""A system's equations, and the one state-space form that they define."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from symplant.base.errors import SymplantError
from symplant.expr import Expr, call, derivative, number, total, variable
from symplant.expr.tree import DELAY
from symplant.statespace.dead_times import Pieces, as_shifts, check_delays, pieces_of
from symplant.statespace.schemes import STEP, Scheme, one_step


class Parameter(NamedTuple):
    """A constant of the equations, in which it stands as a variable of this name."""

    name: str
    value: float
    low: float = -math.inf
    high: float = math.inf
    is_fixed: bool = False


@dataclass(frozen=True)
class System:
    """One right side for each of the measured `states`, and then for each of the `hidden` ones.

    A right side is the signal's next sample or, if `continuous`, its derivative. For a measured signal that is among
    the `outputs` it is the present value instead, as a function of the others and of the inputs.

    Shifts count samples, which are `dt` seconds apart. An input with the shift +1 is that of the row being predicted.
    """

    states: tuple[str, ...]
    inputs: tuple[str, ...]
    right_sides: tuple[Expr, ...]
    continuous: bool = False
    dt: float | None = None
    hidden: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    quaternion: tuple[str, ...] = ()  # four states that are brought back to unit length after each step
    parameters: tuple[Parameter, ...] = ()
    parts: tuple[tuple[str, Expr], ...] = ()  # the names that the user gave to expressions within the right sides
    starts: tuple[tuple[str, float], ...] = ()  # the hidden states whose value at the start of a recording is known
    scheme: Scheme = field(default_factory=Scheme)  # of a step that is written out as expressions

    def __post_init__(self) -> None:
        for leaf in self.variables():
            if leaf.name in self.outputs:
                raise SymplantError(f"{leaf.name} has an output equation, so no equation can use {leaf}")
            if not leaf.shift:
                continue
            if leaf.name not in self.inputs + (() if self.continuous else self.states):
                which = "the inputs of a continuous model" if self.continuous else "measured states and inputs"
                raise SymplantError(f"{leaf}: only {which} can be shifted in time")
            if leaf.shift > (latest := int(leaf.name in self.inputs)):
                raise SymplantError(f"{leaf} lies in the future; the latest is {variable(leaf.name, latest)}")
        for name in self.outputs if self.right_sides else ():
            if any(leaf.shift > 0 or (leaf.shift and leaf.name in self.states) for leaf in self[name].variables()):
                raise SymplantError(f"the output {name} can use only the present states, and inputs up to now")

    def __getitem__(self, name: str) -> Expr:
        return self.right_sides[self.signals.index(name)]

    @property
    def signals(self) -> tuple[str, ...]:
        """Those that have a right side."""
        return self.states + self.hidden

    @cached_property
    def dynamic(self) -> tuple[str, ...]:
        """The states in the narrow sense: the signals that have an equation of motion."""
        return tuple(name for name in self.signals if name not in self.outputs)

    @cached_property
    def _together(self) -> Expr:
        return Expr("", self.right_sides)

    def variables(self) -> list[Expr]:
        return self._together.variables()

    def nodes(self, op: str) -> list[Expr]:
        """The calls of one function."""
        return [node for node in self._together.nodes() if node.op == op]

    @cached_property
    def dead_times(self) -> dict[Expr, float]:
        """Each call of `delay`, with its seconds."""
        return self.dead_times_at(self.values)

    def dead_times_at(self, values: Iterable[float]) -> dict[Expr, float]:
        names = (parameter.name for parameter in self.parameters)
        return check_delays(self.nodes(DELAY), dict(zip(names, values, strict=True)), self.dt)

    @cached_property
    def sampled(self) -> "System":
        """With each dead time as the samples between which it falls. Without a `dt`, inputs count as steady."""
        if not self.dead_times:
            return self
        of_rates, of_outputs = (as_shifts(self.dead_times, self.dt, is_instant) for is_instant in (False, True))
        pairs = zip(self.signals, self.right_sides, strict=True)
        return self.with_sides(
            side.substitute(of_outputs if name in self.outputs else of_rates) for name, side in pairs
        )

    @cached_property
    def steady(self) -> "System":
        """For signals that have had their present values all along."""
        present = {leaf: variable(leaf.name) for leaf in self.variables() if leaf.shift}
        return self.substituted(present | {node: variable(node.args[0].name) for node in self.nodes(DELAY)})

    @cached_property
    def order(self) -> int:
        """How many samples, the current one included, the equations look at."""
        return 1 - min((leaf.shift for leaf in self.sampled.variables() if leaf.shift < 0), default=0)

    @cached_property
    def waiting_rows(self) -> int:
        """How much further back the equations look at the inputs than at the states."""
        return self.order - 1 + min((leaf.shift for leaf in self.state_vector), default=0)

    @cached_property
    def has_feedthrough(self) -> bool:
        """Whether the input of a row acts on that row's own measurements."""
        direct = (leaf for name in self.outputs for leaf in self.sampled[name].variables() if leaf.name in self.inputs)
        return any(leaf.shift > 0 for leaf in self.variables()) or any(leaf.shift == 0 for leaf in direct)

    @property
    def history_rows(self) -> int:
        """The rows of measured states that a simulation starts from."""
        return 1 if self.continuous else self.order

    @cached_property
    def size(self) -> int:
        return sum(side.size for side in self.right_sides)

    @property
    def term_count(self) -> int:
        """Summands in all, not counting the `x` of `next(x) = x + ...`."""
        return sum(
            term != variable(name) or self.continuous
            for name, side in zip(self.signals, self.right_sides, strict=True)
            for term in without_limits(side)[0].terms()
        )

    @cached_property
    def is_linear(self) -> bool:
        """In its signals and inputs, but for an offset."""
        names = {*self.signals, *self.inputs}

        def degree(node: Expr, below: list[int]) -> int:
            if not any(below):
                return int(node.is_variable and node.name in names)
            if node.op in ("", "add", "sub", DELAY) or (node.op == "div" and not below[1]):
                return max(below)
            return sum(below) if node.op == "mul" else 2

        return self._together.fold(degree) <= 1

    @cached_property
    def variables_under_roots(self) -> list[str]:
        """The states that must not be negative."""
        powers = [
            node for node in self.nodes("pow") if not (node.args[1].is_constant and node.args[1].value.is_integer())
        ]
        bases = (node.args[0].name for node in (*self.nodes("sqrt"), *powers))
        return [name for name in dict.fromkeys(bases) if name in self.dynamic]

    @cached_property
    def with_safe_roots(self) -> "System":
        """An estimate or a plan may take an empty tank below zero, where its outflow is none and not NaN."""

        def guarded(node: Expr, args: list[Expr]) -> Expr:
            is_root = node.op == "sqrt" or (node.op == "pow" and args[0].name in self.variables_under_roots)
            if is_root and args[0].op not in ("max", "abs"):
                return Expr(node.op, (call("max", args[0], 0), *args[1:]))
            return Expr(node.op, tuple(args)) if args else node

        return self.with_sides(self._together.fold(guarded).args) if self.nodes("sqrt") or self.nodes("pow") else self

    def with_sides(self, right_sides: Iterable[Expr]) -> "System":
        return replace(self, right_sides=tuple(right_sides))

    def with_quaternion(self, names: tuple[str, ...]) -> "System":
        """Only states with an equation of motion can be kept at unit length."""
        return replace(self, quaternion=names if set(names) <= set(self.dynamic) else ())

    def substituted(self, replacements: Mapping[Expr, Expr]) -> "System":
        parts = tuple((name, part.substitute(replacements)) for name, part in self.parts)
        return replace(self, right_sides=self._together.substitute(replacements).args, parts=parts)

    @cached_property
    def definitions(self) -> dict[str, Expr]:
        """Each right side and then each part that is in use, with the names of the parts in place of what they are."""
        names = {part: variable(name) for name, part in reversed(self.parts) if part.args}
        sides = dict(zip(self.signals, self._together.substitute(names).args, strict=True))
        parts = {
            leaf.name: Expr(part.op, Expr("", part.args).substitute(names).args)
            for part, leaf in reversed(names.items())
        }
        unread = list(sides.values())
        while unread:
            used = {leaf.name: parts[leaf.name] for leaf in unread.pop().variables() if leaf.name in parts}
            unread += [part for name, part in used.items() if name not in sides]
            sides |= used
        return {name: sides[name] for name in (*self.signals, *parts) if name in sides}

    def with_definitions(self, definitions: Iterable[Expr]) -> "System":
        """The inverse of `definitions`, for other expressions under the same names."""
        sides = dict(zip(self.definitions, definitions, strict=True))
        for name in list(sides)[len(self.signals) :]:
            sides = dict(
                zip(sides, Expr("", tuple(sides.values())).substitute({variable(name): sides[name]}).args, strict=True)
            )
        right_sides = tuple(map(sides.pop, self.signals))
        return replace(self, right_sides=right_sides, parts=tuple(sides.items()))

    @property
    def values(self) -> list[float]:
        return [parameter.value for parameter in self.parameters]

    def with_values(self, values: Iterable[float]) -> "System":
        pairs = zip(self.parameters, values, strict=True)
        return replace(self, parameters=tuple(parameter._replace(value=float(value)) for parameter, value in pairs))

    @cached_property
    def numeric(self) -> "System":
        """In nothing but numbers and samples."""
        return self.literal.sampled

    @cached_property
    def literal(self) -> "System":
        """With the values of the parameters written in."""
        if not self.parameters:
            return self
        values = {variable(parameter.name): number(parameter.value) for parameter in self.parameters}
        return replace(self.substituted(values), parameters=())

    @cached_property
    def causal(self) -> "System":
        """Without feedthrough. An input that acts within its own row is set during the step before it."""
        if not self.has_feedthrough:
            return self
        inputs = (leaf for leaf in self.sampled.variables() if leaf.name in self.inputs)
        return self.sampled.substituted({leaf: variable(leaf.name, leaf.shift - 1) for leaf in inputs})

    @cached_property
    def extended_state(self) -> list[Expr]:
        """The measured and hidden signals, then each past value that the equations need and those on the way to it."""
        oldest = dict.fromkeys(self.states + self.inputs, 0)
        for name, side in zip(self.signals, self.sampled.right_sides, strict=True):
            for leaf in side.variables():
                if leaf.shift < 0:
                    # An output is computed at the end of a step, when its inputs are one sample older.
                    oldest[leaf.name] = min(oldest[leaf.name], leaf.shift + (name in self.outputs))
        past = [variable(name, -lag) for name, shift in oldest.items() for lag in range(1, 1 - shift)]
        return [*map(variable, self.signals), *past]

    @cached_property
    def state_vector(self) -> list[Expr]:
        """What a filter estimates: the dynamic states, and then the past values of those."""
        past = [leaf for leaf in self.extended_state[len(self.signals) :] if leaf.name not in self.inputs]
        return [*map(variable, self.dynamic), *past]

    @cached_property
    def motion(self) -> tuple[Expr, ...]:
        """The next value of each entry of the state vector; or its rate."""
        sides = tuple(self[name] for name in self.dynamic)
        return (*sides, *(variable(leaf.name, leaf.shift + 1) for leaf in self.state_vector[len(sides) :]))

    @cached_property
    def pieces(self) -> Pieces:
        """The motion in the pieces of a sample between the changes of its delayed inputs."""
        return pieces_of(self.sampled.motion, self.continuous)

    @cached_property
    def finish(self) -> list[Expr]:
        """The extended state at the end of a step, once the dynamic states have moved.

        With feedthrough it takes the inputs of the next row too, which have the shift +1.
        """
        later = {variable(name): variable(name) for name in self.dynamic}
        if parts := [variable(name) for name in self.quaternion]:
            length = call("sqrt", total(call("square", part) for part in parts))
            later |= {part: part / length for part in parts}
        for name in self.outputs:
            inputs = (leaf for leaf in self.sampled[name].variables() if leaf.name in self.inputs)
            newer = {leaf: variable(leaf.name, leaf.shift + 1) for leaf in inputs}
            later[variable(name)] = self.sampled[name].substitute(later | newer)
        return [later.get(leaf) or variable(leaf.name, leaf.shift + 1) for leaf in self.extended_state]

    def next_extended(self, seconds: float) -> list[Expr]:
        """The extended state after a sample of this length, by the system's scheme."""
        states, pieces, count = self.state_vector[: len(self.dynamic)], self.pieces, len(self.signals)
        later = Expr("", pieces.sides[: len(states)])
        if self.continuous:
            step, later = (
                Expr("", tuple(one_step(states, pieces.sides, self.scheme.method).states)),
                Expr("", tuple(states)),
            )
            for share, switches in self.fixed_steps:
                held = dict(zip((STEP, *pieces.switches), map(number, (share * seconds, *switches)), strict=True))
                later = step.substitute(held | dict(zip(states, later.args, strict=True)))
        signals = Expr("", tuple(self.finish[:count])).substitute(dict(zip(states, later.args, strict=True))).args
        return [*signals, *self.finish[count:]]

    @property
    def fixed_steps(self) -> list[tuple[float, tuple[float, ...]]]:
        """For each step of the scheme, its share of the sample and the values of the pieces' switches."""
        return [
            (piece * share, switches)
            for piece, switches in zip(self.pieces.shares, self.pieces.positions, strict=True)
            for share in self.scheme._replace(substeps=max(math.ceil(piece * self.scheme.substeps - 1e-9), 1)).shares
        ]

    def rates(self) -> list[Expr]:
        """The derivative of each signal of a continuous system, under inputs that have been steady."""
        steady = self.steady

        def of_output(side: Expr) -> Expr:
            return total(derivative(side, leaf) * steady[leaf.name] for leaf in side.variables() if leaf.name in moving)

        moving = set(self.dynamic)
        return [steady[name] if name in moving else of_output(steady[name]) for name in self.signals]

    def change(self, name: str) -> Expr:
        """The rate of a state, or its increment. For an output it is the right side."""
        side, carried = self[name], variable(name)
        if self.continuous or name in self.outputs:
            return side
        terms = side.terms()
        if carried not in terms:
            return side - carried
        terms.remove(carried)
        return total(terms)


def without_limits(side: Expr) -> tuple[Expr, tuple[tuple[str, Expr], ...]]:
    """`min(max(a, 0), 10)` as `a` and its limits, innermost first. A limit is a constant, or else the shorter side."""
    if side.op in ("min", "max") and (side.args[1].is_constant or side.args[1].size < side.args[0].size):
        free, limits = without_limits(side.args[0])
        return free, (*limits, (side.op, side.args[1]))
    return side, ()
