"""What a recording would tell: Fisher information on the constants and the missing terms, and evidence on rivals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.data import Data
from symplant.estimation.from_rest import filtered
from symplant.estimation.lanes.filter import Filter
from symplant.estimation.noise import Noise
from symplant.estimation.terms import Column, responses_to
from symplant.experiment.prior import Prior, inverse
from symplant.experiment.rivals import DECISIVE, Rival, evidence
from symplant.statespace.system import System

# Against the constants, this is what the missing terms count for together, and so do the rivals.
_STRUCTURE = 0.25
_TAPE_CELLS = 5_000_000

# A matrix for the model, and then one for each rival. Any first axes count recordings.
Information = list[Floats]


@dataclass(frozen=True, eq=False)
class Recordings:
    """Simulated ways for one past to go on. Tables have the measured states and then the inputs.

    The filter runs through the past to settle, and only the rows after it count.
    """

    past: Floats  # (rows, signals)
    futures: Floats  # (rows, signals, recordings)
    dt: float

    def filter(self, system: System, noise: Noise) -> Filter:
        rows, width, count = self.futures.shape
        table = np.full((count, len(self.past) + rows, width + 1), self.dt)
        table[:, : len(self.past), :-1], table[:, len(self.past) :, :-1] = self.past, np.moveaxis(self.futures, 2, 0)
        places = np.tile(np.arange(table.shape[1]), count)
        return filtered(
            system, Data(system.states, system.inputs, table.reshape(-1, width + 1), places > 0, {}, self.dt), noise
        )

    def normal_equations(self, system: System, noise: Noise, terms: Sequence[Column] = ()) -> Floats:
        """For each recording: by the parameters, by the weights of further terms, and by the errors."""
        rows, _, count = self.futures.shape
        width = len(system.signals) * (len(system.signals) + len(system.parameters)) + len(terms)
        if count > 1 and count * (len(self.past) + rows) * width > _TAPE_CELLS:
            halves = (replace(self, futures=half) for half in np.array_split(self.futures, 2, axis=2))
            return np.concatenate([half.normal_equations(system, noise, terms) for half in halves])
        source = self.filter(system, noise)
        of_terms = [responses_to(source, terms)] if terms else []
        by_parameters = source.sensitivities()[0][:, :, : len(system.parameters)]
        table = np.concatenate([by_parameters, *of_terms, source.innovations[:, :, None]], axis=2)
        table[:, :, ~(np.abs(table).max(axis=(0, 1)) < 1e100)] = 0.0
        futures = table.reshape(count, -1, *table.shape[1:])[:, len(self.past) :].reshape(count, -1, table.shape[2])
        return np.swapaxes(futures, 1, 2) @ futures


@dataclass(frozen=True, eq=False)
class Criterion:
    """The mean logarithm of the variances that would be left, in which halving any one of them counts the same."""

    prior: Prior
    noise: Noise
    rivals: Sequence[Rival]

    @property
    def known(self) -> Information:
        """Before the experiment."""
        return [self.prior.information, *(rival.information for rival in self.rivals)]

    def after(self, known: Information, recordings: Recordings, system: System | None = None) -> Information:
        """What is known after each recording. `system` has other values than the model, if those made it."""
        grams = recordings.normal_equations(system or self.prior.system, self.noise, self._columns)
        kept = np.flatnonzero(np.append(self.prior.is_free, np.ones(len(self._columns), bool)))
        of_rivals = (recordings.normal_equations(rival.system, rival.noise) for rival in self.rivals)
        return [old + new for old, new in zip(known, [grams[:, kept[:, None], kept], *of_rivals], strict=True)]

    def variances(self, known: Information) -> Floats:
        """Of the free constants, if no term is missing."""
        count = np.count_nonzero(self.prior.is_free)
        return np.einsum("...ii->...i", inverse(known[0][..., :count, :count]))

    def cost(self, known: Information) -> Floats:
        count = np.count_nonzero(self.prior.is_free)
        cost = np.log(self.variances(known)).sum(axis=-1) / max(count, 1)
        if self._columns:
            volume = _log_determinant(known[0]) - _log_determinant(known[0][..., :count, :count])
            cost -= _STRUCTURE * volume / len(self._columns)
        for own in known[1:]:
            cost -= _STRUCTURE * np.log1p(np.minimum(evidence(own), DECISIVE)) / len(self.rivals)
        return np.where(np.isfinite(cost), cost, np.inf)

    def undecided(self, known: Information) -> tuple["Criterion", Information]:
        """Without the rivals that are out by now."""
        left = [place for place, own in enumerate(known[1:]) if evidence(own) < DECISIVE]
        if len(left) == len(self.rivals):
            return self, known
        return replace(self, rivals=[self.rivals[at] for at in left]), [known[0], *(known[1 + at] for at in left)]

    @cached_property
    def _columns(self) -> list[Column]:
        return [Column.added_to(missing.signal, body) for missing in self.prior.missing for body in missing.bodies]


def _log_determinant(matrices: Floats) -> Floats:
    """The ridge keeps it finite where the log can only ever determine combinations."""
    return np.linalg.slogdet(matrices * (1 + 1e-10 * np.eye(matrices.shape[-1])))[1]
