"""What an identification hands on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

from symplant.base.arrays import Floats
from symplant.estimation.noise import Noise
from symplant.estimation.precision import Precision
from symplant.identification.cleaning.preparation import Prepared
from symplant.priors.checking import PriorStatus
from symplant.statespace.numbers import Places, tunable_places
from symplant.statespace.system import System


class Alternative(NamedTuple):
    """A point of the trade-off between size and accuracy."""

    equations: System
    errors: Mapping[str, float] = {}  # validation RMSE by state
    noise: Noise | None = None
    warmup: int = 1
    places: Places = MappingProxyType({})
    precision: Precision | None = None
    kind: str = ""  # what it is the best of

    @property
    def constant_count(self) -> int:
        return len(self.equations.parameters) or len(self.places or tunable_places(self.equations))


@dataclass(frozen=True)
class Result:
    prepared: Prepared
    chosen: Alternative
    horizon: int
    optimism: Floats  # by state: how many times its error on this log a model can be expected to have on another
    front: tuple[Alternative, ...] = ()
    baseline: Alternative | None = None
    hidden_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    priors: tuple[PriorStatus, ...] = ()
    selected: Mapping[str, list[int]] = field(default_factory=dict)
