"""Loops over whole vectors. Four at a time where it spares loads, which are what bounds them."""

from symplant.base.arrays import Floats
from symplant.base.compiling import inner, reduction


@reduction
def dot(a: Floats, b: Floats) -> float:
    result = 0.0
    for i in range(len(a)):
        result += a[i] * b[i]
    return result


@inner
def fill(out: Floats, value: float) -> None:
    for i in range(len(out)):
        out[i] = value


@inner
def add_multiple(out: Floats, factor: float, a: Floats) -> None:
    for i in range(len(out)):
        out[i] += factor * a[i]


@inner
def set_multiple(out: Floats, factor: float, a: Floats) -> None:
    for i in range(len(out)):
        out[i] = factor * a[i]


@inner
def set_product(out: Floats, a: Floats, b: Floats, count: int) -> None:
    for i in range(count):
        out[i] = a[i] * b[i]


@reduction
def project(basis: Floats, count: int, vector: Floats, overlaps: Floats) -> float:
    """Set `overlaps[:count] = basis[:count] @ vector`, and return the sum of their squares."""
    for j in range(0, count, 4):
        a, b, c, d = basis[j], basis[min(j + 1, count - 1)], basis[min(j + 2, count - 1)], basis[min(j + 3, count - 1)]
        on_a = on_b = on_c = on_d = 0.0
        for i in range(len(vector)):
            on_a += a[i] * vector[i]
            on_b += b[i] * vector[i]
            on_c += c[i] * vector[i]
            on_d += d[i] * vector[i]
        overlaps[j], overlaps[j + 1], overlaps[j + 2], overlaps[j + 3] = on_a, on_b, on_c, on_d
    overlaps[count] = overlaps[count + 1] = overlaps[count + 2] = 0.0
    squares = 0.0
    for j in range(count):
        squares += overlaps[j] * overlaps[j]
    return squares


@inner
def subtract_projection(basis: Floats, count: int, vector: Floats, overlaps: Floats) -> None:
    """`vector -= overlaps[:count] @ basis[:count]`, for overlaps as `project` leaves them."""
    for j in range(0, count, 4):
        a, b, c, d = basis[j], basis[min(j + 1, count - 1)], basis[min(j + 2, count - 1)], basis[min(j + 3, count - 1)]
        on_a, on_b, on_c, on_d = overlaps[j], overlaps[j + 1], overlaps[j + 2], overlaps[j + 3]
        for i in range(len(vector)):
            vector[i] -= (on_a * a[i] + on_b * b[i]) + (on_c * c[i] + on_d * d[i])


@reduction
def moments(a: Floats) -> tuple[float, float]:
    """Mean and variance."""
    total = squares = 0.0
    first = a[0]
    for i in range(len(a)):
        total += a[i] - first
        squares += (a[i] - first) * (a[i] - first)
    return first + total / len(a), max(0.0, squares / len(a) - (total / len(a)) * (total / len(a)))


@inner
def count_sides(a: Floats, b: Floats, factor: float) -> tuple[int, int]:
    """How often `a` is below `factor*b`, and how often above."""
    lower = higher = 0
    for i in range(len(a)):
        lower += a[i] < factor * b[i]
        higher += a[i] > factor * b[i]
    return lower, higher


@inner
def extent(a: Floats) -> tuple[float, float]:
    low = high = a[0]
    for i in range(len(a)):
        low = a[i] if a[i] < low else low
        high = a[i] if a[i] > high else high
    return low, high
