"""Following the successive targets of value iteration: warm starts against restarts.

    python benchmarks/tracking.py [--method sngp mggp] [--work 0.3] [--seeds 3]

The targets are the first 30 iterates of V-iteration on a grid, for the pendulum's swing-up, so every method sees
the same ones. A warm start gets a share of the restart's work for each target, the first one included. Errors are
compared on every fifth target, at states that the search has not seen. Time is CPU time.
"""

import argparse
import time
from statistics import geometric_mean

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from symplant.search import Budget, Problem, search
from symplant.systems.pendulum import VOLTS, pendulum

ITERATIONS, SCORED_EVERY = 30, 5
TRAINING, TESTING = 500, 2000
DISCOUNT, TOP_SPEED = 0.95, 30.0
SHARES = (1 / 3, 1 / 10, 1 / 30)


def value_iterates():
    knots = np.linspace(0, 2 * np.pi, 41), np.linspace(-TOP_SPEED, TOP_SPEED, 41)
    states = np.stack(np.meshgrid(*knots, indexing="ij"), axis=-1).reshape(-1, 2)
    voltages, model = np.linspace(-VOLTS, VOLTS, 11), pendulum()
    reached = np.array([model.step(states, np.full((len(states), 1), voltage)) for voltage in voltages])
    reached = np.stack([reached[..., 0] % (2 * np.pi), reached[..., 1].clip(-TOP_SPEED, TOP_SPEED)], axis=-1)
    rewards = -0.5 * np.abs(states[:, 0] - np.pi) - 0.01 * np.abs(states[:, 1]) - 0.05 * np.abs(voltages)[:, None]
    value = RegularGridInterpolator(knots, np.zeros((41, 41)))
    for _ in range(ITERATIONS):
        value = RegularGridInterpolator(knots, np.max(rewards + DISCOUNT * value(reached), axis=0).reshape(41, 41))
        yield value


def follow(values, method, work, seed, is_warm):
    """The errors on the scored targets, relative to their deviation, and the CPU time for one target."""
    states = np.random.default_rng(seed).uniform((0, -TOP_SPEED), (2 * np.pi, TOP_SPEED), (TRAINING + TESTING, 2))
    points = (states - (np.pi, 0)).T
    state, errors, times = None, [], []
    for iteration, value in enumerate(values, 1):
        is_scored = iteration % SCORED_EVERY == 0
        if is_warm or is_scored:
            target, started = value(states), time.process_time()
            problem = Problem.regression(points[:, :TRAINING], target[:TRAINING])
            front, state = search(problem, state if is_warm else None, Budget(work), (seed, iteration), method)
            times.append(time.process_time() - started)
        if is_scored:
            errors.append(np.sqrt(np.mean((front.best(points) - target)[TRAINING:] ** 2)) / target.std())
    return geometric_mean(errors), np.mean(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", nargs="+", default=["sngp", "mggp"])
    parser.add_argument("--work", type=float, default=0.3, help="of a restart, in rough seconds")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    values = list(value_iterates())

    def measured(method, share, is_warm):
        runs = [follow(values, method, share * arguments.work, seed, is_warm) for seed in range(arguments.seeds)]
        return [geometric_mean(column) for column in zip(*runs, strict=True)]

    for method in arguments.method:
        search(Problem.regression(np.eye(2), np.ones(2)), budget=Budget(0.0), method=method)  # compiles
        restart_error, restart_time = measured(method, 1, False)
        print(f"{method}, restarts: error {restart_error:.4f} in {restart_time:.3f} s a target")
        for share in SHARES:
            error, seconds = measured(method, share, True)
            print(f"  warm: {error / restart_error:.2f} of that error in {seconds / restart_time:.2f} of the time")


if __name__ == "__main__":
    main()
