"""What to search for: points, the rows that a model is fitted to, and the forms it may take."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.base.errors import SymplantError, check_count, suggest
from symplant.expr import OPERATORS
from symplant.search.layout import MAX_DEPTH, MAX_TERMS, MAX_VARIABLES, Rows

DEFAULT_FUNCTIONS = (
    *("add", "sub", "mul", "div", "square", "cube", "sin", "cos"),
    *("abs", "sign", "sqrt", "tanh", "exp", "min", "max"),
)
DEFAULT_TERMS = 24
DEFAULT_DEPTH = 7
_ARITHMETIC = ("add", "sub", "mul")
_SPELLINGS = {"+": "add", "-": "sub", "*": "mul", "/": "div"}


@dataclass(frozen=True)
class Grammar:
    """Models are an intercept and at most `terms` weighted terms, each at most `depth` levels of `functions`."""

    functions: tuple[str, ...] = DEFAULT_FUNCTIONS
    terms: int = DEFAULT_TERMS
    depth: int = DEFAULT_DEPTH

    @classmethod
    def of(
        cls, functions: str | Iterable[str] | None = None, terms: int | None = None, depth: int | None = None
    ) -> "Grammar":
        """From a user's settings, checked. A list that names none of +, - and * gets all three."""
        terms, depth = DEFAULT_TERMS if terms is None else terms, DEFAULT_DEPTH if depth is None else depth
        check_count("terms", terms, 1, MAX_TERMS)
        check_count("depth", depth, 1, MAX_DEPTH)
        if functions is None:
            return cls(DEFAULT_FUNCTIONS, terms, depth)
        written = functions.replace(",", " ").split() if isinstance(functions, str) else functions
        names = [_SPELLINGS.get(name, str(name).lower()) for name in written]
        offered = [name for name, operator in OPERATORS.items() if operator.searchable]
        for name in names:
            if name not in offered:
                raise SymplantError(f"functions: the search has no function {name!r}; {suggest(name, offered)}")
        if not set(names) & set(_ARITHMETIC):
            names += _ARITHMETIC
        return cls(tuple(name for name in offered if name in names), terms, depth)


@dataclass(frozen=True)
class Problem:
    """Find a function of the variables, given at `points` (variables, points), that meets `rows`."""

    points: Floats
    rows: Rows
    samples: float  # how many independent measurements the rows amount to
    grammar: Grammar = field(default_factory=Grammar)
    angles: tuple[int, ...] = ()  # variables, in radians, in which the model has to be periodic
    price: float = 1.0  # scales the charge for size

    def __post_init__(self) -> None:
        if len(self.points) > MAX_VARIABLES:
            raise SymplantError(f"{len(self.points)} variables are over the limit of {MAX_VARIABLES} for one equation")

    @classmethod
    def regression(
        cls,
        points: Floats,
        target: Floats,
        weights: Floats | None = None,
        grammar: Grammar | None = None,
        angles: tuple[int, ...] = (),
        price: float = 1.0,
    ) -> "Problem":
        """Plain data: one row for each point."""
        count = len(target)
        scale = np.ones(count) if weights is None else np.sqrt(weights / np.mean(weights))
        rows = Rows(_floats(target), scale, count, count, np.zeros(1, np.int64), np.zeros(0, np.int64), np.zeros(0))
        return cls(_floats(points), rows, float(np.count_nonzero(scale)), grammar or Grammar(), angles, price)

    @classmethod
    def of_sums(
        cls,
        points: Floats,
        runs: Sequence[tuple[int, Floats, float]],
        samples: float,
        grammar: Grammar,
        angles: tuple[int, ...],
    ) -> "Problem":
        """Each row has its first point, the factors of f there and at the next points, and the sum's target."""
        firsts, factors, targets = zip(*runs, strict=True)
        starts = np.cumsum([0, *map(len, factors)])
        places = np.concatenate([first + np.arange(len(run)) for first, run in zip(firsts, factors, strict=True)])
        rows = Rows(np.array(targets), np.ones(len(runs)), 0, len(runs), starts, places, np.concatenate(factors))
        return cls(_floats(points), rows, samples, grammar, angles)

    def with_sums(
        self, points: Floats, factors: Floats, target: Floats, scale: Floats, at_least: bool = False
    ) -> "Problem":
        """Add rows `sum_j factors[r, j] * f(points[:, r, j]) == target[r]`, or `>=`. Add the equalities first."""
        old, (count, width) = self.rows, factors.shape
        if not at_least and old.first_bound < len(old.target):
            raise ValueError("equalities come before bounds")
        places: Ints = self.points.shape[1] + np.arange(count * width)
        rows = Rows(
            np.concatenate([old.target, target]),
            np.concatenate([old.scale, scale]),
            old.plain,
            old.first_bound + (0 if at_least else count),
            np.concatenate([old.starts, old.starts[-1] + width * np.arange(1, count + 1)]),
            np.concatenate([old.places, places]),
            np.concatenate([old.factors, factors.ravel()]),
        )
        return replace(self, points=_floats(np.hstack([self.points, points.reshape(len(points), -1)])), rows=rows)

    def to_rows(self, at_points: Floats) -> Floats:
        """Each row's sum, unscaled, from values at the points (along the last axis)."""
        rows = self.rows
        if len(rows.places) == 0:
            return at_points[..., : rows.plain]
        sums = np.add.reduceat(at_points[..., rows.places] * rows.factors, rows.starts[:-1], axis=-1)
        return np.concatenate([at_points[..., : rows.plain], sums], axis=-1)


def _floats(array: Floats) -> Floats:
    """Kernels compile again for each layout and for read-only arrays, so all get the same kind."""
    return np.require(array, np.float64, ["C", "W", "E"])
