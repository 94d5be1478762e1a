"""Cross-validation of a linearised problem, for many choices of its free parameters at once."""

import numpy as np

from symplant.base.arrays import Bools, Floats

RIDGE = 1e-7


def normal_equations(slopes: Floats, misses: Floats) -> tuple[Floats, Floats]:
    # For a small result `@` keeps the GIL, however long the sums are. `dot` does not.
    return np.dot(slopes.T, slopes), np.dot(misses, slopes)


class Folds:
    """The normal equations fold by fold, from which the parameters without any one fold follow at once.

    A choice is a row of `is_free`, with the changes of the other parameters in the same row of `forced`.
    """

    def __init__(self, parts: list[slice], slopes: Floats, misses: Floats):
        pairs = [normal_equations(slopes[part], misses[part]) for part in parts]
        self.hessians, self.gradients = map(np.array, zip(*pairs, strict=True))
        # Everything is kept in units in which each parameter's column has the length 1.
        self.units = np.sqrt(np.einsum("fii->i", self.hessians) + 1e-290)
        self.hessians /= np.outer(self.units, self.units)
        self.gradients /= self.units
        self.hessian, self.gradient = self.hessians.sum(axis=0), self.gradients.sum(axis=0)
        is_split = len(parts) > 1
        self._others = self.hessian - is_split * self.hessians, self.gradient - is_split * self.gradients

    def steps(self, is_free: Bools, forced: Floats) -> Floats:
        """(choices, parameters): the best change."""
        return self._steps(self.hessian[None], self.gradient[None], is_free, forced)[0] / self.units

    def left_out_steps(self, is_free: Bools, forced: Floats) -> Floats:
        """(folds, choices, parameters): the same, from the other folds alone."""
        return self._steps(*self._others, is_free, forced) / self.units

    def left_out_changes(self, is_free: Bools, forced: Floats) -> Floats:
        """By choice, the change in the sum of squares when each fold takes the step that the others give."""
        steps = self._steps(*self._others, is_free, forced)
        changes: Floats = np.sum(steps * (2 * self.gradients[:, None] + steps @ self.hessians), axis=(0, 2))
        return changes

    def losses(self, is_free: Bools, forced: Floats, values: Floats) -> Floats:
        """(choices, parameters): the rise in the sum of squares if that free parameter too were forced to 0."""
        used, matrices = self._matrices(self.hessian[None], is_free)
        variances = np.ones(is_free.shape)
        variances[:, used] = np.einsum("cii->ci", np.linalg.inv(matrices[0]))
        return ((values + self.steps(is_free, forced)) * self.units) ** 2 / variances

    def gains(self, is_free: Bools, forced: Floats) -> Floats:
        """For a single choice: the fall in the sum of squares if that parameter too were set free."""
        used, matrices = self._matrices(self.hessian[None], is_free)
        slopes = self.gradient + self.hessian @ (self.steps(is_free, forced)[0] * self.units)
        overlaps = self.hessian[used]
        curvatures = np.diag(self.hessian) - np.sum(np.linalg.solve(matrices[0, 0], overlaps) * overlaps, axis=0)
        gains: Floats = slopes**2 / (np.maximum(curvatures, 0) + RIDGE)
        return gains

    def _matrices(self, hessians: Floats, is_free: Bools) -> tuple[np.ndarray, Floats]:
        """The parameters that any choice frees, and over those the matrix of each Hessian and choice."""
        used = np.flatnonzero(is_free.any(axis=0))
        own = is_free[:, used]
        masks = own[:, :, None] & own[:, None]
        return used, hessians[:, None, used[:, None], used] * masks + RIDGE * np.eye(len(used))

    def _steps(self, hessians: Floats, gradients: Floats, is_free: Bools, forced: Floats) -> Floats:
        used, matrices = self._matrices(hessians, is_free)
        forced = forced * self.units
        pulls = ((gradients[:, None] + forced @ hessians) * is_free)[..., used]
        steps = forced[None].repeat(len(hessians), axis=0)
        steps[..., used] -= np.linalg.solve(matrices, pulls[..., None])[..., 0]
        return steps
