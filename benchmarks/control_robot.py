"""Parking the robot with controllers designed on learnt models. Usage: python control_robot.py [SEEDS]"""

import resource
import sys
import time
import tomllib
import warnings

import numpy as np

import symplant
from symplant.base.tables import aligned
from symplant.control.value.axes import mesh
from symplant.systems.parking import PARKING
from symplant.systems.robot import repetitive_log, robot

STARTS = mesh([np.linspace(0, 1, 4)] * 2 + [np.pi * np.array([-0.5, 0, 0.5, 1])])
HEADER = ["model", "in the box", "within 0.03 m, 0.1 rad", "time to goal", "mean distance", "final error", "s", "CPU s"]


def row(label, model, plant):
    wall, cpu = time.perf_counter(), time.process_time()
    policy = symplant.design_controller(model, tomllib.loads(PARKING))
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    outcome = policy.evaluate(plant, STARTS)
    last = outcome.errors[:, -1]
    near = (np.hypot(last[:, 0], last[:, 1]) <= 0.03) & (last[:, 2] <= 0.1)
    figures = (outcome.time_to_goal, outcome.mean_distance, outcome.final_error, wall, cpu)
    return [label, str(outcome.reached.sum()), str(near.sum()), *(f"{figure:.3g}" for figure in figures)]


def main(seeds=3):
    rows = [HEADER, row("true", robot(), robot())]
    for samples in (24, 12):
        for seed in range(seeds):
            model = symplant.fit(repetitive_log(seed), select="permit", samples=samples, order=1, seed=seed)
            rows.append(row(f"{samples} samples, seed {seed}", model, robot()))
    print(aligned(rows))
    print(f"of {len(STARTS)} starts; peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB")


if __name__ == "__main__":
    warnings.simplefilter("ignore", symplant.SymplantWarning)
    main(*map(int, sys.argv[1:]))
