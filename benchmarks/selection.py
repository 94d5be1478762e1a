"""Sample selection: the figures of docs/benchmarks.md.

    python benchmarks/selection.py DATA [PART ...] [-o DIR]

DATA holds systems/. The parts are permit, few, robot, turtlebot and bebop2; the last three are the paper's
studies, whose curves and plots go to DIR.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np

import symplant
from symplant.systems import robot

PAPER = ["permit", "variance", "coverage", "sequential", "random"]
ROLES = {
    "turtlebot": {"states": "x,y,phi", "inputs": "v_f,v_a", "angles": "phi", "dt": 0.2},
    "bebop2": {
        "states": "vx,vy,vz,roll,pitch,yaw",
        "inputs": "roll_cmd,pitch_cmd,vz_cmd,yaw_rate_cmd",
        "angles": "yaw",
        "dt": 0.05,
    },
}


def real(data, name, part):
    return symplant.read(data / "systems" / name / f"{part}.csv", **ROLES[name], trajectory="trajectory")


def permit(arguments):
    errors = []
    for seed in range(arguments.seeds):
        options = {"order": 1, "nr": 10, "ni": 16, "holdout": "end", "seed": seed}
        errors.append(symplant.compare(robot.repetitive_log(seed), "permit", **options).curves["permit"]["x"].median)
    at = np.median(errors, axis=0)
    print(f"permit, median RMSE of x on held-aside samples: {at[7]:.2g} m at 12 samples, {at[15]:.2g} m at 20")


def few(arguments):
    train, test = (real(arguments.data, "turtlebot", part) for part in ("train", "test"))

    def error(seeds, **options):
        models = (symplant.fit(train, order=1, seed=seed, **options) for seed in range(seeds))
        return np.median([np.exp(np.log(list(m.evaluate(test, 1).one_step.values())).mean()) for m in models])

    whole = error(arguments.seeds, select="all")
    print(f"TurtleBot, one-step test RMSE, geometric mean over the states; all 447 samples: {whole:.4g}")
    for method in ("gain", "permit", "coverage", "random"):
        print(f"  24 by {method}: {error(arguments.seeds, select=method, samples=24) / whole:.3f} times that")


def study(name, arguments, log, methods, **options):
    start, cpu = time.perf_counter(), time.process_time()
    result = symplant.compare(log, methods, **options)
    runs = sum(curve.errors.size for curves in result.curves.values() for curve in curves.values())
    print(f"{name}: {runs:,} runs in {time.perf_counter() - start:.0f} s, {time.process_time() - cpu:.0f} s of CPU")
    print(result)
    result.save(arguments.output / name)


def robot_study(arguments):
    study("robot", arguments, robot.repetitive_log(), PAPER, order=1, nr=50, ni=50, holdout="end")


def turtlebot(arguments):
    train, test = (real(arguments.data, "turtlebot", part) for part in ("train", "test"))
    study("turtlebot", arguments, train, None, test=test, order=1, nr=arguments.runs, ni=50, holdout="end")


def bebop2(arguments):
    train, test = (real(arguments.data, "bebop2", part) for part in ("train", "test"))
    order = "vx=1,vy=1,vz=2,roll=2,pitch=2,yaw=2"
    study("bebop2", arguments, train, None, test=test, order=order, nr=10, ni=25)


def main():
    parts = {"permit": permit, "few": few, "robot": robot_study, "turtlebot": turtlebot, "bebop2": bebop2}
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--runs", type=int, default=50, help="in each iteration of the TurtleBot study")
    parser.add_argument("-o", "--output", type=Path, default=Path("symplant-compare"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", symplant.SymplantWarning)
    symplant.fit(robot.random_log(50), order=1, samples=5)  # compiles
    for part in arguments.parts:
        parts[part](arguments)


if __name__ == "__main__":
    main()
