"""What each part of an equation has to earn, in nats of simulation error.

A search looks at so many terms that the best of them always helps a little, even under cross-validation. The
more alternatives a part has, the more it costs.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from symplant.dynamics.data.readings import is_bracket, is_difference, is_origin
from symplant.dynamics.multistep.sketch import ONE, Term, free_constants
from symplant.expr import Expr
from symplant.search.problem import DEFAULT_TERMS

PER_STRIDE = 3.0
_PER_STOP, _PER_EVIDENT_STOP = 2.0, -8.0  # a coarse sensor also stays at its extreme; a restless one only at a stop
# History always helps a little, by averaging the noise of the first rows, and it takes `step` from the user.
STATE_SPACE_BONUS = 0.1  # for each independent error: a model of order 1 is worth 10% in RMSE
KINEMATIC_BONUS = 0.25  # for each independent error: `x' = v` alone is worth 40% in mean square
# The prices below hold in full on little evidence. All but those of levels fall to this share as it grows.
_LEAST_RATE, _AMPLE_EVIDENCE = 0.7, 70.0
_PER_TERM, _PER_NODE, _PER_CONSTANT, _PER_UNRULY_NODE = 1.2, 0.45, 0.5, 1.0
_PER_LOG_LAG = 0.4  # for each signal in a term
_NOT_PLAIN = 1.6  # times the price: the plain terms number hundreds, and the search has seen millions of others
_PER_SIGNAL = 1.7  # that an equation reads, times the logarithm of how many there are to choose from
_FREE_SIGNALS = 2  # a state and what drives it; a periodic drive must not be cheaper as a free oscillation
_FOR_HISTORY = 4.0
_FOR_AN_OFFSET = 1.5  # which makes a machine drift at rest
_PER_LAG = 0.15  # of the oldest sample in an equation
# A slow state, such as a position, is a clock that can stand in for any drift.
_PER_SLOWNESS, _MOST_FOR_A_LEVEL = 2.0, 12.0
_PER_TERM_TOO_MANY = 1e5  # which happens when a bracket that the search took for one term is multiplied out
_POWERS = {"square": 2, "cube": 3, "pow": 3}  # a power costs about as much as the product that it stands for
_UNRULY = ("div", "exp", "log", "sin", "cos", "pow")  # they run away, or come back, outside the data


@dataclass(frozen=True)
class Prices:
    slowness: Mapping[str, float]  # of each state
    angles: frozenset[str]
    restless: frozenset[str]
    signals: int  # states and inputs
    most_terms: int  # in an equation

    @property
    def markup(self) -> float:
        """Whoever allows more terms than usual wants accuracy before brevity."""
        return min(1.0, DEFAULT_TERMS / self.most_terms) ** 3

    def of_equation(self, terms: Sequence[Term], evidence: float) -> float:
        """`evidence` is the number of independent errors that the equation is judged on."""
        rate = min(1.0, _LEAST_RATE * math.sqrt(max(_AMPLE_EVIDENCE / evidence, 1.0)))
        free = [(term.body, *_cost(term.body, self.angles)) for term in terms if not term.is_fixed]
        levels = {name for _, _, names, _ in free for name in names if name in self.slowness}
        for_levels = sum(min(_PER_SLOWNESS * self.slowness[name], _MOST_FOR_A_LEVEL) for name in sorted(levels))
        is_linear = all(body.is_variable or is_bracket(body) or not names & levels for body, _, names, _ in free)
        if len(levels) == 1 and is_linear:  # a plain decay must not cost more than its disguise as a lag
            for_levels = min(for_levels, rate * _FOR_HISTORY)
        lag = max((lag for *_, lag in free), default=0)
        for_history = _PER_LAG * lag + _FOR_HISTORY * (lag > 0)
        read = {leaf.name for body, *_ in free for leaf in body.variables()}
        for_signals = _PER_SIGNAL * math.log(max(self.signals / _FREE_SIGNALS, 1)) * max(len(read) - _FREE_SIGNALS, 0)
        price = rate * (sum(cost for _, cost, _, _ in free) + for_history + for_signals) + for_levels
        excess = max(0, sum(body != ONE for body, *_ in free) - self.most_terms)
        return self.markup * price + _PER_TERM_TOO_MANY * excess

    def of_stop(self, state: str) -> float:
        return _PER_EVIDENT_STOP if state in self.restless else _PER_STOP

    def is_plain(self, term: Term) -> bool:
        return _is_plain(term.body, self.angles)


@functools.lru_cache(maxsize=8192)
def _is_plain(body: Expr, angles: frozenset[str]) -> bool:
    """A product of signals, of their differences, and of the sines and cosines of angles."""
    return all(
        node.op in ("variable", "mul", "square", "cube", "radians")
        or node == ONE
        or is_origin(node)
        or _is_signal(node, angles)
        for node in body.nodes()
    )


def _is_signal(node: Expr, angles: frozenset[str]) -> bool:
    if node.op in ("sin", "cos"):
        return node.args[0].op == "radians" or node.args[0].name in angles
    return node.is_variable or is_bracket(node)


@functools.lru_cache(maxsize=8192)
def _cost(body: Expr, angles: frozenset[str]) -> tuple[float, frozenset[str], int]:
    """A term's own price, the signals whose level it uses, and its longest lag."""

    def levels(node: Expr, below: list[frozenset[str]]) -> frozenset[str]:
        return frozenset([node.name] if node.is_variable else []).union(*below * (not is_difference(node)))

    def price(node: Expr, below: list[float]) -> float:
        if _is_signal(node, angles):
            return _PER_NODE + _PER_LOG_LAG * math.log(1 + max(-node.variables()[0].shift, 0))
        return _PER_NODE + _PER_UNRULY_NODE * (node.op in _UNRULY) + _POWERS.get(node.op, 1) * sum(below)

    own = body.fold(price) + _PER_TERM + _PER_CONSTANT * len(free_constants(body))
    own += _FOR_AN_OFFSET * (body == ONE)
    own *= 1 if _is_plain(body, angles) else _NOT_PLAIN
    return own, body.fold(levels), max((-leaf.shift for leaf in body.variables()), default=0)
