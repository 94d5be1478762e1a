"""`fit` on defaults, on random machines that integrate, run under a controller, or are unstable without one.

    python benchmarks/families.py [FAMILY...] [--count N] [--first N] [--show]

The error is the RMSE over windows of a fresh log without noise, as a share of the deviation, for the worst output.
A model is accurate under 3%, and useless over 15%.
"""

import argparse
import time
import warnings
from statistics import median
from typing import NamedTuple

import numpy as np

import symplant
from symplant.systems.plant import random_steps

ROWS, DT = 2_000, 0.05


class Machine(NamedTuple):
    equations: list
    measured: list
    horizon: int = 200
    gains: tuple = ()  # of its controller, on the first state's error, that error's integral, and the second state
    load: float = 0.0  # the deviation of a slow one at the input


def drive(random):
    """A curve of the input."""
    level = random.uniform(0.5, 0.8)
    return random.choice(["u", f"tanh(u/{level})", f"min(max(u, -{level}), {level})", f"(u + {level / 4}*u**2)"])


def integrating(random):
    lag, drag = random.uniform(0.2, 1), random.uniform(0, 1)
    return Machine(["rate(x) = v", f"rate(v) = ({drive(random)} - v - {drag}*v*abs(v))/{lag}"], ["x"], 100)


def filling(random):
    late, lag = random.uniform(0.1, 0.6), random.uniform(0.2, 1)
    flow = drive(random).replace("u", f"delay(u, {late})")
    return Machine(["rate(x) = q", f"rate(q) = ({flow} - q)/{lag}"], ["x"], 100, (0.5, 0.05, 0.0))


def regulated(random):
    slow, quick, bend = random.uniform(1, 3), random.uniform(0.2, 0.6), random.uniform(0, 0.5)
    equations = [f"rate(x) = (2*h - x - {bend}*x**3)/{slow}", f"rate(h) = ({drive(random)} - h)/{quick}"]
    return Machine(equations, ["x"], 200, (1.0, 0.6, 0.0), random.choice([0.0, 0.05]))


def toppling(random):
    pull, damping = random.uniform(4, 12), random.uniform(0.1, 1)
    equations = ["rate(x) = v", f"rate(v) = {pull}*(sin(x) + u) - {damping}*v"]
    return Machine(equations, ["x", "v"][: random.integers(1, 3)], 10, (2.5, 0.5, 0.7))


def igniting(random):
    heat, lag = random.uniform(0.5, 1.2), random.uniform(0.1, 0.25)
    equations = [f"rate(x) = {heat}*(exp(0.6*x) - 1) + 2*h", f"rate(h) = (u - h)/{lag}"]
    return Machine(equations, ["x"], 15, (2.5, 0.5, 0.0))


def mixing(random):
    decay, lag = random.uniform(0.2, 0.8), random.uniform(0.2, 0.8)
    equations = [f"rate(x) = (c - x)/{lag}", f"rate(c) = (u + 1.2)*(1 - c) - {decay}*c**{random.integers(1, 3)}"]
    return Machine(equations, ["x"])


FAMILIES = {family.__name__: family for family in (integrating, filling, regulated, toppling, igniting, mixing)}


def record(machine, random, noise):
    """`noise` is a share of the goals' range. A controller sees it too."""
    hidden = [line[5] for line in machine.equations if line[5] not in machine.measured]
    plant = symplant.Model.from_equations(machine.equations, machine.measured, "u", dt=DT, hidden=hidden)
    state, integral, load, rows = np.zeros(len(plant.extended_state)), 0.0, 0.0, []
    for goal in random_steps(ROWS, -1, 1, 60 if machine.gains else 25, random)[:, 0]:
        readings, applied = state[:2] + noise * random.standard_normal(2), goal
        if machine.gains:
            integral += DT * (goal - readings[0])
            applied = np.dot(machine.gains, [goal - readings[0], integral, -readings[1]])
        load = 0.98 * load + 0.2 * machine.load * bool(noise) * random.standard_normal()
        rows.append([*readings[: len(machine.measured)], applied])
        state = plant.step(state, [applied + load])
    return symplant.Log(np.array(rows), states=machine.measured, inputs="u", dt=DT)


def trial(family, number, is_shown):
    random = np.random.default_rng([list(FAMILIES).index(family), number])
    machine = FAMILIES[family](random)
    log, fresh = record(machine, random, random.choice([0.002, 0.01])), record(machine, random, 0.0)
    started = time.process_time()
    model = symplant.fit(log, seed=number, jobs=1)
    seconds, errors = time.process_time() - started, model.evaluate(fresh, machine.horizon, 60).n_step
    share = np.nan_to_num(max(errors[name] / fresh[name].std() for name in errors), nan=np.inf)
    if is_shown:
        print(f"{family} {number}: {share:.1%}", *machine.equations, "found:", model, "", sep="\n")
    return share, len(model.constants), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY")
    parser.add_argument("--count", type=int, default=5)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--show", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| family | accurate | useless | median error | worst | most constants | median CPU s |")
    for family in arguments.families or FAMILIES:
        numbers = range(arguments.first, arguments.first + arguments.count)
        shares, sizes, seconds = zip(*(trial(family, number, arguments.show) for number in numbers), strict=True)
        counts = f"{sum(share < 0.03 for share in shares)} of {len(shares)} | {sum(share > 0.15 for share in shares)}"
        errors = f"{median(shares):.1%} | {max(shares):.1%}"
        print(f"| {family} | {counts} | {errors} | {max(sizes)} | {median(seconds):.1f} |", flush=True)


if __name__ == "__main__":
    main()
