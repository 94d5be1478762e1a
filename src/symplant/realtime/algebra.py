"""Small matrices, without allocation."""

import math
from typing import Annotated

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.base.compiling import inlined, inner

CHANGES = "changes at run time"
Memory = Annotated[Floats, CHANGES]
Counters = Annotated[Ints, CHANGES]


@inlined
def fill(value: float, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = value


@inlined
def copy(source: Floats, out: Floats) -> None:
    """As many values as the shorter one holds."""
    for i in range(min(len(source), len(out))):
        out[i] = source[i]


@inlined
def add_scaled(factor: float, source: Floats, out: Floats) -> None:
    for i in range(min(len(source), len(out))):
        out[i] += factor * source[i]


@inlined
def dot(a: Floats, b: Floats) -> float:
    """Over as many values as the shorter one holds."""
    total = 0.0
    for i in range(min(len(a), len(b))):
        total += a[i] * b[i]
    return total


@inlined
def clip(value: float, low: float, high: float) -> float:
    """NaN becomes the low end."""
    return high if value > high else value if value > low else low


@inner
def set_identity(out: Floats) -> None:
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = 1.0 if i == j else 0.0


@inner
def transpose(matrix: Floats, out: Floats) -> None:
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = matrix[j, i]


@inner
def multiply(a: Floats, b: Floats, out: Floats) -> None:
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = 0.0
    add_product(a, b, out)


@inlined
def add_product(a: Floats, b: Floats, out: Floats) -> None:
    """Add the matrix product. It is quick where the first factor is mostly zeros."""
    for i in range(len(out)):
        for k in range(len(b)):
            factor = a[i, k]
            if factor != 0:
                for j in range(out.shape[1]):
                    out[i, j] += factor * b[k, j]


@inner
def subtract_outer(factor: float, vector: Floats, out: Floats) -> None:
    for i in range(len(out)):
        scaled = factor * vector[i]
        for j in range(len(out)):
            out[i, j] -= scaled * vector[j]


@inner
def are_finite(values: Floats) -> bool:
    total = 0.0
    for i in range(len(values)):
        total += 0.0 * values[i]
    return math.isfinite(total)


@inlined
def wrapped(angle: float, period: float) -> float:
    """Within half a turn of zero. A period of 0 leaves it as it is."""
    return float(angle - period * np.rint(angle / period)) if period > 0 else angle


@inner
def symmetric_part(matrix: Floats, out: Floats) -> None:
    """Of the upper left corner of the matrix."""
    for i in range(len(out)):
        for j in range(len(out)):
            out[i, j] = 0.5 * (matrix[i, j] + matrix[j, i])


@inlined
def add_sparse(sources: Ints, targets: Ints, values: Floats, vector: Floats, out: Floats) -> None:
    """Add the product of a sparse matrix and a vector."""
    for entry in range(len(sources)):
        out[targets[entry]] += values[entry] * vector[sources[entry]]


@inner
def multiply_sparse(sources: Ints, targets: Ints, values: Floats, matrix: Floats, out: Floats) -> None:
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = 0.0
    for entry in range(len(sources)):
        source, target, value = sources[entry], targets[entry], values[entry]
        for j in range(out.shape[1]):
            out[target, j] += value * matrix[source, j]


@inner
def eliminate(system: Floats) -> float:
    """Gauss and Jordan's method with partial pivoting. The columns beyond the square become the solutions.

    Return the determinant.
    """
    determinant = 1.0
    for column in range(len(system)):
        best = column
        for row in range(column + 1, len(system)):
            if abs(system[row, column]) > abs(system[best, column]):
                best = row
        pivot = system[best, column]
        determinant *= pivot if best == column else -pivot
        inverse = 1 / pivot if pivot != 0 else 0.0
        for j in range(system.shape[1]):
            value = system[best, j]
            system[best, j] = system[column, j]
            system[column, j] = inverse * value
        for row in range(len(system)):
            factor = system[row, column]
            if row != column and factor != 0:
                add_scaled(-factor, system[column], system[row])
    return determinant
