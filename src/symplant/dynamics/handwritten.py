"""Reading the equations that a user has written."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from symplant.base.errors import SymplantError, about, is_finite_number, shown, suggest
from symplant.expr import Expr, Parser, parse, to_text
from symplant.logs import Roles
from symplant.logs.roles import Names, split_names

MAX_NAMES = 1_000  # of states, inputs and constants together
MAX_NAME_CHARACTERS = 500


def constant_values(constants: Mapping[str, float] | Sequence[str] | None) -> dict[str, float]:
    if not isinstance(constants, Mapping):
        return dict.fromkeys(split_names(constants, "constants"), 1.0)
    values = {}
    for name, value in zip(split_names(list(constants), "constants"), constants.values(), strict=True):
        if not is_finite_number(value):
            raise SymplantError(f"the constant {name!r} must be a finite number, not {shown(value)}")
        values[name] = float(value)
    return values


def right_side_texts(
    equations: Mapping[str, str] | Sequence[str] | str, states: Names, continuous: bool
) -> tuple[dict[str, str], bool]:
    """Each state's right side, in the order of `states` if those are given, and whether they are rates."""
    names = _checked(split_names(states, "states"))
    if isinstance(equations, Mapping):
        texts = dict(zip(split_names(list(equations), "states"), map(str, equations.values()), strict=True))
    else:
        lines = _lines(equations)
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
    names, sides = _checked([*roles.variables, *constants]), []
    for state, text in texts.items():
        with about(f"in the equation of {state!r}"):
            sides.append(parse(text, names))
            if (saved := to_text(sides[-1])) != text:
                with about("as it would be saved"):  # with brackets and spaces that may pass a limit
                    parse(saved)
    return tuple(sides)


def _checked(names: list[str]) -> list[str]:
    if len(names) > MAX_NAMES:
        raise SymplantError(f"{len(names):,} states, inputs and constants are over the limit of {MAX_NAMES:,}")
    for name in names:
        if len(name) > MAX_NAME_CHARACTERS:
            raise SymplantError(f"the name {shown(name)} is over the limit of {MAX_NAME_CHARACTERS} characters")
    return names


def _lines(equations: object) -> list[str]:
    given = equations.splitlines() if isinstance(equations, str) else equations
    lines: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(line, str) for line in lines):
        raise SymplantError(f"equations are text, a list of lines, or a dict by state, not {shown(equations)}")
    return [line for line in lines if line.strip()]


def _split_line(line: str, names: list[str]) -> tuple[str, bool, str]:
    parser = Parser(line, names or None)
    form = parser.accept("next", "rate") if parser.peek(1).text == "(" else None  # a state may be called rate
    if form:
        parser.expect("(")
    state = parser.expression()
    if not state.is_variable or state.shift != (0 if form else 1):
        parser.fail("an equation starts with next(x) =, x[k+1] = or rate(x) =")
    if form:
        parser.expect(")")
    parser.expect("=")
    return state.name, form == "rate", line[parser.token.position :]
