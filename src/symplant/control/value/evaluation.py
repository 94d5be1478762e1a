"""Running a policy in closed loop, and adding up its task's reward."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from symplant.base.arrays import Floats
from symplant.base.workers import spread, worker_count
from symplant.control import closed_loop
from symplant.control.protocol import Plant
from symplant.control.sampled import StateFollower
from symplant.control.value.axes import mesh, scattered
from symplant.control.value.outcome import Outcome
from symplant.control.value.process import Process
from symplant.model.model import Model

_STARTS_BY_AXES = {1: 15, 2: 9, 3: 4, 4: 3}  # on each axis
_SCATTERED_STARTS = 100


def default_starts(process: Process) -> Floats:
    """The task's starts, or else the middles of equal cells; round a circle they begin opposite the goal."""
    axes = process.state_axes
    if process.task.starts:
        return np.array([[start[axis.name] for axis in axes] for start in process.task.starts])
    if len(axes) not in _STARTS_BY_AXES:
        return scattered(axes, _SCATTERED_STARTS, np.random.default_rng(0))
    shares = np.arange(count := _STARTS_BY_AXES[len(axes)]) / count
    return mesh(
        [
            axis.wrapped(axis.focus + axis.width * (shares - 0.5))
            if axis.is_circle
            else axis.low + axis.width * (shares + 0.5 / count)
            for axis in axes
        ]
    )


def evaluate(
    process: Process,
    answers: Callable[[Floats], Floats],
    plant: Plant | None = None,
    starts: ArrayLike | None = None,
    steps: int | None = None,
    jobs: int | None = 1,
) -> Outcome:
    """`answers` gives the inputs for rows of extended states."""
    model, mildest = process.model, process.actions[0]
    steps, driven = process.task.steps if steps is None else steps, model if plant is None else plant
    first = default_starts(process) if starts is None else closed_loop.checked_starts(starts, model.states)
    closed_loop.check_size(len(first), steps)

    def run(share: Floats) -> tuple[Floats, Floats]:
        follow = StateFollower(process.sampled, mildest)

        def control(_: int, states: Floats) -> Floats:
            follow.last_inputs = answers(follow(states))
            return follow.last_inputs

        return closed_loop.run(
            control, closed_loop.simulator(driven, model, share, mildest), share, steps, len(mildest)
        )

    if isinstance(driven, Model):
        runs = spread(run, np.array_split(first, min(worker_count(jobs), len(first))), jobs)
    else:
        # One run after the other, so that the function may be a machine, or a simulator with a memory.
        runs = [run(start[None]) for start in first]
    states, inputs = (np.concatenate(parts) for parts in zip(*runs, strict=True))
    with np.errstate(all="ignore"):
        rewards = process.task_rewards(states[:, :-1].reshape(-1, first.shape[1]), inputs.reshape(-1, inputs.shape[2]))
        returns = rewards.reshape(len(first), steps) @ process.task.discount ** np.arange(steps)
    is_sound = np.isfinite(returns) & np.isfinite(states[:, -1]).all(axis=1)
    seconds = model.dt and process.sampled.seconds
    return Outcome(states, inputs, np.where(is_sound, returns, -np.inf), process.state_axes, seconds)
