"""Value functions for the pendulum.

    python control_pendulum.py [grids|bang-bang|value|policy|direct|network|formula|mpc] [SEEDS] [PARAMETERS] [JOBS]

All are designed on the true pendulum, and run on it. No grid stands behind a formula or the network.
"""

import itertools
import sys
import time
import timeit
import tomllib
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array, eye_array, vstack

import symplant
from symplant.control.value.axes import mesh
from symplant.control.value.probing import prepare
from symplant.control.value.symbolic.fitting import Fitter, Iterate
from symplant.control.value.symbolic.iteration import symbolic_value
from symplant.expr import call, number, total
from symplant.expr.fusing import fused_program
from symplant.systems.pendulum import SWING_UP, VOLTS, pendulum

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


@dataclass(frozen=True, eq=False)
class Network(Iterate):
    weights: np.ndarray = None
    formula: object = number(0)


class NetworkFitter(Fitter):
    """In the place of the search. The network gets the same rows, iterations and choice of iterate as a formula."""

    def candidates(self, problem, start, work, random):
        rows, count = problem.rows, problem.points.shape[1]
        sums = csr_array((rows.factors, rows.places, rows.starts), shape=(len(rows.starts) - 1, count))
        matrix = vstack([eye_array(rows.plain, count), sums]).multiply(rows.scale[:, None]).tocsr()
        scales = np.array([4 / axis.width for axis in self.axes])
        inputs = np.vstack([problem.points * scales[:, None], np.ones(count)])

        def parts(weights):
            return weights[: 3 * HIDDEN].reshape(HIDDEN, 3), weights[3 * HIDDEN : -1], weights[-1]

        def loss(weights):
            inner, outer, offset = parts(weights)
            units = np.tanh(inner @ inputs)
            errors = matrix @ (outer @ units + offset) - rows.scale * rows.target
            pulls = matrix.T @ errors
            slopes = outer[:, None] * ((1 - units**2) @ (pulls * inputs).T)
            return errors @ errors / 2, np.concatenate([slopes.ravel(), units @ pulls, [pulls.sum()]])

        first = getattr(start, "weights", np.append(random.normal(size=3 * HIDDEN), np.zeros(HIDDEN + 1)))
        weights = minimize(loss, first, jac=True, method="L-BFGS-B", options={"maxiter": 200}).x
        (inner, outer, offset), errors = parts(weights), [axis.leaf - axis.focus for axis in self.axes]
        units = [call("tanh", errors[0] * (a * scales[0]) + errors[1] * (b * scales[1]) + c) for a, b, c in inner]
        formula = total(unit * weight for unit, weight in zip(units, outer, strict=True)) + offset
        return [Network(fused_program([formula], [axis.leaf for axis in self.axes]), weights=weights, formula=formula)]

    def expression(self, iterate):
        return iterate.formula


def network_policy(seed, jobs):
    process = prepare(pendulum(), task())
    return symplant.Policy(
        process, symbolic_value(process, "value", NetworkFitter(process.axes, 0), 1, seed, jobs), "network"
    )


def terminal_costs():
    """A horizon of 5 steps is a quarter of a swing-up."""
    table = {key: value for key, value in task().items() if key in ("states", "inputs")} | {"horizon": 5}
    for terminal in ("none", "lqr", "value"):
        design = symplant.design_controller(pendulum(), table | {"terminal": terminal}, "mpc")
        errors = np.abs(design.evaluate(pendulum(), STARTS, 200).errors["angle"][:, 80:100])
        print(f"terminal {terminal:6} up {np.sum(errors.max(axis=1) < 0.1)}/{len(STARTS)}")


def bang_bang_steps():
    """The fewest steps from hanging into the goal, over all sequences of full voltage either way."""
    plant, states = pendulum(), np.zeros((1, 2))
    for step in itertools.count(1):
        # By symmetry the first push can be the positive one.
        states = np.vstack([plant.step(states, [volts]) for volts in (VOLTS, -VOLTS)[:step]])
        if np.any((abs(states[:, 0] % (2 * np.pi) - np.pi) <= 0.1) & (abs(states[:, 1]) <= 2)):
            return step
    return None


def main(part="grids", seeds="10", parameters="89", jobs="1"):
    if part == "grids":
        for points in (31, None, 301):
            report(
                f"grid {points or 'default'}",
                partial(symplant.design_controller, pendulum(), task(points), jobs=int(jobs)),
            )
    elif part == "bang-bang":
        timed = {key: value for key, value in task().items() if key != "reward"}
        print("bang-bang", bang_bang_steps(), "steps")
        for method in ("fuzzy", "value"):
            outcome = symplant.design_controller(pendulum(), timed, method, jobs=int(jobs)).evaluate(starts=[0, 0])
            print(method, outcome.steps_to_goal[0], "steps")
    elif part == "mpc":
        terminal_costs()
    else:

        def design(seed):
            if part == "network":
                return network_policy(seed, int(jobs))
            if part == "formula":
                return symplant.distill(symplant.design_controller(pendulum(), task(), jobs=int(jobs)), seed=seed)
            return symplant.design_controller(pendulum(), task(), part, seed, int(parameters), jobs=int(jobs))

        returns = [report(f"{part}, seed {seed}", partial(design, seed)) for seed in range(int(seeds))]
        print(f"median return {np.median(returns):.4f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
