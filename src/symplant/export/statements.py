"""Expressions as the statements of a function's body."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from symplant.export.languages import Language, spelt_out
from symplant.export.names import identifiers
from symplant.expr import Expr, number, variable
from symplant.statespace.schemes import STEP

_SUM, _PRODUCT, _POWER, _ATOM = range(4)
_SIGNS = {"add": (" + ", _SUM), "sub": (" - ", _SUM), "mul": ("*", _PRODUCT), "div": ("/", _PRODUCT)}
EXPONENTS = {"square": 2, "cube": 3}
_MAX_NESTING = 12  # MATLAB refuses more than 32 brackets inside one another
_WIDTH = 96


class _Code(NamedTuple):
    text: str
    tightness: int = _ATOM
    nesting: int = 0


@dataclass
class Writer:
    """Writes the bodies for one file, and notes in `needed` which of the template's own functions they call."""

    language: Language
    prefix: str = "strict"  # of those functions
    constants: Mapping[str, float] = field(default_factory=dict)
    needed: set[str] = field(default_factory=set)

    def body(self, arguments: Mapping[str, Sequence[Expr]], results: Mapping[str, Sequence[Expr | None]]) -> str:
        """Fill the arrays of `results` from those of `arguments`. All is read first, so they may be the same.

        A result that is None is not written. The length of a step is the scalar `h`, unless an array has it.
        """
        language = self.language
        sources = {
            leaf: language.at(array, place) for array, leaves in arguments.items() for place, leaf in enumerate(leaves)
        }
        sources |= {variable(name): repr(value) for name, value in self.constants.items()}
        names = {STEP: "h"} | identifiers(sources, self.constants)
        used = set(Expr("", tuple(expr for exprs in results.values() for expr in exprs if expr)).variables())
        loads = [language.declaration.format(names[leaf], text) for leaf, text in sources.items() if leaf in used]
        return "\n".join([*loads, self.assignments(names, results)])

    def assignments(self, names: Mapping[Expr, str], results: Mapping[str, Sequence[Expr | None]]) -> str:
        """Operations keep their order, so that rounding agrees. What occurs twice is computed once."""
        language = self.language
        written = {
            language.at(array, place): expr
            for array, exprs in results.items()
            for place, expr in enumerate(exprs)
            if expr
        }
        targets = dict(zip(written, spelt_out(Expr("", tuple(written.values()))).args, strict=True))
        nodes = list(Expr("", tuple(targets.values())).nodes())
        uses = Counter(arg for node in nodes for arg in node.args)
        code = {leaf: _Code(name) for leaf, name in names.items()}
        lines: list[str] = []
        for node in nodes[:-1]:
            if not node.is_variable:
                code[node] = self._code(node, [code[arg] for arg in node.args])
            if node.args and (uses[node] > 1 or code[node].nesting >= _MAX_NESTING):
                name = f"t{len(lines) + 1}"
                lines.append(language.declaration.format(name, self._broken(code[node].text)))
                code[node] = _Code(name)
        lines += [language.assignment.format(left, self._broken(code[expr].text)) for left, expr in targets.items()]
        return "\n".join(lines)

    def _code(self, node: Expr, operands: list[_Code]) -> _Code:
        language = self.language
        if node.is_constant:
            return _Code(repr(node.value), _ATOM if node.value >= 0 else _PRODUCT)

        def held(index: int, tightness: int) -> _Code:
            own = operands[index]
            is_loose = own.tightness < tightness or (index > 0 and own.text.startswith("-"))
            return _Code(f"({own.text})", _ATOM, own.nesting + 1) if is_loose else own

        if node.op == "mul" and node.args[0] == number(-1):
            right = held(1, _POWER)
            return _Code(f"-{right.text}", _PRODUCT, right.nesting)
        if node.op in _SIGNS:
            sign, tightness = _SIGNS[node.op]
            left, right = held(0, tightness), held(1, tightness + 1)
            return _Code(left.text + sign + right.text, tightness, max(left.nesting, right.nesting))
        if node.op in EXPONENTS and language.power:
            base = held(0, _ATOM)
            return _Code(f"{base.text}{language.power}{EXPONENTS[node.op]}", _POWER, base.nesting)
        is_own = node.op in language.own_functions
        function = self._own(node.op) if is_own else language.library + language.function(node.op)
        text = f"{function}({', '.join(operand.text for operand in operands)})"
        if language.may_turn_complex(node.op):
            text = f"{self._own('real')}({text})"
        return _Code(text, _ATOM, 1 + max(operand.nesting for operand in operands))

    def _own(self, function: str) -> str:
        self.needed.add(function)
        return f"{self.prefix}_{function}"

    def _broken(self, text: str) -> str:
        lines = [""]
        for piece in re.split(r"(?= [+-] )", text):
            if lines[-1] and len(lines[-1] + piece) > _WIDTH:
                lines.append("   ")
            lines[-1] += piece
        joined = f"{self.language.continuation}\n".join(lines)
        return self.language.wrapped.format(joined) if len(lines) > 1 else joined
