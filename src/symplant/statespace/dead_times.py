"""`delay(u, theta)`: what may be written, and what it means on an even clock, where inputs are held between samples."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from symplant.base.errors import SymplantError
from symplant.expr import Expr, call, number, simplify, variable
from symplant.expr.parsing import MAX_SHIFT
from symplant.expr.tree import DELAY

SAME_INSTANT = 1e-9  # of a sample
_FRACTION_DIGITS = 11
_FRACTION = "fraction of a sample"  # the tag of that number


class Pieces(NamedTuple):
    """A delayed input changes within a sample. Each switch is 1 before its change, and 0 after it."""

    sides: tuple[Expr, ...]  # in terms of the switches
    switches: tuple[Expr, ...]
    shares: tuple[float, ...]  # of each piece in the sample
    positions: tuple[tuple[float, ...], ...]  # of the switches in each piece


def with_delayed_inputs(side: Expr, inputs: Sequence[str], constants: Sequence[str]) -> Expr:
    """With each `delay` moved on to the inputs within it. One within another adds to it."""

    def delayed(signal: Expr, seconds: Expr) -> Expr:
        if signal.op == DELAY:
            return call(DELAY, signal.args[0], signal.args[1] + seconds)
        if signal.args:
            return Expr(signal.op, tuple(delayed(arg, seconds) for arg in signal.args))
        if signal.is_constant or signal.name in constants:
            return signal
        if signal.name not in inputs:
            raise SymplantError(
                f"delay({signal}, {seconds}): only inputs can be delayed; put the dead time on the inputs of that path"
            )
        if signal.shift:
            raise SymplantError(f"delay({signal}, {seconds}): give the whole dead time in seconds, without [k...]")
        return call(DELAY, signal, seconds)

    def moved(node: Expr, args: list[Expr]) -> Expr:
        if node.op != DELAY:
            return Expr(node.op, tuple(args)) if args else node
        if signals := [leaf for leaf in args[1].variables() if leaf.name not in constants]:
            raise SymplantError(f"{node}: a dead time is a number or a constant, and cannot depend on {signals[0]}")
        return delayed(*args)

    return side.fold(moved)


def check_delays(calls: Sequence[Expr], values: Mapping[str, float], dt: float | None) -> dict[Expr, float]:
    """The seconds of each call of `delay`, for these values of the constants."""
    found = {}
    for node in calls:
        length = simplify(
            node.args[1].substitute({leaf: number(values[leaf.name]) for leaf in node.args[1].variables()})
        )
        if not (length.is_constant and length.value >= 0):
            raise SymplantError(f"{node}: a dead time cannot be {length}")
        if dt and length.value > MAX_SHIFT * dt:
            raise SymplantError(f"{node}: a dead time of {length.value:g} s is over the limit of {MAX_SHIFT:,} samples")
        found[node] = length.value
    return found


def as_shifts(dead_times: Mapping[Expr, float], dt: float | None, is_instant: bool) -> dict[Expr, Expr]:
    """Each as its value at the instant of a sample, or as its mean over the sample.

    The mean is right for a difference equation and for a steady input. `pieces_of` finds the change in it again.
    """
    found = {}
    for node, seconds in dead_times.items():
        samples = seconds / dt if dt else 0.0
        whole = math.floor(samples + SAME_INSTANT)
        newer, older = (variable(node.args[0].name, -age) for age in (whole, whole + 1))
        if samples - whole < SAME_INSTANT:
            found[node] = newer
        else:
            # Rounding makes one change of two that fall on the same instant of a sample, as 1.3 and 2.3 do.
            fraction = Expr("constant", value=round(samples - whole, _FRACTION_DIGITS), name=_FRACTION)
            found[node] = older if is_instant else newer + fraction * (older - newer)
    return found


def pieces_of(sides: tuple[Expr, ...], is_continuous: bool) -> Pieces:
    together = Expr("", sides)
    fractions = [node for node in together.nodes() if node.name == _FRACTION and node.is_constant and is_continuous]
    fractions.sort(key=lambda node: node.value)
    switches = tuple(variable(f" switch {place}") for place in range(len(fractions)))
    edges = [0.0, *(node.value for node in fractions), 1.0]
    return Pieces(
        together.substitute(dict(zip(fractions, switches, strict=True))).args,
        switches,
        tuple(end - start for start, end in pairwise(edges)),
        tuple(tuple(float(start < node.value) for node in fractions) for start in edges[:-1]),
    )
