"""Forms that no weighted sum of plain terms can write: a factor with a constant inside it, and a sum over a sum."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.expr import Expr, call, number, variable
from symplant.expr.tree import DELAY
from symplant.identification.candidate import ONE, Candidate, Term, slot
from symplant.identification.curves import from_origin, round_number_amid
from symplant.identification.library import product
from symplant.identification.penalty import term_price
from symplant.identification.problem import Problem
from symplant.identification.weak_form import SAMPLES, Choice, WeakForm, rate_of, sparse_fit

_MOST_SIGNALS = 5  # of one equation
_FINALISTS = 2
_REFINEMENTS = 2  # of an inner constant, each on a grid a quarter as wide
_LEVELS = np.linspace(0.05, 0.95, 19)  # of a limit, within the range of its signal
_CLEAR = 10.0  # of the score: about the price of a term


class _Shape(NamedTuple):
    signal: Expr
    factor: Callable[[Expr], Expr]  # of its constant
    grid: Sequence[float] | Floats = (0.0,)
    functions: tuple[str, ...] = ("div",)
    is_positive: bool = False  # its constant


def _shapes(signal: Expr, feature: Expr, low: float, high: float) -> Iterator[_Shape]:
    if low > high / 2 > 0:
        # The law of Arrhenius, against its value amid the range, so that its two constants are nearly independent.
        excess = from_origin(signal, round_number_amid((low + high) / 2, high - low))
        steepness = np.geomspace(0.5, 8, 6) * high / (high - low)
        yield _Shape(signal, lambda c: call("exp", c * excess / signal), steepness, ("exp", "div"), True)
    if feature == signal and low > 0.02 * high > 0:
        yield _Shape(signal, lambda _: ONE / signal)
        yield _Shape(signal, lambda _: ONE / call("square", signal))
        yield _Shape(signal, lambda c: call("pow", signal, c), (-1.5, -0.5, 0.25, 0.75, 1.5, 2.5), ("exp", "log"))
    if feature == signal and low > -0.1 * high:
        halves = np.geomspace(0.04, 2, 6) * high
        yield _Shape(signal, lambda c: signal / (c + signal), halves[halves > -2 * low], is_positive=True)
        yield _Shape(signal, lambda c: ONE / (c + call("square", signal)), halves**2, is_positive=True)
    if feature == signal and 0.3 < max(-low, high) < 1.5:
        yield _Shape(signal, lambda _: call("tan", signal), functions=("sin", "cos", "div"))
    if low <= high / 2:
        yield _Shape(
            signal, lambda c: call("exp", c * feature), np.array([-6, -3, -1.5, 1.5, 3, 6]) / (high - low), ("exp",)
        )
    if low < 0 < high:
        yield _Shape(signal, lambda c: call("tanh", c * signal), np.geomspace(1, 30, 5) / max(-low, high), ("tanh",))


def _limits(signal: Expr, low: float, high: float) -> Iterator[_Shape]:
    """An actuator's saturation. Beside the signal itself, each also writes a dead zone."""
    if low < 0 < high:
        levels = _LEVELS * max(-low, high)
        yield _Shape(signal, lambda c: call("min", call("max", signal, -c), c), levels, ("min", "max"), True)
    else:
        yield _Shape(signal, lambda c: call("min", signal, c), low + _LEVELS * (high - low), ("min",))


@dataclass(frozen=True)
class _Equation:
    """One slot as a regression on the weak form."""

    problem: Problem
    weak: WeakForm
    candidate: Candidate
    name: str

    @cached_property
    def signals(self) -> list[Expr]:
        """If there are many, those that its terms read."""
        leaves, read = self.candidate.offered[self.name], self.candidate.sums[slot(self.name)].variables()
        return list(
            leaves
            if len(leaves) <= _MOST_SIGNALS
            else sorted(leaves, key=lambda leaf: leaf not in read)[:_MOST_SIGNALS]
        )

    @cached_property
    def products(self) -> list[Expr]:
        return self.problem.library.quadratic(self.signals)

    @cached_property
    def partners(self) -> list[Expr]:
        """What a factor may multiply: the same, with every signal measured from zero."""
        return replace(self.problem.library, ranges={}).quadratic(self.signals)

    @cached_property
    def partner_values(self) -> Floats:
        return self.weak.at_points(self.partners)

    @cached_property
    def bodies(self) -> list[Expr]:
        present = (self.candidate.numeric(term.body) for term in self.candidate.in_slot(self.name))
        return list(dict.fromkeys([*self.products, *(body for body in present if _is_of_one_signal(body))]))

    @cached_property
    def values(self) -> Floats:
        return self.weak.at_points(self.bodies)

    @cached_property
    def columns(self) -> Floats:
        return self.weak.averaged(self.values)

    @cached_property
    def rate(self) -> Floats:
        return self.weak.at_points([rate_of(self.name)])

    @cached_property
    def target(self) -> Floats:
        return self.weak.averaged(self.rate)[0]

    @cached_property
    def prices(self) -> Floats:
        angles = frozenset(self.problem.data.periods)
        return np.array([term_price(body, angles, len(self.signals), SAMPLES) for body in self.bodies])

    @cached_property
    def plain(self) -> Choice:
        return sparse_fit(self.columns, self.target, self.prices)

    def without(self, signal: Expr) -> list[int]:
        return [place for place, body in enumerate(self.partners) if signal not in body.variables()]

    def with_factor(self, signal: Expr, factor: Floats) -> Choice:
        if signal not in self.signals:
            return self.plain
        places = self.without(signal)
        columns = np.vstack([self.columns, self.weak.averaged(self.partner_values[places] * factor)])
        found = sparse_fit(columns, self.target, np.append(self.prices, self.prices[places] + 2))
        return found if found.chosen[len(self.bodies) :].any() and found.score < self.plain.score else self.plain

    def terms(self, choice: Choice, signal: Expr, factor: Expr) -> list[Term]:
        bodies = [*self.bodies, *(_times(self.partners[place], factor) for place in self.without(signal))]
        return [Term(self.name, bodies[place], choice.weights[place]) for place in np.flatnonzero(choice.chosen)]

    def quotient(self) -> tuple[float, list[Term]]:
        """Multiplied out, it is linear in its weights. The denominator's mean is held at 1, lest it vanish."""
        bodies = self.problem.library.allowed(
            self.bodies + [product(a, b) for a in self.products[1:] for b in self.products[1 : 1 + len(self.signals)]]
        )
        values, count = self.weak.at_points(bodies), len(self.products)
        means = values[1:count].mean(axis=1)
        columns = self.weak.averaged(np.vstack([values, -self.rate * (values[1:count] - means[:, None])]))
        angles = frozenset(self.problem.data.periods)
        prices = np.array([term_price(body, angles, len(self.signals), SAMPLES) for body in bodies])
        found = sparse_fit(columns, self.target, np.append(prices, prices[1:count] + 2))
        below = found.weights[len(bodies) :]
        offset = 1 - below @ means
        denominator = offset + below @ values[1:count]
        if not below.any() or denominator.min() <= 0 or abs(offset) < 1e-3:
            return math.inf, []
        errors = self.weak.averaged(self.rate - found.weights[: len(bodies)] @ values / denominator)[0]
        loss = SAMPLES * math.log(max(errors @ errors / np.sum((self.target - found.weights @ columns) ** 2), 1.0))
        slots = [self.name] * len(bodies) + [_below(self.name)] * len(below)
        every = zip(slots, bodies + self.products[1:], found.weights / offset, found.chosen, strict=True)
        return found.score + loss, [Term(name, body, weight) for name, body, weight, is_chosen in every if is_chosen]


def _is_of_one_signal(body: Expr) -> bool:
    return len(body.variables()) == 1 and all(node.op != DELAY for node in body.nodes())


def _times(body: Expr, factor: Expr) -> Expr:
    if body == ONE:
        return factor
    return (
        (body if factor.args[0] == ONE else body * factor.args[0]) / factor.args[1]
        if factor.op == "div"
        else body * factor
    )


def _below(name: str) -> str:
    return f" below {name}"


def other_forms(
    problem: Problem, weak: WeakForm, candidate: Candidate, names: Sequence[str], caution: float
) -> list[Candidate]:
    """The best few, for the equations of these states. A factor's constant is one for all of them."""
    equations = [_Equation(problem, weak, candidate, name) for name in names]
    found: list[tuple[float, Candidate]] = []
    for signal in dict.fromkeys(signal for equation in equations for signal in equation.signals):
        (feature,), values = problem.library.features([signal]), weak.at_points([signal])
        if not problem.library.is_angle(feature) and np.ptp(values) > 0 and not problem.deadline.is_past():
            ends = float(values.min()), float(values.max())
            shapes = [
                *_shapes(signal, feature, *ends),
                *(_limits(signal, *ends) if signal.name in problem.loops else ()),
            ]
            found += [
                _with_shape(candidate, equations, shape)
                for shape in shapes
                if problem.library.has(*shape.functions) and len(shape.grid)
            ]
    if problem.library.has("div"):
        found.append(_with_quotients(candidate, equations))
    return [own for gain, own in sorted(found, key=lambda pair: -pair[0])[:_FINALISTS] if gain > _CLEAR * caution]


def _with_shape(candidate: Candidate, equations: Sequence[_Equation], shape: _Shape) -> tuple[float, Candidate]:
    """The gain in score, and the candidate."""
    tried: dict[float, list[Choice]] = {}

    def gain(constant: float) -> float:
        if constant not in tried:
            factor = equations[0].weak.at_points([shape.factor(number(constant))])
            tried[constant] = [equation.with_factor(shape.signal, factor) for equation in equations]
        return sum(equation.plain.score - own.score for equation, own in zip(equations, tried[constant], strict=True))

    grid = list(map(float, shape.grid))
    for _ in range(_REFINEMENTS * (len(grid) > 1 and max(map(gain, grid)) > 0)):
        place = grid.index(max(grid, key=gain))
        grid = np.interp(place + np.arange(-2, 3) / 3, np.arange(len(grid)), grid).tolist()
    best, constant, price = max(grid, key=gain), ONE, 2 * math.log(12)
    if len(shape.grid) > 1:
        lowest = min(shape.grid) / 4 if shape.is_positive else -math.inf
        (candidate, constant), price = candidate.with_constant(best, lowest), price + math.log(SAMPLES) + 2
    total = gain(best) - price
    for equation, choice in zip(equations, tried[best], strict=True):
        if choice is not equation.plain:
            candidate = _replaced(
                candidate, equation.name, equation.terms(choice, shape.signal, shape.factor(constant))
            )
    return total, candidate


def _with_quotients(candidate: Candidate, equations: Sequence[_Equation]) -> tuple[float, Candidate]:
    gain = 0.0
    for equation in equations:
        name, (score, terms) = equation.name, equation.quotient()
        if score < equation.plain.score - _CLEAR:
            side = candidate.template[name].substitute({slot(name): slot(name) / (ONE + slot(_below(name)))})
            offered = {**candidate.offered, _below(name): candidate.offered[name]}
            menus = {**candidate.menus, _below(name): tuple(equation.products[1:])}
            candidate = _replaced(replace(candidate.with_side(name, side), offered=offered, menus=menus), name, terms)
            gain += equation.plain.score - _CLEAR - score
    return gain, candidate


def _replaced(candidate: Candidate, name: str, terms: Sequence[Term]) -> Candidate:
    return candidate.with_terms(term for term in candidate.terms if term.slot != name).with_new_terms(terms)


def open_equations(candidate: Candidate) -> list[str]:
    """The states whose change is a sum that is free to be replaced."""
    template = candidate.template
    return [
        name
        for name in template.dynamic
        if candidate.offered.get(name)
        and name not in candidate.menus
        and template.change(name) == slot(name)
        and not any(term.is_kept or term.is_fixed for term in candidate.in_slot(name))
        and [term.body.name in template.dynamic and term.body != variable(name) for term in candidate.in_slot(name)]
        != [True]
    ]
