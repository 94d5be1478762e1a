"""Short constants for equations that fit their data to its last digit."""

from collections.abc import Callable

from symplant.expr import Expr, number, simplify

_MOST_DIGITS = 6
_SLACK = 4.0  # times the squared error; by chance, rounding to six digits would cost a thousand times more


def rounded(expr: Expr, squared_error: Callable[[Expr], float], rounding_error: float) -> Expr:
    """Write 0.04999999997 as 0.05 wherever the data cannot tell them apart. Only for exact fits."""
    allowed = _SLACK * squared_error(expr) + rounding_error
    constants = [node for node in expr.nodes() if node.is_constant]

    def shortened(base: Expr, chosen: list[Expr], digits: int) -> Expr:
        return base.substitute({node: number(float(f"{node.value:.{digits}g}")) for node in chosen})

    # Errors in the constants offset each other, so rounding all at once can work where each alone does not.
    for chosen in (constants, *([node] for node in constants)):
        trials = (shortened(expr, chosen, digits) for digits in range(1, _MOST_DIGITS + 1))
        expr = next((trial for trial in trials if squared_error(trial) <= allowed), expr)
    return simplify(expr)
