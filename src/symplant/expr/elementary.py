"""Sine, cosine, the exponential and tanh by polynomials, which LLVM vectorises where it cannot the library's.

They agree with the library to a few units in the last place, plus the rounding of a very large argument.
"""

import math

import numpy as np

from symplant.base.compiling import inlined

# Each constant is split so that its head times a whole number is exact (Cody and Waite's reduction).
_PI_HEAD = math.floor(math.pi * 2**24) / 2**24
_PI_MIDDLE = math.pi - _PI_HEAD
_PI_TAIL = math.sin(math.pi)
_LOG2_HEAD = math.floor(math.log(2) * 2**32) / 2**32
_LOG2_TAIL = 1.9082149292705877e-10

_SINE_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, 0, -1))
_EXPONENTIAL_SERIES = tuple(1 / math.factorial(k) for k in range(13, 1, -1))
_SHIFTER = 1.5 * 2**52  # adding it leaves a whole number in the low bits of a float
_LARGEST_EXPONENT = 709.43


@inlined
def _sine_near(x: float, half_turns: float, whole: float) -> float:
    """(-1)**whole * sin(x - half_turns*pi), for an argument within a quarter turn of zero."""
    rest = x - half_turns * _PI_HEAD - half_turns * _PI_MIDDLE - half_turns * _PI_TAIL
    rest = 1.6 if rest > 1.6 else -1.6 if rest < -1.6 else rest  # beyond 1e15 the reduction means nothing
    square = rest * rest
    # Written out, since LLVM does not vectorise around a loop over the coefficients.
    c21, c19, c17, c15, c13, c11, c9, c7, c5, c3 = _SINE_SERIES
    series = (((c21 * square + c19) * square + c17) * square + c15) * square + c13
    series = ((((series * square + c11) * square + c9) * square + c7) * square + c5) * square + c3
    result = rest + rest * square * series
    return result if np.rint(0.5 * whole) == 0.5 * whole else -result


@inlined
def sine(x: float) -> float:
    whole = np.rint(x * (1 / math.pi))
    return _sine_near(x, whole, whole)


@inlined
def cosine(x: float) -> float:
    whole = np.rint(x * (1 / math.pi) + 0.5)
    return _sine_near(x, whole - 0.5, whole)


@inlined
def exponential(x: float, minus: float) -> float:
    """exp(x) - minus, which keeps its precision near x = 0 when minus is 1."""
    bounded = _LARGEST_EXPONENT if x > _LARGEST_EXPONENT else -708.0 if x < -708.0 else x
    doublings = np.rint(bounded * (1 / math.log(2)))
    rest = bounded - doublings * _LOG2_HEAD - doublings * _LOG2_TAIL
    c13, c12, c11, c10, c9, c8, c7, c6, c5, c4, c3, c2 = _EXPONENTIAL_SERIES
    series = ((((c13 * rest + c12) * rest + c11) * rest + c10) * rest + c9) * rest + c8
    series = (((((series * rest + c7) * rest + c6) * rest + c5) * rest + c4) * rest + c3) * rest + c2
    bits = np.int64((np.float64(doublings + _SHIFTER).view(np.int64) + 1023) << 52)
    scale = bits.view(np.float64)
    result: float = scale * (rest + rest * rest * series) + (scale - minus)
    return math.inf if x > _LARGEST_EXPONENT else result


@inlined
def hyperbolic_tangent(x: float) -> float:
    grown = exponential(40.0 if x > 20 else 2 * x, 1.0)
    return grown / (grown + 2)
