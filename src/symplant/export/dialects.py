"""How C, NumPy and MATLAB write the statements and the functions of the real-time code."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from symplant.export.languages import MATLAB, PYTHON, C, Language

_Kind = tuple[bool, tuple[int, ...], bool]  # whether it is whole, its shape, and whether it is constant


@dataclass(frozen=True)
class Definition:
    name: str
    comment: str
    takes_memory: bool
    parameters: Mapping[str, _Kind]
    variables: Mapping[str, bool]  # whether each is whole
    returns_whole: bool | None  # None if it returns nothing
    changed: Collection[str]  # the parameters that it writes into
    body: Sequence[str]
    constant: float | None = None  # what it returns, if that is known and all that it does

    @property
    def names(self) -> list[str]:
        return ["m"] * self.takes_memory + list(self.parameters)


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _commented(mark: str, text: str) -> list[str]:
    return [f"{mark} {line}".rstrip() for line in text.splitlines()]


class Dialect:
    """That of NumPy, from which the others depart. The strings are formats."""

    table = memory = "m.{}"
    function = "_{}"
    between_functions = "\n\n\n"
    bare, returned, updated = "{}", "return {}", "{} {}= {}"
    choice, either, both, negation, unequal, infinity = "{1} if {0} else {2}", " or ", " and ", "not ", "!=", "np.inf"
    by_rows = "{}({}, {})"
    copies_arguments = False
    library: ClassVar[Mapping[str, str]] = {
        **{name: f"{name}({{}})" for name in ("abs", "int")},
        **{name: f"np.{name}({{}})" for name in ("sqrt", "isfinite", "rint")},
        **{name + kind: f"{name}({{}}, {{}})" for name in ("min", "max") for kind in ("", "_whole")},
        "float": "{}",
    }
    # Functions of `realtime.algebra` that the language does better than their loops would.
    spellings: ClassVar[Mapping[str, str]] = {
        "fill": "{1}[:] = {0}",
        "copy": "{1}[:{size}] = {0}[:{size}]",
        "add_scaled": "{2}[:{size}] += {1}[:{size}]*({0})",
        "dot": "np.dot({0}[:{size}], {1}[:{size}])",
        "set_identity": "{0}[:] = np.eye({size})",
        "transpose": "{1}[:] = {0}.T",
        "multiply": "{2}[:] = {0} @ {1}",
        "add_product": "{2}[:] += {0} @ {1}",
        "symmetric_part": "{1}[:] = 0.5*({0} + {0}.T)[:{size}, :{size}]",
        "add_sparse": "np.add.at({4}, {1}, {2}*{3}[{0}])",
        "multiply_sparse": "{4}[:] = 0; np.add.at({4}, {1}, {2}[:, None]*{3}[{0}])",
        "are_finite": "np.isfinite({0}).all()",
        "subtract_outer": "{2}[:] -= np.outer({1}*({0}), {1})",
    }

    def language(self, is_by_rows: bool) -> Language:
        return PYTHON if is_by_rows else replace(PYTHON, element="{}[{}]")

    def subscript(self, array: str, indices: Sequence[str], axes_left: int) -> str:
        return f"{array}[{', '.join(indices)}]"

    def call(self, text: str, changed: Sequence[str], target: str | None) -> str:
        return self.bare.format(f"{target} = {text}" if target else text)

    def branch(self, condition: str, first: Sequence[str], second: Sequence[str]) -> list[str]:
        return [f"if {condition}:", *_indented(first), *["else:"] * bool(second), *_indented(second)]

    def loop(self, name: str, first: str, stop: str, step: int, body: Sequence[str]) -> list[str]:
        bounds = [first, stop, str(step)] if step != 1 else [first, stop][first == "0" :]
        return [f"for {name} in range({', '.join(bounds)}):", *_indented(body)]

    def define(self, own: Definition) -> str:
        return "\n".join(
            [f"def {own.name}({', '.join(own.names)}):", *_indented([*_commented("#", own.comment), *own.body])]
        )


class CDialect(Dialect):
    table, memory, function = "{prefix}_{}", "m->{}", "{prefix}_do_{}"
    between_functions = "\n\n"
    bare, returned, updated = "{};", "return {};", "{} {}= {};"
    choice, either, both, negation, infinity = "{0} ? {1} : {2}", " || ", " && ", "!", "(double)INFINITY"
    by_rows = "for (int row = 0; row < {rows}; row++) {}({}[row], {}[row])"
    library: ClassVar[Mapping[str, str]] = {
        **{name: f"{name}({{}})" for name in ("sqrt", "isfinite", "rint")},
        **{name: f"{{prefix}}_{name}({{}}, {{}})" for name in ("min", "max")},
        "min_whole": "({0} < {1} ? {0} : {1})",
        "max_whole": "({0} > {1} ? {0} : {1})",
        "abs": "fabs({})",
        "int": "(int)({})",
        "float": "(double){}",
    }
    spellings: ClassVar[Mapping[str, str]] = {}

    def __init__(self, memory_type: str):
        self._memory_type = memory_type

    def language(self, is_by_rows: bool) -> Language:
        return C

    def subscript(self, array: str, indices: Sequence[str], axes_left: int) -> str:
        return array + "".join(f"[{index}]" for index in indices)

    def branch(self, condition: str, first: Sequence[str], second: Sequence[str]) -> list[str]:
        return [f"if ({condition}) {{", *_indented(first), *["} else {"] * bool(second), *_indented(second), "}"]

    def loop(self, name: str, first: str, stop: str, step: int, body: Sequence[str]) -> list[str]:
        test = f"{name} < {stop}; {name}++" if step == 1 else f"{name} > {stop}; {name}--"
        return [f"for (int {name} = {first}; {test}) {{", *_indented(body), "}"]

    def define(self, own: Definition) -> str:
        parameters = [f"{self._memory_type} *m"] * own.takes_memory
        for name, (is_whole, shape, is_constant) in own.parameters.items():
            rows = "".join(f"[{max(size, 1)}]" for size in shape[1:])
            pointer = f"(*{name}){rows}" if rows else f"*{name}" if shape else name
            parameters.append(f"{'const ' * is_constant}{'int' if is_whole else 'double'} {pointer}")
        lines = [
            f"{kind} {', '.join(names)};"
            for kind, is_whole in (("int", True), ("double", False))
            if (names := [name for name in own.variables if own.variables[name] == is_whole])
        ]
        # Specialising leaves some names without a use, of which a strict compiler would warn.
        read = set(re.findall(r"\w+", re.sub(r"(?m)^\s*\w+ [-+*/]?= ", "", "\n".join(own.body))))
        unused = [f"(void){name};" for name in (*own.names, *own.variables) if name not in read]
        result = {None: "void", True: "int", False: "double"}[own.returns_whole]
        head = f"static {result} {own.name}({', '.join(parameters)})"
        return "\n".join([*_commented("//", own.comment), head, "{", *_indented([*lines, *unused, *own.body]), "}"])


class MatlabDialect(Dialect):
    """Vectors are rows. A function hands back the arguments that it has changed."""

    function = "do_{}"
    between_functions = "\n\n"
    bare, returned, updated = "{};", "result = {};\nreturn;", "{0} = {0} {1} ({2});"
    choice, either, both, negation, unequal, infinity = "chosen({0}, {1}, {2})", " || ", " && ", "~", "~=", "Inf"
    copies_arguments = True
    library: ClassVar[Mapping[str, str]] = {
        **Dialect.library,
        **{name: f"{name}({{}})" for name in ("sqrt", "isfinite")},
        "rint": "round({})",
        "int": "fix({})",
    }
    spellings: ClassVar[Mapping[str, str]] = {
        "transpose": "{1} = {0}.'",
        "multiply": "{2} = {0}*{1}",
        "add_product": "{2} = {2} + {0}*{1}",
    }

    def language(self, is_by_rows: bool) -> Language:
        return MATLAB

    def subscript(self, array: str, indices: Sequence[str], axes_left: int) -> str:
        places = [str(int(index) + 1) if index.isdigit() else f"{index} + 1" for index in indices]
        return f"{array}({', '.join(places + [':'] * axes_left)})"

    def call(self, text: str, changed: Sequence[str], target: str | None) -> str:
        results = [*changed, *filter(None, [target])]
        return super().call(text, (), f"[{', '.join(results)}]" if len(results) > 1 else "".join(results))

    def branch(self, condition: str, first: Sequence[str], second: Sequence[str]) -> list[str]:
        return [f"if {condition}", *_indented(first), *["else"] * bool(second), *_indented(second), "end"]

    def loop(self, name: str, first: str, stop: str, step: int, body: Sequence[str]) -> list[str]:
        return [
            f"for {name} = {first}:{'-1:' * (step < 0)}{stop} {'+' if step < 0 else '-'} 1",
            *_indented(body),
            "end",
        ]

    def define(self, own: Definition) -> str:
        results = [name for name in own.names if name in own.changed] + ["result"] * (own.returns_whole is not None)
        head = f"function [{', '.join(results)}] = {own.name}({', '.join(own.names)})"
        return "\n".join([head, *_indented([*_commented("%", own.comment), *own.body]), "end"])
