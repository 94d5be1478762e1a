"""Setting up the real-time Kalman filter for a system, and running it one sample at a time."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from symplant.base.arrays import Floats
from symplant.base.compiling import kernel, specialised
from symplant.base.errors import SymplantError
from symplant.estimation.noise import Noise
from symplant.expr import Expr, variable
from symplant.expr.calculus import jacobian
from symplant.realtime.functions import Function
from symplant.realtime.integrator import Motion
from symplant.realtime.kalman import Filter, Sensors, observe
from symplant.statespace.motion import Accuracy, new_motion
from symplant.statespace.system import System

LARGEST = 1e100  # a state of this size is lost
_START_ITERATIONS = 4  # of the first update, since an output equation may bend within the wide spread of a start


def new_filter(
    system: System,
    noise: Noise,
    seconds: float,
    periods: Mapping[str, float],
    wanted: Sequence[Expr] = (),
    accuracy: Accuracy | None = None,
) -> Filter:
    """The filter that `Model.estimator` is, before its first sample. It gives what is `wanted`, or everything."""
    causal = system.numeric.causal.with_safe_roots
    state = causal.state_vector
    # The point is that of the instant of the newest readings, at which each input is at least one sample old.
    past = [variable(name, -age) for age in range(1, causal.order + 1) for name in system.inputs]
    places = {variable(name): len(state + past) + place for place, name in enumerate(system.states)}
    places |= {leaf: place for place, leaf in enumerate(state + past)}
    extended = [
        variable(leaf.name, leaf.shift - system.has_feedthrough) if leaf.name in system.inputs else leaf
        for leaf in wanted or system.extended_state
    ]
    during = [variable(leaf.name, leaf.shift + 1) for leaf in past]
    motion = new_motion(state, during, causal.pieces, system.continuous, accuracy or Accuracy(), has_transition=True)
    return assembled(system, noise, motion, readings_of(causal), past)._replace(
        seconds=seconds if system.continuous else 1.0,
        periods=np.array([periods.get(name, 0.0) for name in system.states + system.inputs]),
        places=np.array([places[leaf] for leaf in extended], np.int64),
        blind_steps=system.order - 1,
        estimate=np.zeros(len(extended)),
    )


def readings_of(system: System) -> list[Expr]:
    """What each sensor reads."""
    return [system[name] if name in system.outputs else variable(name) for name in system.states]


def assembled(system: System, noise: Noise, motion: Motion, readings: list[Expr], inputs: list[Expr]) -> Filter:
    """The filter's point has these inputs, of which the first are the system's own in their order."""
    state, count = system.state_vector, len(readings)
    slopes, variances, known = jacobian(readings, state), noise.variances(system), dict(system.starts)
    sensors = Sensors(
        Function.of(state + inputs, readings + slopes.entries),
        np.searchsorted(slopes.rows, np.arange(count + 1)),
        slopes.columns,
        variances[len(system.dynamic) :],
        _START_ITERATIONS if system.outputs else 1,
        follows_knocks=True,
        results=np.zeros(count + len(slopes.entries)),
        about=np.zeros(len(state)),
        spread=np.zeros(len(state)),
        was_outlier=np.zeros(count, np.int64),
        innovations=np.zeros(count),
        predicted_variances=np.zeros(count),
    )
    roots = system.numeric.variables_under_roots
    return Filter(
        motion,
        sensors,
        seconds=1.0,
        process=variances[: len(system.dynamic)],
        lows=np.array([0.0 if name in roots else -np.inf for name in system.dynamic if roots]),
        start=np.array([0.0 if leaf.name in known else noise.start[leaf.name] for leaf in state]),
        rest=noise.start_map(system),
        usual=np.array([noise.usual[name] for name in system.states + system.inputs], float),
        periods=np.zeros(0),
        quaternion=np.array([system.dynamic.index(name) for name in system.quaternion], np.int64),
        places=np.zeros(0, np.int64),
        blind_steps=0,
        largest=LARGEST,
        point=np.zeros(len(state) + len(inputs) + count),
        covariance=np.zeros((len(motion.transition),) * 2),
        prior=np.zeros(len(state)),
        readings=np.zeros(count),
        estimate=np.zeros(0),
        calls=np.zeros(1, np.int64),
    )


class Observer:
    """Estimates a machine's state as its samples come. Call it once a sample, and make a new one for each run.

    `observe(measured, last_inputs)` takes the readings, and the inputs that were applied since the readings before.
    It returns the estimate of the extended state. A reading that is NaN is left out, and an input that is NaN counts
    as unchanged. At the first call the machine is taken to have rested under those inputs.
    """

    def __init__(self, system: System, noise: Noise, dt: float, periods: Mapping[str, float]):
        self._system, self._filter = system, new_filter(system, noise, dt, periods)
        self._readings, self._applied = np.zeros(len(system.states)), np.zeros(len(system.inputs))
        self._observe = specialised(_observe, self._filter, self._readings, self._applied)
        self._quaternion = [system.states.index(name) for name in system.quaternion if name in system.states]

    def __call__(self, measured: ArrayLike, last_inputs: ArrayLike = ()) -> Floats:
        try:
            self._readings[:], self._applied[:] = measured, last_inputs
            if np.size(measured) != len(self._readings) or np.size(last_inputs) != len(self._applied):
                raise ValueError
        except (ValueError, TypeError):
            states, inputs = self._system.states, self._system.inputs
            raise SymplantError(
                f"the estimator takes a value for each of {states}, and then for each of {inputs}"
            ) from None
        if self._quaternion and self._readings[self._quaternion] @ self._filter.estimate[self._quaternion] < 0:
            self._readings[self._quaternion] *= -1  # q and -q are one rotation
        self._observe(self._filter, self._readings, self._applied)
        return self._filter.estimate.copy()


@kernel
def _observe(f: Filter, measured: Floats, last_inputs: Floats) -> None:
    observe(f, measured, last_inputs)
