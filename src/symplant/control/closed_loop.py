"""Running any controller on a plant."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError, check_count
from symplant.control.protocol import Plant
from symplant.control.sampled import Sampled
from symplant.model.model import Model

MAX_STEPS = 100_000
MAX_SAMPLES = 20_000_000  # of all runs together
Control = Callable[[int, Floats], Floats]  # from the step and each run's true states to its inputs
Advance = Callable[[int, Floats, Floats], Floats]  # from the step, and each run's states and inputs, to its next states


def run(control: Control, advance: Advance, starts: Floats, steps: int, width: int) -> tuple[Floats, Floats]:
    """The states (runs, steps + 1, n) and the inputs (runs, steps, width). A run that diverges is NaN from there on."""
    states = np.full((len(starts), steps + 1, starts.shape[1]), np.nan)
    inputs = np.full((len(starts), steps, width), np.nan)
    states[:, 0], is_live = starts, np.ones(len(starts), bool)
    for step in range(steps):
        chosen = control(step, states[:, step])
        is_live &= np.isfinite(chosen[:, 0])
        if not is_live.any():
            break
        following = advance(step, states[:, step], chosen)
        is_live &= np.isfinite(following).all(axis=1)
        inputs[is_live, step], states[is_live, step + 1] = chosen[is_live], following[is_live]
    return states, inputs


def simulator(plant: Plant, known: Model, starts: Floats, resting_inputs: Floats) -> Advance:
    """The plant, for a controller that was designed on the known model. A function takes one run at a time."""
    if isinstance(plant, Model):
        return ModelPlant(plant, known, starts, resting_inputs)
    if not callable(plant):
        raise SymplantError(f"a plant is a Model or a function of the state and the inputs, not {type(plant).__name__}")

    def advance(_: int, states: Floats, inputs: Floats) -> Floats:
        following = np.asarray(plant(states[0].copy(), inputs[0].copy()), np.float64)
        if following.size != states.size:
            raise SymplantError(f"the plant returned {following.size} values for a state of {states.size}")
        return following.reshape(states.shape)

    return advance


class ModelPlant:
    """Signals are matched by name. Further measured states start at 0, and hidden ones at rest."""

    def __init__(self, plant: Model, known: Model, starts: Floats, resting_inputs: Floats):
        self._sampled, self._holds = Sampled(plant), check_plant(plant, known)
        self._seen = [plant.states.index(name) for name in known.states]
        self._driven = [known.inputs.index(name) for name in plant.inputs]
        states = np.zeros((len(starts), len(plant.states)))
        states[:, self._seen] = starts
        self._extended = self._sampled.at_rest(states, resting_inputs[..., self._driven])

    def __call__(self, step: int, states: Floats, inputs: Floats) -> Floats:
        for _ in range(self._holds):
            self._extended = self._sampled.step(self._extended, inputs[:, self._driven])
        return self._extended[:, self._seen]

    def start_from(self, signals: Mapping[str, Floats]) -> None:
        """With these values of hidden states in each run, in the place of those that were found for a rest."""
        for name, values in signals.items():
            self._extended[:, self._sampled.system.signals.index(name)] = values

    def signals(self, names: Sequence[str]) -> Floats:
        """The present values of measured or hidden states; NaN for one that the plant lacks."""
        known = self._sampled.system.signals
        padded = np.column_stack([self._extended, np.full(len(self._extended), np.nan)])
        return padded[:, [known.index(name) if name in known else -1 for name in names]]


def check_plant(plant: Model, known: Model) -> int:
    """Whether a controller for the known model can drive the plant; return the plant's steps in one of its own."""
    if not set(known.states) <= set(plant.states) or set(known.inputs) != set(plant.inputs):
        raise SymplantError(
            f"the plant needs the controller's states {known.states} and inputs {known.inputs}, "
            f"and has {plant.states} and {plant.inputs}"
        )
    ratio = known.dt / plant.dt if known.dt and plant.dt else 1
    if abs(ratio - round(ratio)) > 0.01 * ratio:
        raise SymplantError(f"a step of the controller is {ratio:.4g} steps of the plant, and must be a whole number")
    return round(ratio)


def check_size(runs: int, steps: int) -> None:
    check_count("steps", steps, 1, MAX_STEPS)
    if runs * steps > MAX_SAMPLES:
        raise SymplantError(f"{runs:,} runs of {steps:,} steps are over the limit of {MAX_SAMPLES:,} samples")


def checked_starts(starts: ArrayLike, names: tuple[str, ...]) -> Floats:
    rows = np.asarray(starts, np.float64)
    has_shape = rows.shape[-1:] == (len(names),) or (len(names) == 1 and rows.ndim <= 1)
    if not has_shape or not rows.size or not np.isfinite(rows).all():
        raise SymplantError(
            f"starts has the shape {rows.shape}; it needs one or more rows of finite values for {names}"
        )
    return rows.reshape(-1, len(names))
