"""Simplification, through a normal form: a sum of weighted products of powers."""

import math

import numpy as np

from symplant.expr.operators import OPERATORS, Argument
from symplant.expr.parsing import power
from symplant.expr.tree import DELAY, Expr, call, number, total

Product = frozenset[tuple[Expr, int]]  # factors with their exponents; empty for the constant term
Sum = dict[Product, float]

_UNIT: Product = frozenset()
_MAX_EXPANDED_TERMS = 16
_MAX_EXPANDED_NODES = 1_000  # multiplying out copies each factor, so nested powers would grow without end
_PHASE_TOLERANCE = 1e-12


def simplify(expr: Expr) -> Expr:
    """Fold constants, collect like terms and factors, and pull constants out of products and functions.

    The result is the same function wherever the original is finite. Sums stay inside their brackets.
    """
    return _to_expr(expr.fold(_normalise))


def expand(expr: Expr) -> Expr:
    """Like `simplify`, with products of short sums multiplied out."""
    return _to_expr(expr.fold(lambda node, args: _normalise(node, args, multiply_out=True)))


def _normalise(node: Expr, args: list[Sum], multiply_out: bool = False) -> Sum:
    """An operation whose weights would overflow stays as it is written."""
    terms = _combined(node, args, multiply_out)
    if args and not all(map(math.isfinite, terms.values())):
        return _factor(call(node.op, *map(_to_expr, args)))
    return terms


def _combined(node: Expr, args: list[Sum], multiply_out: bool) -> Sum:
    match node.op:
        case "constant":
            return _scaled({_UNIT: 1.0}, node.value)
        case "variable":
            return _factor(node)
        case "add":
            return _added(args[0], args[1])
        case "sub":
            return _added(args[0], _scaled(args[1], -1.0))
        case "mul":
            return _multiplied(args[0], args[1], multiply_out)
        case "div" if args[1]:
            return _multiplied(args[0], _raised(args[1], -1), multiply_out)
        case "square":
            return _multiplied(args[0], args[0], multiply_out)
        case "cube":
            return _multiplied(args[0], _multiplied(args[0], args[0], multiply_out), multiply_out)
        case "pow" if args[0] and _is_constant(args[1]) and (exponent := args[1].get(_UNIT, 0.0)) in range(-9, 10):
            return _raised(args[0], int(exponent))
    if node.op == DELAY:
        return args[0] if _is_constant(args[0]) else _factor(call(DELAY, *map(_to_expr, args)))
    return _applied(node.op, args)


def _is_constant(terms: Sum) -> bool:
    return terms.keys() <= {_UNIT}


def _factor(expr: Expr) -> Sum:
    return {frozenset({(expr, 1)}): 1.0}


def _scaled(terms: Sum, factor: float) -> Sum:
    return {product: weight * factor for product, weight in terms.items() if weight * factor != 0}


def _added(left: Sum, right: Sum) -> Sum:
    weights = {product: left.get(product, 0.0) + right.get(product, 0.0) for product in left | right}
    return {product: weight for product, weight in weights.items() if weight != 0}


def _leading_weight(terms: Sum) -> float:
    return next(weight for product, weight in terms.items() if product or len(terms) == 1)


def _as_product(terms: Sum) -> tuple[Product, float]:
    """One weighted product. A longer sum becomes a bracket whose first term has the weight 1."""
    if len(terms) == 1:
        return next(iter(terms.items()))
    lead = _leading_weight(terms)
    if not all(math.isfinite(weight / lead) for weight in terms.values()):
        lead = 1.0
    bracket = _to_expr({product: weight / lead for product, weight in terms.items()})
    return frozenset({(bracket, 1)}), lead


def _are_short(left: Sum, right: Sum) -> bool:
    sizes = (base.size for product in (*left, *right) for base, _ in product)
    return 1 < len(left) * len(right) <= _MAX_EXPANDED_TERMS and sum(sizes) <= _MAX_EXPANDED_NODES


def _multiplied(left: Sum, right: Sum, multiply_out: bool) -> Sum:
    if _is_constant(left):
        return _scaled(right, left.get(_UNIT, 0.0))
    if _is_constant(right):
        return _scaled(left, right.get(_UNIT, 0.0))
    if multiply_out and _are_short(left, right):
        result: Sum = {}
        for first in left.items():
            for second in right.items():
                result = _added(result, _multiplied(dict([first]), dict([second]), False))
        return result
    (left_product, left_weight), (right_product, right_weight) = _as_product(left), _as_product(right)
    exponents = dict(left_product)
    for base, exponent in right_product:
        exponents[base] = exponents.get(base, 0) + exponent
    return _scaled({frozenset(item for item in exponents.items() if item[1]): left_weight}, right_weight)


def _raised(terms: Sum, exponent: int) -> Sum:
    product, weight = _as_product(terms)
    with np.errstate(all="ignore"):
        factor = float(np.float64(weight) ** exponent)
    return _scaled({frozenset((base, own * exponent) for base, own in product if exponent): 1.0}, factor)


def _applied(op: str, args: list[Sum]) -> Sum:
    operator = OPERATORS[op]
    if all(_is_constant(arg) for arg in args):
        with np.errstate(all="ignore"):
            value = float(operator.reference(*(np.float64(arg.get(_UNIT, 0.0)) for arg in args)))
        if math.isfinite(value):
            return _scaled({_UNIT: 1.0}, value)
    elif operator.parity:
        return _applied_symmetric(op, args[0])
    return _factor(call(op, *map(_to_expr, args)))


def _applied_symmetric(op: str, argument: Sum) -> Sum:
    """An odd or even function, with a plain argument: a positive first weight and a small phase."""
    lead = _leading_weight(argument)
    weight = 1.0 if lead > 0 else float(OPERATORS[op].parity)
    divisor = lead if op in ("abs", "sign") else math.copysign(1.0, lead)
    argument = {product: own / divisor for product, own in argument.items()}
    if op == "abs":
        weight *= abs(lead)
    phase = argument.get(_UNIT, 0.0)
    if op != "tan" and OPERATORS[op].argument == Argument.PERIODIC and math.pi / 4 < abs(phase) < 1e6:
        quarters = round(phase / (math.pi / 2))
        rest = phase - quarters * math.pi / 2
        argument = _scaled(argument | {_UNIT: rest if abs(rest) > _PHASE_TOLERANCE else 0.0}, 1.0)
        quarters += op == "cos"
        op = "cos" if quarters % 2 else "sin"
        weight *= -1.0 if quarters % 4 >= 2 else 1.0
    return _scaled(_factor(call(op, _to_expr(argument))), weight)


def _to_expr(terms: Sum) -> Expr:
    ordered = sorted(terms.items(), key=lambda term: not term[0])
    return total(_term_to_expr(product, weight) for product, weight in ordered)


def _term_to_expr(product: Product, weight: float) -> Expr:
    factors = sorted(product, key=lambda factor: (bool(factor[0].args), repr(factor[0])))
    above = [_power_to_expr(base, exponent) for base, exponent in factors if exponent > 0]
    below = [_power_to_expr(base, -exponent) for base, exponent in factors if exponent < 0]
    result = above.pop(0) if above and weight == 1 else number(weight)
    for factor in above:
        result = result * factor
    for factor in below:
        result = result / factor
    return result


def _power_to_expr(base: Expr, exponent: int) -> Expr:
    return base if exponent == 1 else power(base, number(exponent))
