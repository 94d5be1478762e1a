"""Reading the equations that a user has written."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from symplant.base.errors import SymplantError, about, is_finite_number, shown, suggest
from symplant.expr import Expr, Parser, call, derivative, number, simplify, to_text, total, variable
from symplant.expr.tree import DELAY
from symplant.logs.roles import Names, split_names
from symplant.statespace.dead_times import with_delayed_inputs
from symplant.statespace.mechanics import MOST_COUPLED, accelerations
from symplant.statespace.printing import HIDDEN_MARK
from symplant.statespace.system import Parameter, System

MAX_NAMES = 1_000  # of states, inputs and constants together
MAX_NAME_CHARACTERS = 500
MAX_EXPANDED_NODES = 20_000  # of an equation, with its named parts written out
Constants = Mapping[str, float | Mapping[str, Any]] | Sequence[str] | None
_STARTS = "an equation starts with next(x) =, x[k+1] = or rate(x) ="


def parameters_of(constants: Constants) -> tuple[Parameter, ...]:
    """From names, from numbers by name, or from tables with the keys value, min, max and fixed."""
    if not isinstance(constants, Mapping):
        return tuple(Parameter(name, 1.0) for name in dict.fromkeys(split_names(constants, "constants")))
    return tuple(map(_parameter, split_names(list(constants), "constants"), constants.values()))


def _parameter(name: str, given: Any) -> Parameter:
    table = given if isinstance(given, Mapping) else {"value": given}
    for key, value in table.items():
        if key not in (keys := ("value", "min", "max", "fixed")):
            raise SymplantError(f"the constant {name!r} has an unknown key {shown(key)}; {suggest(str(key), keys)}")
        if key == "fixed" and not isinstance(value, bool):
            raise SymplantError(f"'fixed' of the constant {name!r} must be true or false, not {shown(value)}")
        if key != "fixed" and not is_finite_number(value) and (key == "value" or value not in (-math.inf, math.inf)):
            raise SymplantError(f"the constant {name!r} must be a finite number, not {shown(value)}")
    low, high = float(table.get("min", -math.inf)), float(table.get("max", math.inf))
    value = float(table.get("value", min(max(1.0, low), high)))
    if not low <= value <= high or not math.isfinite(value):
        raise SymplantError(f"the constant {name!r} is {value:g}, outside its bounds of {low:g} to {high:g}")
    return Parameter(name, value, low, high, table.get("fixed", False))


@dataclass
class Written:
    """The texts of equations, by what they define."""

    motion: dict[str, str] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)  # of outputs, and of parts that other equations use
    hidden: list[str] = field(default_factory=list)
    constants: dict[str, dict[str, Any]] = field(default_factory=dict)  # from lines that start with `where`
    starts: dict[str, float] = field(default_factory=dict)  # and so are these
    continuous: bool = False

    @classmethod
    def of(cls, equations: object, names: list[str], continuous: bool) -> "Written":
        """`names` are the states, if they are known."""
        if isinstance(equations, Mapping):
            texts = dict(zip(split_names(list(equations), "states"), map(str, equations.values()), strict=True))
            return cls(texts, continuous=continuous)
        lines = _lines(equations)
        if names and len(lines) == len(names) and not any("=" in line for line in lines):
            return cls(dict(zip(names, lines, strict=True)), continuous=continuous)
        written, forms = cls(), {"rate"} if continuous else set()
        mechanism: list[tuple[dict[str, Expr], Expr, bool]] = []
        for line in lines:
            if line.startswith("where ") and not line.removeprefix("where ").lstrip().startswith("="):
                written.add_constants(line)
                continue
            if coupled := _coupled_line(line, _checked(names)):
                mechanism.append(coupled)
                continue
            name, form, text = _split_line(line.removesuffix(HIDDEN_MARK), _checked(names))
            if name in written.motion or name in written.values:
                raise SymplantError(f"{name!r} has more than one equation")
            (written.motion if form else written.values)[name] = text
            written.hidden += [name] * line.endswith(HIDDEN_MARK)
            forms |= {form} - {""}
        if mechanism:
            written.add_mechanism(mechanism)
            forms.add("rate")
        if len(forms) > 1:
            raise SymplantError("the equations mix next(...) and rate(...); a model is discrete or continuous")
        written.continuous = "rate" in forms
        return written

    def add_constants(self, line: str) -> None:
        """From `where a = 2, b = 0.5 from 0 to 1, c = 9.81 fixed, p(0) = 1`."""
        parser = Parser(line)

        def value() -> float:
            if not (found := parser.expression()).is_constant:
                parser.fail("expected a number")
            return found.value

        parser.expect("where")
        while True:
            name, is_start = parser.advance(), parser.accept("(")
            if is_start and not (value() == 0 and parser.accept(")")):
                parser.fail("the start of a hidden state is written as: where p(0) = 1", name)
            if name.kind not in ("word", "quoted") or not parser.accept("="):
                parser.fail("constants are written as: where a = 2, b = 0.5 from 0 to 1, c = 9.81 fixed", name)
            if is_start:
                self.starts[name.text] = value()
            else:
                table: dict[str, Any] = {"value": value()}
                table |= {"min": value()} if parser.accept("from") else {}
                table |= {"max": value()} if parser.accept("to") else {}
                self.constants[name.text] = table | {"fixed": bool(parser.accept("fixed"))}
            if not parser.accept(","):
                parser.finish()
                return

    def add_mechanism(self, equations: Sequence[tuple[dict[str, Expr], Expr, bool]]) -> None:
        """Each has the factor of each rate on its left side, its right side, and whether its own speed is hidden."""
        speeds = list(dict.fromkeys(name for factors, _, _ in equations for name in factors))
        if len(speeds) != len(equations) or not self.motion.keys().isdisjoint(speeds):
            raise SymplantError(
                f"the rates of {', '.join(speeds)} need one equation each, and {len(equations)} have them on the left"
            )
        if len(speeds) > MOST_COUPLED:
            raise SymplantError(f"{len(speeds)} coupled rates are over the limit of {MOST_COUPLED}")
        mass = [[factors.get(name, number(0)) for name in speeds] for factors, _, _ in equations]
        forces = [
            force if force.op in ("add", "sub") or len(speeds) == 1 else total([number(0), force])
            for _, force, _ in equations
        ]
        self.motion |= dict(zip(speeds, map(to_text, accelerations(mass, forces)), strict=True))
        self.hidden += [name for name, (_, _, is_hidden) in zip(speeds, equations, strict=True) if is_hidden]

    def states(self, given: Names, hidden: Names) -> tuple[list[str], list[str]]:
        """The measured ones and the hidden ones. Left to itself, a value that no equation uses is an output."""
        unmeasured = list(dict.fromkeys([*split_names(hidden, "hidden"), *self.hidden]))
        if measured := split_names(given, "states"):
            if both := set(measured) & set(unmeasured):
                raise SymplantError(f"{both.pop()!r} is named both as a measured state and as a hidden one")
            for name in self.motion:
                if name not in measured + unmeasured:
                    advice = f"name it under hidden if it is not measured, or {suggest(name, measured)}"
                    raise SymplantError(f"there is an equation for {name!r}, which is not a state; {advice}")
        else:
            texts = [*self.motion.values(), *self.values.values()] if self.values else []
            used = {token.text for text in texts for token in Parser(text).tokens}
            measured = [name for name in self.motion if name not in unmeasured]
            measured += [name for name in self.values if name not in used]
            if not measured and self.values:
                raise SymplantError(_STARTS)
        for name in measured + unmeasured:
            if name not in self.motion and (name in unmeasured or name not in self.values):
                raise SymplantError(f"the state {name!r} has no equation")
        return measured, unmeasured

    def system(
        self,
        states: Sequence[str],
        hidden: Sequence[str],
        inputs: Sequence[str],
        parameters: Sequence[Parameter],
        dt: float | None,
    ) -> System:
        constants = [parameter.name for parameter in parameters]
        parts = [name for name in self.values if name not in states]
        names = _checked([*states, *hidden, *inputs, *constants, *parts])
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise SymplantError(
                f"{twice!r} is both a constant and a signal" if twice in constants else f"{twice!r} has two roles"
            )
        sides = {name: _parsed(name, text, names) for name, text in (self.motion | self.values).items()}
        for name in self.starts.keys() - set(hidden):
            reason = "the log has the start of a measured one" if name in states else suggest(name, hidden)
            raise SymplantError(f"{name}(0): only a hidden state's start can be stated; {reason}")
        for name in self.values:
            if (leaf := variable(name)) in sides[name].variables():
                raise SymplantError(f"{name} is defined by itself; {_STARTS}")
            sides = {other: side.substitute({leaf: sides[name]}) for other, side in sides.items()}
            if max(side.size for side in sides.values()) > MAX_EXPANDED_NODES:
                raise SymplantError(
                    f"with {name} written out, an equation is over the limit of {MAX_EXPANDED_NODES:,} symbols"
                )
        for name, side in sides.items():
            if shifted := [leaf for leaf in side.variables() if leaf.name in parts]:
                raise SymplantError(f"{shifted[0]}: only states and inputs can be shifted in time")
            with about(f"in the equation of {name!r}"):
                sides[name] = with_delayed_inputs(side, inputs, constants)
        lengths = {node.args[1].name for node in Expr("", tuple(sides.values())).nodes() if node.op == DELAY}
        system = System(
            tuple(states),
            tuple(inputs),
            tuple(sides[name] for name in (*states, *hidden)),
            self.continuous,
            dt,
            hidden=tuple(hidden),
            outputs=tuple(name for name in states if name in self.values),
            parameters=tuple(
                constant._replace(low=max(constant.low, 0.0)) if constant.name in lengths else constant
                for constant in parameters
            ),
            parts=tuple((name, sides[name]) for name in parts),
            starts=tuple((name, self.starts[name]) for name in hidden if name in self.starts),
        )
        if system.dead_times and not self.continuous and dt is None:
            raise SymplantError("a dead time is in seconds, so give this discrete model a dt, or write it as u[k-3]")
        for name, side in system.definitions.items():
            if (saved := to_text(side)) != (self.motion | self.values)[name]:
                _parsed(name, saved, None, ": as it would be saved")  # brackets and spaces may pass a limit
        return system

    def unknown_names(self, known: Iterable[str]) -> list[str]:
        """Those that the equations use and that are not among these."""
        names, sides = list(known), self.motion | self.values
        parsers = [Parser(text, names) for text in sides.values()]
        words = (
            token.text
            for parser in parsers
            for before, token, after in zip([None, *parser.tokens], parser.tokens, parser.tokens[1:], strict=False)
            if token.kind in ("word", "quoted") and after.text != "(" and not (before and before.text == "[")
        )
        return [word for word in dict.fromkeys(words) if word not in (*names, *sides, "pi")]


def _parsed(name: str, text: str, names: list[str] | None, remark: str = "") -> Expr:
    with about(f"in the equation of {name!r}{remark}"):
        parser = Parser(text, names, _FORMS)
        side = parser.expression()
        parser.finish()
        return side


def _delay(parser: Parser) -> Expr:
    signal = parser.expression()
    if not parser.accept(","):
        parser.fail("a dead time is written as delay(u, seconds)")
    return call(DELAY, signal, parser.expression())


_FORMS = {DELAY: _delay}


def _checked(names: list[str]) -> list[str]:
    if len(names) > MAX_NAMES:
        raise SymplantError(f"{len(names):,} states, inputs and constants are over the limit of {MAX_NAMES:,}")
    for name in names:
        if len(name) > MAX_NAME_CHARACTERS:
            raise SymplantError(f"the name {shown(name)} is over the limit of {MAX_NAME_CHARACTERS} characters")
    return names


def _lines(equations: object) -> list[str]:
    """Without comments, which start at a # outside backticks."""
    given = equations.splitlines() if isinstance(equations, str) else equations
    lines: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(line, str) for line in lines):
        raise SymplantError(f"equations are text, a list of lines, or a dict by state, not {shown(equations)}")
    ends = (
        next((own.position for own in Parser(line).tokens if own[:2] == ("symbol", "#")), None) if "#" in line else None
        for line in lines
    )
    return [kept for line, end in zip(lines, ends, strict=True) if (kept := line[:end].strip())]


def _coupled_line(line: str, names: list[str]) -> tuple[dict[str, Expr], Expr, bool] | None:
    """For a line such as `m*rate(v) + b*rate(w) = F`. None if its left side is no more than a name or one rate."""
    rates: dict[Expr, str] = {}

    def rate(parser: Parser) -> Expr:
        rates[leaf := variable(f" rate {len(rates)}")] = parser.advance().text
        return leaf

    parser = Parser(line.removesuffix(HIDDEN_MARK), names or None, {"rate": rate})
    parser.names, texts = None, [token.text for token in parser.tokens]
    left_side = texts[: texts.index("=")] if "=" in texts else []
    if ("rate", "(") not in pairwise(left_side) or (
        left_side[0] == "rate" and left_side.index(")") == len(left_side) - 1 if ")" in left_side else True
    ):
        return None
    left = parser.expression()
    parser.expect("=")
    parser.forms = _FORMS
    right = parser.expression()
    parser.finish()
    factors = {name: derivative(left, leaf) for leaf, name in rates.items()}
    if len(factors) < len(rates) or not rates.keys().isdisjoint(Expr("", tuple(factors.values())).variables()):
        raise SymplantError(f"the left side has to be a sum of rates with factors, each rate once: {shown(line)}")
    rest = simplify(left.substitute(dict.fromkeys(rates, number(0))))
    return factors, right if rest == number(0) else right - rest, line.endswith(HIDDEN_MARK)


def _split_line(line: str, names: list[str]) -> tuple[str, str, str]:
    """What it defines; `rate`, `next` or nothing; and its right side."""
    parser = Parser(line, names or None)
    parser.names = None  # the names were only needed to find words with spaces
    form = (parser.accept("next", "rate") if parser.peek(1).text == "(" else None) or ""  # a state may be called rate
    if form:
        parser.expect("(")
    state = parser.expression()
    if not state.is_variable or state.shift not in ((0,) if form else (0, 1)):
        parser.fail(_STARTS)
    if form:
        parser.expect(")")
    parser.expect("=")
    return state.name, form or "next" * state.shift, line[parser.token.position :]
