"""Expressions typeset as mathematics: in LaTeX, or in any other `Notation`."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symplant.expr.tree import Expr, is_negative, number

_SUM, _PRODUCT, _POWER, _ATOM = range(4)
_LINE_NODES = 30  # about what fits across a page

_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_GREEK = dict(zip(_GREEK_NAMES.split(), "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", strict=True))
_COMMANDS = {letter: f"\\{name}" for name, letter in _GREEK.items()}
_COMMANDS |= {"\\": r"\backslash", "^": r"\wedge", "~": r"\sim", "−": "-", "×": r"\times", "·": r"\cdot"}
_COMMANDS |= {mark: f"\\{mark}" for mark in " _%&#${}"}


@dataclass(frozen=True)
class Notation:
    """How to write each piece. The strings take their operands by `%s`."""

    letter: Callable[[str], str]  # Latin or Greek
    word: Callable[[str], str]  # any text, upright
    sign: Callable[[str], str]
    digits: str
    space: str
    subscript: str
    power: str
    fraction: str
    root: str
    bars: str
    brackets: str
    call: str  # a function's name, then its arguments in their brackets
    index: str
    minus: str  # before a term that follows no other


class Line(NamedTuple):
    """An equation. Its terms carry their signs, so that a line can be broken between any two."""

    left: str
    terms: list[str]
    sizes: list[int]


def _latex_word(text: str) -> str:
    def escaped(letter: str) -> str:
        if letter.isascii() and letter.isalnum():
            return letter
        if letter in _COMMANDS or letter.isascii() or not letter.isprintable():
            return "{" + _COMMANDS.get(letter, letter if letter.isprintable() else "?") + "}"
        return rf"\text{{{letter}}}"

    return rf"\mathrm{{{''.join(map(escaped, text))}}}"


LATEX = Notation(
    letter=lambda letter: _COMMANDS.get(letter, letter),
    word=_latex_word,
    sign=lambda sign: f" {_COMMANDS.get(sign, sign)} ",
    digits="%s",
    space=r"\,",
    subscript="%s_{%s}",
    power="%s^{%s}",
    fraction=r"\frac{%s}{%s}",
    root=r"\sqrt{%s}",
    bars=r"\left|%s\right|",
    brackets=r"\left(%s\right)",
    call=r"\operatorname{%s}%s",
    index="%s[%s]",
    minus="-%s",
)


def line(left: str, right: Expr, notation: Notation = LATEX, digits: int = 4, indexed: Collection[str] = ()) -> Line:
    """`left` is typeset already. Constants get `digits` significant digits, and names in `indexed` show `[k]`."""
    setter, terms = _Typesetter(notation, digits, indexed), right.terms() or [number(0)]
    written = [setter.summand(term, is_first=place == 0) for place, term in enumerate(terms)]
    return Line(left, written, [term.size for term in terms])


def to_latex(expr: Expr, digits: int = 4) -> str:
    return "".join(line("", expr, LATEX, digits).terms)


def equation(left: Expr, right: Expr, notation: Notation, digits: int, indexed: Collection[str]) -> Line:
    """The left side may have calls of `rate` and `next`."""
    return line("".join(line("", left, notation, digits, indexed).terms), right, notation, digits, indexed)


def aligned(lines: Sequence[Line]) -> str:
    """LaTeX for mathematics mode, with long sums broken."""
    rows = []
    for left, terms, sizes in lines:
        rows.append(f"{left} &= {terms[0]}")
        filled = sizes[0]
        for term, size in zip(terms[1:], sizes[1:], strict=True):
            if filled + size > _LINE_NODES:
                rows.append(r"&\quad {}")
                filled = 0
            rows[-1] += term
            filled += size + 1
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


@dataclass(frozen=True)
class _Typesetter:
    notation: Notation
    digits: int
    indexed: Collection[str]

    def summand(self, term: Expr, is_first: bool) -> str:
        negative = is_negative(term)
        text, tightness = (-term if negative else term).fold(self._node)
        text = self.notation.brackets % text if tightness == _SUM else text
        if is_first:
            return self.notation.minus % text if negative else text
        return self.notation.sign("−" if negative else "+") + text

    def name(self, name: str) -> str:
        """`v_f`, `x0` and `theta_dot` get a subscript, and the names of Greek letters become those letters."""
        parts = re.fullmatch(r"([^\W_]+)_([^\W_]+)|([^\W\d_])([0-9]+)", name)
        if parts is None:
            return self._symbol(name)
        return self.notation.subscript % tuple(self._symbol(part) for part in parts.groups() if part)

    def variable(self, leaf: Expr) -> str:
        notation, name = self.notation, self.name(leaf.name)
        if not leaf.shift and leaf.name not in self.indexed:
            return name
        offset = notation.sign("+" if leaf.shift > 0 else "−").strip() + notation.digits % abs(leaf.shift)
        return notation.index % (name, notation.letter("k") + offset * bool(leaf.shift))

    def _symbol(self, text: str) -> str:
        letter = _GREEK.get(text, text)
        is_letter = letter in _GREEK.values() or re.fullmatch("[A-Za-z]", letter)
        return self.notation.letter(letter) if is_letter else self.notation.word(text)

    def _number(self, value: float) -> tuple[str, int]:
        notation = self.notation
        if value < 0:
            return notation.minus % self._number(-value)[0], _SUM
        mantissa, _, exponent = repr(float(f"{value:.{self.digits}g}")).removesuffix(".0").partition("e")
        if not exponent:
            return notation.digits % mantissa, _ATOM
        scale = notation.power % (notation.digits % 10, self._number(int(exponent))[0])
        return notation.digits % mantissa + notation.sign("×") + scale, _PRODUCT

    def _node(self, node: Expr, operands: list[tuple[str, int]]) -> tuple[str, int]:
        """The text, and how tightly it holds together. A leading minus is as loose as a sum."""
        notation, texts = self.notation, tuple(text for text, _ in operands)

        def operand(index: int, tightness: int) -> str:
            text, own = operands[index]
            return text if own >= tightness else notation.brackets % text

        match node.op:
            case "constant":
                return self._number(node.value)
            case "variable":
                return self.variable(node), _ATOM
            case "add" | "sub":
                return texts[0] + notation.sign("+" if node.op == "add" else "−") + operand(1, _PRODUCT), _SUM
            case "mul" if node.args[0] == number(-1):
                return notation.minus % operand(1, _PRODUCT), _SUM
            case "mul":
                between = notation.sign("·") if _starts_with_number(node.args[1]) else notation.space
                if is_negative(node.args[0]):
                    return texts[0] + between + operand(1, _PRODUCT), _SUM
                return operand(0, _PRODUCT) + between + operand(1, _PRODUCT), _PRODUCT
            case "div":
                return notation.fraction % texts, _PRODUCT
            case "pow" | "square" | "cube":
                exponent = texts[1] if node.op == "pow" else notation.digits % (2 if node.op == "square" else 3)
                return notation.power % (operand(0, _ATOM), exponent), _POWER
            case "rate":
                d = notation.word("d")
                return notation.fraction % (d + notation.space + texts[0], d + notation.letter("t")), _POWER
            case "next":
                return notation.power % (texts[0], notation.sign("+").strip()), _POWER
            case "sqrt":
                return notation.root % texts, _POWER
            case "abs":
                return notation.bars % texts, _ATOM
        return notation.call % (node.op, notation.brackets % notation.sign(",").lstrip().join(texts)), _POWER


def _starts_with_number(expr: Expr) -> bool:
    """Then a dot has to part it from the factor before. So with a fraction, which might read as a mixed number."""
    while expr.op in ("mul", "pow", "square", "cube"):
        expr = expr.args[0]
    return expr.is_constant or expr.op == "div"
