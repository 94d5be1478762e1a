"""Value functions for the pendulum.

    python control_pendulum.py [baselines|bang-bang|value|policy|direct] [SEEDS] [PARAMETERS] [JOBS]

Grids and the network are designed on the true model, the formulas on the model that the demo learns. All run
on the true pendulum.
"""

import itertools
import sys
import time
import timeit
import tomllib
import warnings
from functools import partial

import numpy as np
from sklearn.neural_network import MLPRegressor

import symplant
from symplant.control.axes import mesh
from symplant.control.probing import prepare
from symplant.control.symbolic.arena import Arena
from symplant.control.symbolic.fitting import weights_of
from symplant.expr import call, number, total
from symplant.systems.pendulum import SWING_UP, VOLTS, pendulum, swinging_log

STARTS = mesh([np.linspace(0, 2 * np.pi, 24, endpoint=False), np.linspace(-24, 24, 17)])
HIDDEN = 50  # units of the network, which makes 201 parameters


def task(points=None):
    table = tomllib.loads(SWING_UP)
    for state in table["states"].values():
        state |= {"points": points} if points else {}
    return table


def report(label, design):
    wall, cpu = time.perf_counter(), time.process_time()
    policy = design()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    outcome, state = policy.evaluate(pendulum(), STARTS), np.array([1.0, 2.0])
    microseconds = 1e3 * min(timeit.repeat(lambda: policy(state), number=1000, repeat=5))
    print(
        f"{label:16} return {outcome.mean_return:.4f}  up {outcome.reached.sum()}/{len(STARTS)}  "
        f"{policy.parameters:6} parameters  {wall:5.1f} s  {cpu:5.1f} CPU s  {microseconds:.1f} us a call",
        flush=True,
    )
    return outcome.mean_return


def network_policy(seed):
    """Fitted value iteration with the samples, targets and choice of iterate that `value` has."""
    arena, random = Arena(prepare(pendulum(), task()), seed), np.random.default_rng(seed)
    axes, formula, iterates = arena.process.axes, number(0), []
    network = MLPRegressor(
        hidden_layer_sizes=(HIDDEN,),
        activation="tanh",
        solver="lbfgs",
        max_iter=300,
        warm_start=True,
        random_state=seed,
    )
    scaled = [(axis.leaf - axis.focus) * (4 / axis.width) for axis in axes]
    focus, widths = np.transpose([(axis.focus, axis.width) for axis in axes])
    for _ in range(16):
        states = arena.samples(1000, arena.visits(formula, random), random)
        targets = arena.backup(formula, states, 6)
        network.fit((states - focus) * (4 / widths), targets, weights_of(targets))
        (inner, outer), (biases, offset) = network.coefs_, network.intercepts_
        units = [call("tanh", scaled[0] * a + scaled[1] * b + c) for a, b, c in zip(*inner, biases, strict=True)]
        formula = total(unit * weight for unit, weight in zip(units, outer[:, 0], strict=True)) + offset[0]
        iterates.append(formula)
    return symplant.Policy(arena.process, max(iterates, key=arena.score), "network")


def bang_bang_steps():
    """The fewest steps from hanging into the goal, over all sequences of full voltage either way."""
    plant, states = pendulum(), np.zeros((1, 2))
    for step in itertools.count(1):
        # By symmetry the first push can be the positive one.
        states = np.vstack([plant.step(states, [volts]) for volts in (VOLTS, -VOLTS)[:step]])
        if np.any((abs(states[:, 0] % (2 * np.pi) - np.pi) <= 0.1) & (abs(states[:, 1]) <= 2)):
            return step
    return None


def main(part="baselines", seeds="10", parameters="89", jobs="-1"):
    if part == "baselines":
        for points in (31, None, 301):
            report(
                f"grid {points or 'default'}",
                lambda points=points: symplant.design_controller(pendulum(), task(points)),
            )
        for seed in range(min(int(seeds), 3)):
            report(f"network, seed {seed}", lambda seed=seed: network_policy(seed))
    elif part == "bang-bang":
        timed = {key: value for key, value in task().items() if key != "reward"}
        print("bang-bang", bang_bang_steps(), "steps")
        for method in ("fuzzy", "value"):
            outcome = symplant.design_controller(pendulum(), timed, method).evaluate(starts=[0, 0])
            print(method, outcome.steps_to_goal[0], "steps")
    else:
        returns = []
        for seed in range(int(seeds)):
            model = symplant.fit(swinging_log(seed=seed), order=1, seed=seed, jobs=int(jobs))
            design = partial(symplant.design_controller, model, task(), part, seed, int(parameters), jobs=int(jobs))
            returns.append(report(f"{part}, seed {seed}", design))
        print(f"median return {np.median(returns):.4f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
