"""Users' names as identifiers and in comments. Nothing of a name but letters and digits ever becomes code."""

import re
import unicodedata
from collections.abc import Collection, Iterable

from symplant.base.errors import SymplantError
from symplant.expr import Expr

_MAX_LETTERS = 40  # MATLAB and C99 tell identifiers apart by their first 63


def slug(name: str) -> str:
    """ASCII letters, digits and single underscores, starting with a letter."""
    spelt = "".join(map(_spelt, unicodedata.normalize("NFKD", name)))
    words = "_".join(re.findall("[A-Za-z0-9]+", spelt))[-_MAX_LETTERS:].lstrip("_")
    return words if words[:1].isalpha() else f"v{words}"


def check_identifier(name: str, language: str) -> None:
    if len(name) > _MAX_LETTERS or not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
        raise SymplantError(
            f"{name!r} cannot be a name in {language}; "
            f"use up to {_MAX_LETTERS} letters, digits and underscores, as in {slug(name)}"
        )


def identifiers(leaves: Iterable[Expr], constants: Collection[str] = ()) -> dict[Expr, str]:
    """`x_k` for x now, `x_km1` for x[k-1], `x_kp1` for x[k+1], and `m_c` for the constant m.

    The endings keep every name clear of each language's keywords, functions and macros.
    """
    leaves = list(leaves)
    wanted = {leaf.name: slug(leaf.name) for leaf in leaves}
    stems = {name: name for name, stem in wanted.items() if name == stem}
    taken = set(stems)
    for name, stem in wanted.items():
        copy = 1
        while name not in stems:
            candidate = stem if copy == 1 else f"{stem}_{copy}"
            if candidate not in taken:
                stems[name] = candidate
                taken.add(candidate)
            copy += 1

    def ending(leaf: Expr) -> str:
        if leaf.name in constants:
            return "c"
        return f"k{'p' if leaf.shift > 0 else 'm'}{abs(leaf.shift)}" if leaf.shift else "k"

    return {leaf: f"{stems[leaf.name]}_{ending(leaf)}" for leaf in leaves}


def labels(leaves: Iterable[Expr]) -> dict[Expr, str]:
    """The user's own names, with `[k-1]` for a shift. No two are alike, even if a column is called `x[k-1]`."""
    leaves = list(leaves)
    taken, result = {leaf.name for leaf in leaves}, {}
    for leaf in leaves:
        label = f"{leaf.name}[k{leaf.shift:+d}]" if leaf.shift else leaf.name
        while leaf.shift and label in taken:
            label += "'"
        taken.add(label)
        result[leaf] = label
    return result


def _spelt(letter: str) -> str:
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(letter, "")):
        return greek[2].lower() if greek[1] == "SMALL" else greek[2].capitalize()
    return "" if unicodedata.combining(letter) else letter
