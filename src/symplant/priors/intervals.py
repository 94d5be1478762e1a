"""Interval arithmetic on many boxes at once, and proofs by bisection with it."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np

from symplant.base.arrays import Floats
from symplant.expr import OPERATORS, Expr

Interval = tuple[Floats, Floats]  # NaN where the expression may be undefined
_MAX_OPEN_BOXES = 1_500
_MAX_LEVELS = 40


def enclose(expr: Expr, box: Mapping[Expr, Interval]) -> Interval:
    """Bounds of the expression over each box, up to rounding."""

    def bounds(node: Expr, args: list[Interval]) -> Interval:
        if node.is_constant:
            return np.array(node.value), np.array(node.value)
        return box[node] if node.is_variable else _applied(node.op, args)

    with np.errstate(all="ignore"):
        return expr.fold(bounds)


def _applied(op: str, args: list[Interval]) -> Interval:
    operator, (low, high) = OPERATORS[op], args[0]
    function = operator.reference
    if operator.rises and operator.parity == 1:
        return function(np.clip(0.0, low, high)), np.maximum(function(low), function(high))
    if operator.rises:
        ends = function(*(arg[0] for arg in args)), function(*(arg[1] for arg in args))
        return _unless(np.isnan(ends[0]), ends) if operator.is_partial else ends
    if op == "sub":
        return low - args[1][1], high - args[1][0]
    if op in ("sin", "cos"):
        peak, ends = math.pi / 2 if op == "sin" else 0.0, (function(low), function(high))
        has_peak, has_trough = (_passes(low, high, phase, math.tau) for phase in (peak, peak + math.pi))
        return np.where(has_trough, -1.0, np.minimum(*ends)), np.where(has_peak, 1.0, np.maximum(*ends))
    if op == "tan":
        return _unless(_passes(low, high, math.pi / 2, math.pi), (function(low), function(high)))
    if op not in ("mul", "div", "pow"):
        return np.array(np.nan), np.array(np.nan)
    a, b, c, d = (function(left, right) for left in args[0] for right in args[1])
    ends = np.minimum(np.minimum(a, b), np.minimum(c, d)), np.maximum(np.maximum(a, b), np.maximum(c, d))
    if op == "div":
        return _unless((args[1][0] <= 0) & (args[1][1] >= 0), ends)
    if op == "pow":
        is_fixed = args[1][0] == args[1][1]
        at_zero = np.where(is_fixed & (args[1][0] > 0), 0.0, np.nan)
        through = (low <= 0) & ((high >= 0) | ~is_fixed)
        return np.where(through, np.minimum(ends[0], at_zero), ends[0]), np.where(through, ends[1] + at_zero, ends[1])
    return ends


def _passes(low: Floats, high: Floats, phase: float, period: float) -> np.ndarray:
    return np.ceil((low - phase) / period) <= np.floor((high - phase) / period)


def _unless(is_undefined: np.ndarray, ends: Interval) -> Interval:
    return np.where(is_undefined, np.nan, ends[0]), np.where(is_undefined, np.nan, ends[1])


def is_at_least(
    expr: Expr,
    floor: float,
    box: Mapping[Expr, tuple[float, float]],
    guards: Sequence[Expr] = (),
    whole: Mapping[Expr, tuple[float, float]] | None = None,
) -> bool:
    """Whether bisection shows `expr >= floor` wherever no guard is negative. Ranges in `whole` are not split."""
    leaves = [leaf for leaf in Expr("", (expr, *guards)).variables() if leaf in box]
    unsplit = {leaf: (np.array(low), np.array(high)) for leaf, (low, high) in (whole or {}).items()}
    lows, highs = np.array([box[leaf] for leaf in leaves]).reshape(-1, 2, 1).transpose(1, 0, 2)
    axes = cycle(range(len(leaves)))
    for _ in range(_MAX_LEVELS):
        boxes = dict(zip(leaves, zip(lows, highs, strict=True), strict=True)) | unsplit
        low, high = enclose(expr, boxes)
        is_settled = np.broadcast_to((low >= floor) & (high < np.inf), lows.shape[1])
        for guard in guards:
            is_settled = is_settled | (enclose(guard, boxes)[1] < 0)
        if is_settled.all():
            return True
        lows, highs = lows[:, ~is_settled], highs[:, ~is_settled]
        if lows.shape[1] > _MAX_OPEN_BOXES or not leaves:
            break
        # While boxes are few, a level costs the same however many there are.
        for _ in range(3 if lows.shape[1] < _MAX_OPEN_BOXES / 8 else 1):
            lows, highs = _halved(lows, highs, next(axes))
    return False


def _halved(lows: Floats, highs: Floats, axis: int) -> Interval:
    """A range around zero is cut there, where signs change."""
    low, high = lows[axis], highs[axis]
    middle, count = np.where((low < 0) & (high > 0), 0.0, (low + high) / 2), len(low)
    lows, highs = np.tile(lows, 2), np.tile(highs, 2)
    highs[axis, :count] = lows[axis, count:] = middle
    return lows, highs
