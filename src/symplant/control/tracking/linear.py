"""The plant near its operating point: its linear model, how far and how fast it moves, and what disturbs it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from symplant.base.arrays import Bools, Floats
from symplant.control.tracking.dynamics import Dynamics

USUAL_STEP = 20.0  # of a goal, in tolerances
_STRIDES, _SAMPLES = 20, 16  # a step response is sampled at strides that double, up to 16 million steps
_PROBE_STEPS, _PROBE_SIZE = 300, 0.25  # of simulations; and their inputs' steps, as shares of the ranges
_FLAT = 0.6  # of the response: a tangent that explains less than this would use up most of the gain margin
_INDEPENDENT = 1e-8
_DOUBLINGS = 26


class StepResponse(NamedTuple):
    steps: Floats
    sizes: Floats  # (steps, state): the furthest that half of each input's range has moved each entry by then


@dataclass(frozen=True, eq=False)
class Linear:
    """`next state = A @ state + B @ inputs + E @ disturbances`, about the operating point.

    The columns of measured inputs are zero in B, since no law can move those. They are in F.
    """

    dynamics: Dynamics
    A: Floats
    B: Floats
    E: Floats
    F: Floats

    @classmethod
    def at(cls, dynamics: Dynamics, stages: Floats) -> "Linear":
        """The mean Jacobian over rows of stages."""
        slopes = np.nan_to_num(dynamics.program.jacobian(stages.T), posinf=0.0, neginf=0.0).mean(axis=2)
        size = len(dynamics.state)
        A, forcing, E = np.split(slopes, [size, size + len(dynamics.inputs)], axis=1)
        return cls(dynamics, A, forcing * dynamics.is_set, E, forcing * ~dynamics.is_set)

    def step_response(self, widths: Floats) -> StepResponse:
        power, forced = self.A, self.B * widths / 2
        state, steps, sizes = np.zeros_like(forced), [0.0], [np.zeros(len(forced))]
        # Dead time is crossed in single steps, so that nothing falls between the samples.
        for stride in range(_STRIDES):
            for _ in range(_SAMPLES + len(forced) * (stride == 0)):
                state = power @ state + forced
                steps.append(steps[-1] + 2**stride)
                sizes.append(np.abs(state).sum(axis=1))
            power, forced = power @ power, power @ forced + forced
        largest = np.fmax.accumulate(np.minimum(sizes, 1e100), axis=0)
        return StepResponse(np.array(steps), largest)

    @cached_property
    def is_past_input(self) -> Bools:
        return np.array([leaf.name in self.dynamics.system.inputs for leaf in self.dynamics.state])

    @cached_property
    def poles(self) -> Any:
        return np.linalg.eigvals(self.A[np.ix_(~self.is_past_input, ~self.is_past_input)])

    def with_disturbances(self, names: Sequence[str]) -> "Linear":
        columns = [self.dynamics.disturbed.index(name) for name in names]
        return replace(self, dynamics=replace(self.dynamics, disturbed=tuple(names)), E=self.E[:, columns])


def probe(dynamics: Dynamics, stage: Floats, inputs: Floats) -> Floats:
    """(steps, runs, stage): simulations from a stage, under `inputs` of the shape (steps, runs, inputs)."""
    size = len(dynamics.state)
    stages = np.tile(stage, (*inputs.shape[:2], 1))
    stages[:, :, size : size + inputs.shape[2]] = inputs
    for now, later in zip(stages, stages[1:], strict=False):  # noqa: RUF007  # the rows are views to write into
        later[:, :size] = dynamics.program(now.T).T
    return stages


def linearised(dynamics: Dynamics, stage: Floats, ranges: Floats, goals: list[int], tolerances: Floats) -> Linear:
    """The tangent. At a flat spot, as in a dead zone, it is the mean of the tangents along some step responses."""
    tangent, size, count = Linear.at(dynamics, stage[None]), len(dynamics.state), len(ranges)
    steady = stage[size : size + count]
    changes = np.vstack([np.zeros(count), *(side * _PROBE_SIZE * np.diag(np.ptp(ranges, axis=1)) for side in (1, -1))])
    inputs = np.clip(steady + changes, *ranges.T)
    stages = probe(dynamics, stage, np.tile(inputs, (_PROBE_STEPS, 1, 1)))
    moved = np.abs((stages - stages[:, :1])[..., goals] / tolerances).max(axis=2)
    is_near = (
        np.cumprod(np.roll(moved, 1, axis=0) * (np.arange(_PROBE_STEPS) > 0)[:, None] < USUAL_STEP / 2, axis=0) > 0
    )
    is_near &= np.isfinite(stages).all(axis=2)
    state, expected = np.zeros((len(inputs), size)), np.zeros_like(moved)
    for row in expected[1:]:
        state = state @ tangent.A.T + (inputs - steady) @ tangent.B.T
        row[:] = np.abs(state[:, goals] / tolerances).max(axis=1)
    found, explained = (
        np.where(is_near, own, 0.0).max(axis=0)[1:].reshape(2, count).max(axis=0) for own in (moved, expected)
    )
    is_flat = (found > 1) & (explained < _FLAT * found)
    is_near[:, 0] = False
    return Linear.at(dynamics, stages[is_near]) if is_flat.any() else tangent


def random_spread(dynamics: Dynamics, stage: Floats, ranges: Floats) -> Floats:
    """How far apart random inputs drive each entry of the state. A robot moves sideways so, unlike its tangent."""
    random, runs = np.random.default_rng(0), 16
    levels = random.uniform(ranges[:, 0], ranges[:, 1], (_PROBE_STEPS // 20, runs, len(ranges)))
    states = probe(dynamics, stage, np.repeat(levels, 20, axis=0))[..., : len(dynamics.state)]
    return np.nan_to_num(np.fmax.reduce(np.fmax.reduce(states, axis=1) - np.fmin.reduce(states, axis=1), axis=0))


def with_needed_disturbances(linear: Linear, scales: Floats, held: tuple[str, ...], strong: list[str]) -> Linear:
    """One for each sensor, which is what leaves no offset (Maeder, Borrelli and Morari, Automatica 45, 2009).

    They are tried from the `strong` inputs on, and each is kept if the sensors can tell it from those before it.
    No constant may be added to a quaternion's equations, so one that the inputs drive is disturbed at those.
    """
    system, size = linear.dynamics.system, len(linear.A)
    order, reached = [], set(strong)
    for _ in system.dynamic:
        uses = {
            name: {leaf.name for leaf in system[name].variables()} for name in system.dynamic if name not in reached
        }
        order += [name for name, used in uses.items() if used & reached]
        reached |= set(order)
    order += [name for name in system.dynamic + system.inputs + system.outputs if name not in order]
    table = np.vstack([(linear.A - np.eye(size)) * scales / scales[:, None], np.eye(len(system.states), size)])
    # A hidden state that need not rest is known only from the model, so it cannot stand in for a disturbance.
    table[:, [system.signals.index(name) for name in held if name in system.hidden]] = 0.0
    rows = np.linalg.norm(table, axis=1)
    rows = np.where(rows > _INDEPENDENT, rows, 1.0)[:, None]
    basis, strengths, _ = np.linalg.svd(table / rows, full_matrices=False)
    basis, kept = basis[:, strengths > _INDEPENDENT], list[str]()
    for name in (own for own in order if own not in system.quaternion):
        column = (
            np.append(linear.E[:, linear.dynamics.disturbed.index(name)] / scales, np.zeros(len(system.states)))
            / rows[:, 0]
        )
        new = column - basis @ (basis.T @ column)
        if len(kept) < len(system.states) - bool(system.quaternion) and np.linalg.norm(new) > 1e-5 * np.linalg.norm(
            column
        ):
            basis = np.column_stack([basis, new / np.linalg.norm(new)])
            kept.append(name)
    return linear.with_disturbances(kept)


def riccati(A: Floats, G: Floats, Q: Floats) -> Floats:
    """The solution of `P = Q + A.T @ P @ inv(I + G @ P) @ A`, by doubling (Anderson, 1978).

    It is the cost of a horizon of millions of steps, so unlike a solver that needs a stabilising solution it also has
    an answer where an integrator can be neither moved nor seen.
    """
    for _ in range(_DOUBLINGS):
        try:
            on_a, on_g = np.split(np.linalg.solve(np.eye(len(A)) + G @ Q, np.hstack([A, G])), 2, axis=1)
        except np.linalg.LinAlgError:
            break
        gained = A.T @ Q @ on_a
        if not np.abs(gained).max() < 1e60:
            break
        A, G, Q = A @ on_a, G + A @ on_g @ A.T, Q + (gained + gained.T) / 2
        if np.all(np.diag(gained) <= 1e-10 * np.diag(Q)):
            break
    return Q


def regulator(linear: Linear, weights: Floats, move_weights: Floats, discount: float = 1.0) -> tuple[Floats, Floats]:
    """The gain of the linear-quadratic regulator, and its cost to go after the present state's own cost.

    `weights` are those of the state and then of the inputs.
    """
    size, A, B = len(linear.A), linear.A * discount**0.5, linear.B * discount**0.5
    previous, both = np.eye(size)[linear.dynamics.previous], weights[size:] + move_weights
    both = np.where(linear.dynamics.is_set, both, 1.0)
    carried = (move_weights / both)[:, None] * previous
    own = np.diag(weights[:size]) + previous.T @ (weights[size:, None] * carried)
    cost = riccati(A + B @ carried, B / both @ B.T, own)
    gain = np.linalg.lstsq(np.diag(both) + B.T @ cost @ B, B.T @ cost @ A - move_weights[:, None] * previous, rcond=0)[
        0
    ]
    return gain, cost - np.diag(weights[:size])
