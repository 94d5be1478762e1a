"""The one table of operators. A new function is one row here, and nothing else."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from symplant.base.compiling import inlined
from symplant.expr.elementary import cosine, exponential, hyperbolic_tangent, sine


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
    """A function of one argument, a, or of two, a and b."""

    name: str
    reference: Callable[..., Any]  # in NumPy: it folds constants and bounds intervals, and kernels are tested on it
    # A lambda or an `@inlined` function on scalars, which Numba compiles and through which NaN has to spread;
    # or a formula in the other operators, which exported code then writes out.
    value: Callable[..., float] | str
    slopes: tuple[str, ...]  # the derivative by each argument. Kernels reuse the value where it appears in one.
    argument: Argument = Argument.ANY
    parity: int = 0  # 1 if even, -1 if odd
    rises: bool = False  # with each argument or, if it is even, with its size; that lets priors be proved
    searchable: bool = True
    aliases: Mapping[str, str] = field(default_factory=dict, compare=False)  # by language, where the name differs

    @property
    def arity(self) -> int:
        return len(self.slopes)

    @property
    def is_partial(self) -> bool:
        """Whether negative arguments can leave it without a real value."""
        return self.argument in (Argument.POSITIVE, Argument.NON_NEGATIVE)

    def compiled(self) -> Callable[..., float]:
        """For kernels to call."""
        assert callable(self.value)
        if self.value.__name__ != "<lambda>":
            return self.value
        self.value.__qualname__ = f"operator_{self.name}"  # LLVM's symbols go by it, and all lambdas have the same
        return inlined(self.value)


_TABLE = (
    Operator("add", np.add, lambda a, b: a + b, ("1", "1"), rises=True),
    Operator("sub", np.subtract, lambda a, b: a - b, ("1", "-1")),
    Operator("mul", np.multiply, lambda a, b: a * b, ("b", "a")),
    Operator("div", np.divide, lambda a, b: a / b, ("1/b", "-(a/b)/b"), Argument.NON_ZERO),
    Operator(
        "min",
        np.minimum,
        lambda a, b: a if a < b else b if a >= b else math.nan,
        ("0.5 - 0.5*sign(a - b)", "0.5 + 0.5*sign(a - b)"),
        rises=True,
    ),
    Operator(
        "max",
        np.maximum,
        lambda a, b: a if a > b else b if a <= b else math.nan,
        ("0.5 + 0.5*sign(a - b)", "0.5 - 0.5*sign(a - b)"),
        rises=True,
    ),
    Operator(
        "pow",
        np.power,
        lambda a, b: math.pow(a, b),
        ("b*a**(b - 1)", "log(a)*a**b"),
        Argument.POSITIVE,
        searchable=False,
    ),
    Operator("square", np.square, lambda a: a * a, ("2*a",), parity=1, rises=True),
    Operator("cube", lambda a: np.power(a, 3), lambda a: a * a * a, ("3*a*a",), parity=-1, rises=True),
    Operator("abs", np.abs, lambda a: abs(a), ("sign(a)",), parity=1, rises=True),
    Operator("sign", np.sign, lambda a: 1.0 if a > 0 else -1.0 if a < 0 else a, ("0",), parity=-1, rises=True),
    Operator("sqrt", np.sqrt, lambda a: math.sqrt(a), ("0.5/sqrt(a)",), Argument.NON_NEGATIVE, rises=True),
    Operator(
        "softabs",
        lambda a: np.hypot(1.0, a),
        "sqrt(1 + a**2)",
        ("a/softabs(a)",),
        Argument.SCALED,
        parity=1,
        rises=True,
    ),
    Operator("sin", np.sin, sine, ("cos(a)",), Argument.PERIODIC, parity=-1),
    Operator("cos", np.cos, cosine, ("-sin(a)",), Argument.PERIODIC, parity=1),
    Operator("tan", np.tan, lambda a: math.tan(a), ("1 + tan(a)**2",), Argument.PERIODIC, parity=-1, searchable=False),
    Operator(
        "atan",
        np.arctan,
        lambda a: math.atan(a),
        ("1/(1 + a**2)",),
        Argument.SCALED,
        parity=-1,
        rises=True,
        aliases={"python": "arctan"},
    ),
    Operator("exp", np.exp, lambda a: exponential(a, 0.0), ("exp(a)",), Argument.SCALED, rises=True),
    Operator("log", np.log, lambda a: math.log(a), ("1/a",), Argument.POSITIVE, rises=True),
    Operator("tanh", np.tanh, hyperbolic_tangent, ("1 - tanh(a)**2",), Argument.SCALED, parity=-1, rises=True),
    Operator(
        "sigmoid",
        lambda a: 1 / (1 + np.exp(-a)),
        "1/(1 + exp(-a))",
        ("sigmoid(a)*(1 - sigmoid(a))",),
        Argument.SCALED,
        rises=True,
    ),
    Operator("radians", np.radians, "a*pi/180", ("pi/180",), parity=-1, rises=True, searchable=False),
)
OPERATORS = {operator.name: operator for operator in _TABLE}

# Flat programs also hold leaves, and three forms that carry a constant c in the node, which spares a
# search a whole vector for each constant. Each has its value, and its slopes by a and b.
FORMS = {
    "variable": ("c", ()),
    "constant": ("c", ()),
    "scale": ("c*a", ("c",)),
    "shift": ("a + c", ("1",)),
    "blend": ("a + c*b", ("1", "c")),
}
NAMES = (*FORMS, *OPERATORS)
CODES = {name: code for code, name in enumerate(NAMES)}
