"""A model as objects of SymPy, CasADi and python-control."""

import importlib
import operator
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError, warn
from symplant.estimation.observer import readings_of
from symplant.export.languages import CASADI, SYMPY, Language, spelt_out
from symplant.export.mapping import StepMap
from symplant.export.names import labels
from symplant.export.statements import EXPONENTS
from symplant.export.sympy_steps import can_be_written_out, step_functions
from symplant.expr import Expr, number, variable
from symplant.expr.program import Program
from symplant.model.model import Model
from symplant.model.stepping import means_rate, step_seconds
from symplant.statespace.motion import by_fixed_steps, stepper_of

_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}


class Symbolic(NamedTuple):
    """`right_sides` is the rate of `state`, or `state` one step on. All but `constants` are column matrices."""

    state: Any  # the states, then any hidden ones and past values
    input: Any
    next_input: Any  # empty unless an input acts within its own row
    right_sides: Any
    constants: dict[Any, float]


def to_sympy(model: Model, rate: bool | None = None) -> Symbolic:
    """The equations in real symbols of the user's names. Named constants stay symbols.

    model: a learnt or a written one.
    rate: give the derivatives of the measured and hidden states, and not the extended state one step on. That is the
        default for a model that was declared continuous. A step of differential equations that is too long to write
        out comes as functions, which SymPy evaluates and differentiates at numbers.

    Returns the column matrices `state`, `input`, `next_input` and `right_sides`, and the values of the `constants`.

    >>> to_sympy(Model.from_equations("rate(x) = a*x", constants={"a": -2})).right_sides
    Matrix([[a*x]])
    """
    sympy, step = _library("sympy"), _step_map(model)
    is_rate = _means_rate(step, rate)
    vectors = (step.signals, step.inputs, []) if is_rate else (step.history, step.inputs, step.next_inputs)
    leaves = [*(leaf for vector in vectors for leaf in vector), *map(variable, step.constants)]
    symbols = {leaf: sympy.Symbol(label, real=True) for leaf, label in labels(leaves).items()}

    def column(exprs: Sequence[Expr]) -> Any:
        return sympy.Matrix(len(exprs), 1, _built(exprs, symbols, sympy, SYMPY, sympy.Float))

    if is_rate or can_be_written_out(step):
        sides = column(step.system.rates() if is_rate else step.fixed_step.next_extended(step_seconds(model)))
    else:
        sides = step_functions(sympy, [*symbols.values()], _stepping(step, list(symbols)), len(step.history))
    state, inputs, next_inputs = map(column, vectors)
    constants = {symbols[variable(name)]: value for name, value in step.constants.items()}
    return Symbolic(state, inputs, next_inputs, sides, constants)


def _stepping(step: StepMap, leaves: list[Expr]) -> Callable[[Floats], Floats]:
    """One step on rows of these variables, of which the first are the history."""
    finish, seconds = Program.compile(step.finish, leaves), step_seconds(step.model)
    return lambda rows: finish(by_fixed_steps(step.fixed_step, leaves, rows, seconds).T).T


def to_casadi(model: Model, rate: bool = False) -> Any:
    """A `casadi.Function` from the extended state and the input to the extended state one step on.

    model: a learnt or a written one. If an input acts within its own row, the function also takes the next input.
    rate: give the derivatives of the measured and hidden states instead.

    >>> float(to_casadi(Model.from_equations("next(x) = 0.5*x + u", inputs="u"))(4, 1))
    3.0
    """
    casadi, step = _library("casadi"), _step_map(model)
    is_rate = _means_rate(step, bool(rate))
    arguments = {"state": step.signals, "input": step.inputs} if is_rate else step.arguments
    vectors = {name: casadi.SX.sym(name, len(leaves)) for name, leaves in arguments.items()}
    symbols = {leaf: vectors[name][at] for name, leaves in arguments.items() for at, leaf in enumerate(leaves)}
    sides = model.numeric.rates() if is_rate else step.fixed_step.numeric.next_extended(step_seconds(model))
    result = casadi.vertcat(*_built(sides, symbols, casadi, CASADI, casadi.SX))
    return casadi.Function("rate" if is_rate else "step", [*vectors.values()], [result], [*vectors], ["result"])


def to_control(model: Model, rate: bool | None = None) -> Any:
    """A discrete python-control `NonlinearIOSystem`, whose outputs are the measured states.

    model: a learnt or a written one. The system's state is its `extended_state`. If an input acts within its own row,
        it also has the input of the step before, and the input feeds through to the output.
    rate: give a continuous system instead, whose state has the signals with an equation of motion. That is the default
        for a model that was declared continuous.

    >>> to_control(Model.from_equations("rate(x) = u - x", inputs="u", dt=0.1), rate=False).dt
    0.1
    """
    control, step = _library("control"), _step_map(model)
    system, is_rate, count = model.numeric, _means_rate(step, rate), len(model.states)
    if is_rate:
        stored = list(map(variable, system.dynamic))
        motion, reading = (
            Program.compile(sides, stored + step.inputs)
            for sides in ([system.steady[name] for name in system.dynamic], readings_of(system.steady))
        )
    else:
        stored, seconds = step.history, step_seconds(model)
        if step.next_inputs:
            stored = [variable(leaf.name, leaf.shift - 1) for leaf in stored + step.inputs]

    def update(time: float, x: Floats, u: Floats, parameters: object) -> Floats:
        if is_rate:
            return motion(np.append(x, u)[:, None])[:, 0]
        later = stepper_of(system).step(np.append(x, u).astype(float)[None], seconds)[0]
        return np.append(later, u) if step.next_inputs else later

    def output(time: float, x: Floats, u: Floats, parameters: object) -> Floats:
        if is_rate:
            return reading(np.append(x, u)[:, None])[:, 0]
        return (update(time, x, u, parameters) if step.next_inputs else x)[:count]

    return control.nlsys(
        update,
        output,
        states=_without_dots(list(labels(stored).values())),
        inputs=_without_dots(model.inputs),
        outputs=_without_dots(model.states),
        dt=0 if is_rate else step.step_seconds or True,
    )


def _means_rate(step: StepMap, rate: bool | None) -> bool:
    if (is_rate := means_rate(step.model, rate)) and step.has_dead_time:
        warn("the rates leave out this model's dead time; rate=False gives one step, which has it")
    return is_rate


def _library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise SymplantError(f"this needs {error.name}; install it with: pip install 'symplant[{name}]'") from None


def _step_map(model: Model) -> StepMap:
    if not isinstance(model, Model):
        raise SymplantError(f"this takes a Model, not {type(model).__name__}")
    return StepMap(model)


def _built(
    exprs: Sequence[Expr], symbols: Mapping[Expr, Any], library: ModuleType, language: Language, constant: Any
) -> list[Any]:
    def build(node: Expr, args: list[Any]) -> Any:
        if not node.op:
            return args
        if not args:
            return constant(node.value) if node.is_constant else symbols[node]
        if node.op == "mul" and node.args[0] == number(-1):
            return -args[1]
        if node.op in EXPONENTS:
            return args[0] ** EXPONENTS[node.op]
        return (_ARITHMETIC.get(node.op) or getattr(library, language.function(node.op)))(*args)

    return spelt_out(Expr("", tuple(exprs))).fold(build)


def _without_dots(names: Sequence[str]) -> list[str]:
    """python-control keeps the dot for `system.signal`."""
    result: list[str] = []
    for name in names:
        label = name.replace(".", "_")
        while label in result or (label != name and label in names):
            label += "_"
        result.append(label)
    return result
