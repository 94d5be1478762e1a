"""The errors that a system is judged on, of one step or of windows of simulation, and their derivatives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.estimation.data import Data, ragged_range
from symplant.estimation.lanes.filter import Filter
from symplant.estimation.lanes.tape import Forcing, gram_of
from symplant.estimation.terms import Column, evaluated, forcing_by
from symplant.expr import Expr


@dataclass(frozen=True, eq=False)
class Windows:
    """From each of these rows of some data, a simulation runs for so many further rows. They may overlap."""

    whole: Data
    starts: Ints
    lengths: Ints

    @cached_property
    def ahead(self) -> Ints:
        """For each row of the windows laid end to end, how far it is into its own."""
        return ragged_range(self.lengths + 1)[1]

    @cached_property
    def rows(self) -> Ints:
        """Those of the whole."""
        return np.repeat(self.starts, self.lengths + 1) + self.ahead

    @cached_property
    def data(self) -> Data:
        """Without the readings that the windows start from."""
        taken = self.whole.take(self.rows, self.ahead > 0)
        taken = taken.with_measured(np.where(taken.follows[:, None], taken.measured, np.nan))
        return replace(taken, origin=(self.whole, self.rows), are_windows=True)


def scored_in(data: Data) -> Bools:
    """The readings that count: all but the first of each recording, and those outside its mask."""
    return np.isfinite(data.measured) & data.follows[:, None] & (True if data.mask is None else data.mask)


@dataclass(frozen=True, eq=False)
class Predictions:
    """Each filter has made its last pass."""

    tracking: Filter  # through all rows
    scored: Filter  # that one again; or the simulation of the windows, which start from its estimates
    is_scored: Bools
    windows: Windows | None = None
    variances: Floats | None = None  # against which the errors of the windows count
    weights: Floats | None = None  # of each signal's squared errors

    @cached_property
    def errors(self) -> Floats:
        """(rows, readings): measured less predicted; NaN where that is not scored, and infinite where it is lost."""
        return np.where(self.is_scored, np.where(self.scored.weights > 0, self.scored.errors, np.inf), np.nan)

    @cached_property
    def innovations(self) -> Floats:
        """The same in standard deviations, with 0 for what is not finite."""
        return self.scored.innovations * self.is_scored

    def evaluate(self, expressions: Sequence[Expr]) -> Floats:
        """(expressions, rows), at the estimated states."""
        return evaluated(self.tracking, expressions)

    def jacobian(self, columns: Sequence[Column] = ()) -> Floats:
        """(rows, readings, parameters + columns + 1): the derivatives of each weighted error, and then the error."""
        parts = [self._responses(self.tracking.by_parameters, self.scored.by_parameters, len(self.tracking.values))]
        if columns:
            forcing = forcing_by(self.tracking, columns)
            parts.append(
                self._responses(forcing, forcing_by(self.scored, columns) if self.windows else forcing, len(columns))
            )
        table = np.concatenate([*parts, self.innovations[:, :, None]], axis=2)
        table[~self.is_scored] = 0.0
        if self.weights is not None:
            table *= np.sqrt(self.weights)[:, None]
        return table

    def normal_equations(self, columns: Sequence[Column] = ()) -> Floats:
        """`[J r].T @ [J r]`."""
        table = self.jacobian(columns)
        return gram_of(table.reshape(-1, table.shape[2]))

    def _responses(self, of_tracking: Forcing, of_scored: Forcing, count: int) -> Floats:
        starts = None if self.windows is None else self.tracking.state_responses(of_tracking)[self.windows.starts]
        return self.scored.responses(of_scored, starts)[:, :, :count]
