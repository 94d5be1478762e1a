"""All that a model knows, and that its file holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from symplant.estimation.noise import Noise
from symplant.estimation.precision import Precision
from symplant.expr import simplify, variable
from symplant.identification.result import Alternative
from symplant.logs import Roles
from symplant.logs.roles import PERIOD_OF_UNIT
from symplant.model.errors import Evaluation
from symplant.model.uncertainty import Uncertainty
from symplant.priors.checking import PriorStatus
from symplant.statespace.motion import with_scheme
from symplant.statespace.numbers import Places, parametrised
from symplant.statespace.system import System

_INTEGRATION = 1e-6  # of a range: the error of one sample


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    roles: Roles
    equations: System  # a learnt one has its numbers written in
    dt: float | None = None  # seconds between the rows of a log
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # of the signals in training
    horizon: int = 20  # rows over which it was validated
    noise: Noise | None = None
    warmup: int = 1  # rows that its hidden states are estimated from, unless the user says otherwise
    places: Places = field(default_factory=dict)  # of the numbers that were fitted
    precision: Precision | None = None
    digits: int = 4  # with which the printed equations behave as the model does
    is_declared_continuous: bool = False  # by the user, and not by the choice of `fit`
    front: tuple[Alternative, ...] = ()
    baseline: Alternative | None = None
    uncertainty: Uncertainty | None = None
    estimate: Evaluation | None = None  # the error to expect on other logs
    notes: tuple[str, ...] = ()
    selected: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by state, the rows it was learnt from
    set_aside: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by reason, the rows that were not used
    priors: tuple[PriorStatus, ...] = ()  # the statements that it was fitted under, and how it stands to each

    @property
    def states(self) -> tuple[str, ...]:
        return self.roles.states

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.roles.inputs

    @property
    def numeric(self) -> System:
        """The equations in nothing but numbers and samples."""
        return self.equations.numeric

    @cached_property
    def fixed_step(self) -> System:
        """The equations with a scheme that is as accurate as `step`."""
        return with_scheme(self.equations, self.ranges, _INTEGRATION)

    @cached_property
    def tunable(self) -> System:
        """The equations with a parameter for each of `constants`."""
        return parametrised(self.equations, self.places) if self.places else self.equations

    @cached_property
    def filter_noise(self) -> Noise:
        """What the state estimator assumes."""
        return self.noise or Noise.unknown(self.equations, self.dt or 1.0)

    @cached_property
    def periods(self) -> dict[str, float]:
        return {name: PERIOD_OF_UNIT[self.roles.angle_units.get(name, "rad")] for name in self.roles.angles}

    @cached_property
    def range_bound_signals(self) -> set[str]:
        """The signals whose level matters, as that of an angle or of a position on an even floor does not."""
        offset = variable(" offset")
        bound = set[str]()
        for change in map(self.numeric.change, self.numeric.signals):
            for name in {leaf.name for leaf in change.variables()} - bound - self.periods.keys():
                moved = {leaf: leaf + offset for leaf in change.variables() if leaf.name == name}
                if offset in simplify(change.substitute(moved)).variables():
                    bound.add(name)
        return bound
