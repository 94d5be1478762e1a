"""A value function as multilinear interpolation on a grid."""

from dataclasses import dataclass

import numpy as np

from symplant.base.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Grid:
    knots: tuple[Floats, ...]  # for each axis, rising from its low end to its high end
    values: Floats  # with one dimension for each axis

    @property
    def sizes(self) -> Ints:
        return np.array(self.values.shape, np.int64)

    @property
    def padded_knots(self) -> Floats:
        return np.array([np.pad(line, (0, max(self.values.shape) - len(line))) for line in self.knots])

    def __call__(self, points: Floats) -> Floats:
        """The values at rows of coordinates that lie within the grid."""
        from scipy.interpolate import RegularGridInterpolator

        return np.asarray(RegularGridInterpolator(self.knots, self.values, bounds_error=False)(points))

    def __str__(self) -> str:
        return f"a grid of {' x '.join(map(str, self.values.shape))} = {self.values.size:,} points"
