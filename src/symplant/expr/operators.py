"""The one table of operators. A new function needs a row here and its two branches in `kernels.py`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np


class Argument(IntEnum):
    """What a function wants of its argument. The search shapes and checks arguments by this alone."""

    ANY = 0  # any scale gives the same shape, up to a factor: abs, square
    SCALED = 1  # bends around zero, over about one unit: tanh
    PERIODIC = 2  # takes angles
    POSITIVE = 3
    NON_NEGATIVE = 4
    NON_ZERO = 5  # said of the last argument


@dataclass(frozen=True)
class Operator:
    name: str
    reference: Callable[..., Any]  # the same function in NumPy: it folds constants, and kernels are tested on it
    slopes: tuple[str, ...]  # the derivative by each of the arguments, which are called a and b
    argument: Argument = Argument.ANY
    parity: int = 0  # 1 if even, -1 if odd
    searchable: bool = True
    # Exported code calls a function by its name, or by its alias in that language, or writes out its definition.
    aliases: Mapping[str, str] = field(default_factory=dict, compare=False)
    definition: str = ""

    @property
    def arity(self) -> int:
        return len(self.slopes)


_MIN = {"python": "minimum", "casadi": "fmin", "sympy": "Min"}
_MAX = {"python": "maximum", "casadi": "fmax", "sympy": "Max"}
_POW = {"python": "power", "matlab": "power", "casadi": "power", "sympy": "Pow"}

_TABLE = (
    Operator("add", np.add, ("1", "1")),
    Operator("sub", np.subtract, ("1", "-1")),
    Operator("mul", np.multiply, ("b", "a")),
    Operator("div", np.divide, ("1/b", "-a/b**2"), Argument.NON_ZERO),
    Operator("min", np.minimum, ("(1 - sign(a - b))/2", "(1 + sign(a - b))/2"), aliases=_MIN),
    Operator("max", np.maximum, ("(1 + sign(a - b))/2", "(1 - sign(a - b))/2"), aliases=_MAX),
    Operator("pow", np.power, ("b*a**(b - 1)", "log(a)*a**b"), searchable=False, aliases=_POW),
    Operator("square", np.square, ("2*a",), parity=1),
    Operator("cube", lambda a: np.power(a, 3), ("3*a**2",), parity=-1),
    Operator("abs", np.abs, ("sign(a)",), parity=1, aliases={"c": "fabs", "casadi": "fabs", "sympy": "Abs"}),
    Operator("sign", np.sign, ("0",), parity=-1),
    Operator("sqrt", np.sqrt, ("0.5/sqrt(a)",), Argument.NON_NEGATIVE),
    Operator(
        "softabs", lambda a: np.hypot(1.0, a), ("a/softabs(a)",), Argument.SCALED, parity=1, definition="sqrt(1 + a**2)"
    ),
    Operator("sin", np.sin, ("cos(a)",), Argument.PERIODIC, parity=-1),
    Operator("cos", np.cos, ("-sin(a)",), Argument.PERIODIC, parity=1),
    Operator("tan", np.tan, ("1 + tan(a)**2",), Argument.PERIODIC, parity=-1, searchable=False),
    Operator("atan", np.arctan, ("1/(1 + a**2)",), Argument.SCALED, parity=-1, aliases={"python": "arctan"}),
    Operator("exp", np.exp, ("exp(a)",), Argument.SCALED),
    Operator("log", np.log, ("1/a",), Argument.POSITIVE),
    Operator("tanh", np.tanh, ("1 - tanh(a)**2",), Argument.SCALED, parity=-1),
    Operator(
        "sigmoid",
        lambda a: 1 / (1 + np.exp(-a)),
        ("sigmoid(a)*(1 - sigmoid(a))",),
        Argument.SCALED,
        definition="1/(1 + exp(-a))",
    ),
    Operator("radians", np.radians, ("pi/180",), parity=-1, searchable=False, definition="a*pi/180"),
)
OPERATORS = {operator.name: operator for operator in _TABLE}

# Flat programs also hold leaves, and three forms that carry a constant c in the node, which spares a
# search a whole vector for each constant: scale is c*a, shift is a + c and blend is a + c*b.
_FORMS = ("variable", "constant", "scale", "shift", "blend")
NAMES = (*_FORMS, *OPERATORS)
CODES = {name: code for code, name in enumerate(NAMES)}
