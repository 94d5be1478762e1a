"""Reading the equations that a user has written."""

import math
import numbers
from collections.abc import Mapping, Sequence

from symplant.base.errors import SymplantError, suggest
from symplant.expr import Expr, Parser, parse
from symplant.logs import Roles
from symplant.logs.roles import Names, split_names


def constant_values(constants: Mapping[str, float] | Sequence[str] | None) -> dict[str, float]:
    if not isinstance(constants, Mapping):
        return dict.fromkeys(split_names(constants, "constants"), 1.0)
    for name, value in constants.items():
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise SymplantError(f"the constant {name!r} must be a finite number, not {value!r}")
    return {name: float(value) for name, value in constants.items()}


def right_side_texts(
    equations: Mapping[str, str] | Sequence[str] | str, states: Names, continuous: bool
) -> tuple[dict[str, str], bool]:
    """Each state's right side, in the order of `states` if those are given, and whether they are rates."""
    names = split_names(states, "states")
    if isinstance(equations, Mapping):
        texts = {name: str(text) for name, text in equations.items()}
    else:
        lines = [line for line in (equations.splitlines() if isinstance(equations, str) else equations) if line.strip()]
        if names and len(lines) == len(names) and not any("=" in line for line in lines):
            return dict(zip(names, lines, strict=True)), continuous
        parts = [_split_line(line, names) for line in lines]
        if len({is_rate for _, is_rate, _ in parts} | ({True} if continuous else set())) > 1:
            raise SymplantError("the equations mix next(...) and rate(...); a model is discrete or continuous")
        texts, continuous = {name: text for name, _, text in parts}, any(is_rate for _, is_rate, _ in parts)
        if len(texts) < len(parts):
            raise SymplantError("a state has more than one equation")
    for name in texts:
        if names and name not in names:
            raise SymplantError(f"there is an equation for {name!r}, which is not a state; {suggest(name, names)}")
    for name in names:
        if name not in texts:
            raise SymplantError(f"the state {name!r} has no equation")
    return {name: texts[name] for name in names or texts}, continuous


def parse_sides(texts: Mapping[str, str], roles: Roles, constants: Mapping[str, float]) -> tuple[Expr, ...]:
    if shared := set(constants) & set(roles.variables):
        raise SymplantError(f"{shared.pop()!r} is both a constant and a signal")
    sides = []
    for state, text in texts.items():
        try:
            sides.append(parse(text, [*roles.variables, *constants]))
        except SymplantError as error:
            raise SymplantError(f"in the equation of {state!r}: {error}") from None
    return tuple(sides)


def _split_line(line: str, names: list[str]) -> tuple[str, bool, str]:
    parser = Parser(line, names or None)
    form = parser.accept("next", "rate")
    if form:
        parser.expect("(")
    state = parser.expression()
    if not state.is_variable or state.shift != (0 if form else 1):
        parser.fail("an equation starts with next(x) =, x[k+1] = or rate(x) =")
    if form:
        parser.expect(")")
    parser.expect("=")
    return state.name, form == "rate", line[parser.token.position :]
