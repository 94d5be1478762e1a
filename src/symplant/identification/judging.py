"""The last word among models that are known to be wrong: long simulations, and size."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.noise import Noise
from symplant.estimation.residuals import lasting
from symplant.estimation.warmup import with_start_noise
from symplant.identification.climbing import Search
from symplant.identification.criterion import within_reach
from symplant.identification.diagnosis.modes import amplifies, mostly_grows, predictable_rows
from symplant.identification.problem import Fit
from symplant.identification.validation import Validation, mean_squares
from symplant.statespace.system import System

_MEMORY_SHARE, _HORIZON_SHARE = 1 / 12, 1 / 3  # of the log
_FOR_FREE_RUN = 0.25  # of the level. Such a run shows slow flaws, but it is one draw of them
_FOLLOWING = 0.5  # of a signal's deviation: the inputs alone then tell three quarters of its variance
_RUNS_OFF = 100.0  # puts such a model behind all others
_FOR_SIZE = 0.15  # so a model of twice the price has to have an RMSE that is 5% lower


@dataclass(frozen=True)
class Judge:
    search: Search
    whole: Validation  # on the log that the search has an excerpt of
    memory: int  # rows, of the slow filter
    horizon: int  # rows, of the simulations
    is_stable: bool  # the plant, so that a model has to keep near it in a free run

    @classmethod
    def for_plant(
        cls, search: Search, whole: Validation, leader: Fit, rivals: Iterable[Fit], linear: Fit | None
    ) -> "Judge":
        """An unstable or chaotic plant cannot be simulated for long by any model.

        Without a controller, the plant is stable if one of the `rivals` is, which predict about as well as the leader;
        or if the `linear` model follows the log in simulation; or if the leader only blows up here and there.
        """
        data, tracking = search.problem.data, leader.predictions.tracking
        longest = int(np.max(np.subtract(*data.stretches[::-1])))
        memory = max(search.validation.usual_horizon, min(int(_MEMORY_SHARE * len(data)), longest))
        horizon = max(memory, min(int(_HORIZON_SHARE * len(data)), longest))
        stable = cls(search, whole, memory, horizon, True)
        if not amplifies(tracking):
            return stable
        if not search.problem.is_closed_loop and (
            not all(amplifies(rival.predictions.tracking) for rival in rivals)
            or (linear is not None and stable.largest_share(linear) < _FOLLOWING)
            or (search.validation.blows_up(leader) and not mostly_grows(tracking))
        ):
            return stable
        horizon = within_reach(horizon, predictable_rows(tracking))
        return cls(search, whole, min(memory, max(horizon, 2)), horizon, False)

    def _errors(self, fit: Fit) -> Floats:
        return self.search.validation.simulated_errors(
            fit.estimate.system, with_start_noise(fit.estimate), self.horizon
        )

    def largest_share(self, fit: Fit) -> float:
        """Of a signal's deviation, that its RMSE is."""
        return float(np.max(np.sqrt(mean_squares(self._errors(fit))) / self.search.problem.data.deviations))

    def independent_errors(self, fit: Fit) -> float:
        """How many its simulations of the log have, in all signals together."""
        errors = self._errors(fit)
        if np.isinf(errors).any():
            return math.inf
        return float(np.sum(self.search.criterion.readings / lasting(np.nan_to_num(errors))))

    def level(self, system: System, noise: Noise) -> float:
        """The logarithm of the squared errors in simulation."""
        level = self.search.validation.simulated_level(system, noise, self.horizon)
        if not self.is_stable:
            return level
        free = self.whole.simulated_level(system, noise, len(self.whole.problem.data))
        return (1 - _FOR_FREE_RUN) * level + _FOR_FREE_RUN * free

    def on_finer_rows(self, validation: Validation, whole: Validation, stride: int) -> "Judge":
        search = replace(self.search, validation=validation)
        return Judge(search, whole, self.memory * stride, self.horizon * stride, self.is_stable)

    def loss(self, fit: Fit | None, optimism: float = 0.0) -> float:
        """In the logarithm of the squared errors. `optimism` is what cross-validation adds to the fit's cost."""
        if fit is None:
            return math.inf
        problem, prices = self.search.problem, self.search.prices(1.0)
        found = problem.tracked(fit).estimate
        level = self.level(found.system, with_start_noise(found))
        level += optimism / max(self.search.criterion.is_scored.sum(), 1)
        form = prices.of_form(fit.candidate)
        level += form / (prices.samples * len(problem.data.states))
        if self.is_stable and not self.search.validation.runs_freely(fit):
            level += _RUNS_OFF
        size = _FOR_SIZE * math.log(max(prices.of(fit.candidate) - form, 1.0))
        return level + size if level < math.inf else math.inf
