"""The smallest parts of a term, which are never taken apart: a signal, its change, and its distance from a level."""

from symplant.expr import Expr

_ORIGIN = "origin"


def from_origin(tap: Expr, origin: float) -> Expr:
    """Like `p - 100000`. The constant has a name, by which it is known not to be one that is fitted."""
    return Expr("sub" if origin > 0 else "add", (tap, Expr("constant", value=abs(origin), name=_ORIGIN)))


def is_origin(node: Expr) -> bool:
    return node.is_constant and node.name == _ORIGIN


def is_difference(node: Expr) -> bool:
    """Of one signal at two times."""
    return (
        node.op == "sub"
        and node.args[0].is_variable
        and node.args[1].is_variable
        and node.args[0].name == node.args[1].name
    )


def is_bracket(node: Expr) -> bool:
    """A difference in time, or a distance from an origin."""
    return node.op in ("add", "sub") and (is_origin(node.args[1]) or is_difference(node))
