"""What a second core gains: each job's time on one core over its time on two, the best of a few tries of each.

    python benchmarks/cores.py DATA [JOB...] [--tries N]

DATA holds systems/. The jobs are calls from Python, so start-up is left out, but for those that begin with $.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import tomllib
import warnings
from pathlib import Path

from scaling import SIZES, Case

import symplant
from symplant.systems.parking import PARKING
from symplant.systems.pendulum import SWING_UP, pendulum
from symplant.systems.robot import random_log, robot

BEBOP = {"states": "vx,vy,vz,roll,pitch,yaw", "inputs": "roll_cmd,pitch_cmd,vz_cmd,yaw_rate_cmd", "angles": "yaw"}
TURTLEBOT = {"states": "x,y,phi", "inputs": "v_f,v_a", "angles": "phi"}


def jobs_on(data, folder):
    def measured(name, **roles):
        return symplant.read(data / "systems" / name / "train.csv", trajectory="trajectory", **roles)

    def command(jobs):
        flags = [f"--{role}={names}" for role, names in (BEBOP | {"trajectory": "trajectory", "jobs": jobs}).items()]
        words = [sys.executable, "-m", "symplant", "fit", data / "systems/bebop2/train.csv", *flags]
        subprocess.run(words, check=True, capture_output=True)

    turtlebot, bebop = measured("turtlebot", **TURTLEBOT), measured("bebop2", **BEBOP)
    silverbox, noisy = measured("silverbox", states="v_out", inputs="v_in"), random_log(600, noise=0.002, hold=5)
    usual, wide = (Case(SIZES[size], 0, None, folder / size).log for size in ("usual", "states"))
    swing_up, parking = tomllib.loads(SWING_UP), tomllib.loads(PARKING)
    return {
        "SymbolicRegressor": lambda jobs: symplant.SymbolicRegressor(n_jobs=jobs).fit(bebop.states, bebop.inputs[:, 0]),
        "control, value": lambda jobs: symplant.design_controller(pendulum(), swing_up, "value", jobs=jobs),
        "control, fuzzy": lambda jobs: symplant.design_controller(robot(), parking, "fuzzy", jobs=jobs),
        "compare": lambda jobs: symplant.compare(noisy, order=1, ni=5, jobs=jobs),
        "fit, 24 samples": lambda jobs: symplant.fit(noisy, order=1, samples=24, jobs=jobs),
        "fit, 3 states": lambda jobs: symplant.fit(usual, jobs=jobs),
        "fit, 30 states": lambda jobs: symplant.fit(wide, order=1, jobs=jobs),
        "fit, TurtleBot": lambda jobs: symplant.fit(turtlebot, order=1, jobs=jobs),
        "fit, TurtleBot, effort 10": lambda jobs: symplant.fit(turtlebot, order=1, effort=10, jobs=jobs),
        "fit, Silverbox": lambda jobs: symplant.fit(silverbox, jobs=jobs),
        "fit, Bebop 2": lambda jobs: symplant.fit(bebop, jobs=jobs),
        "$ fit, Bebop 2": command,
    }


def seconds(job, cores):
    started = time.perf_counter()
    job(cores)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=[""], metavar="JOB")
    parser.add_argument("--tries", type=int, default=2)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for name, job in jobs_on(arguments.data, Path(folder)).items():
            if name.startswith(tuple(arguments.names)):
                tries = [[seconds(job, cores) for cores in (2, 1)] for _ in range(arguments.tries)]
                two, one = map(min, zip(*tries, strict=True))
                print(f"| {name} | {one:.1f} | {two:.1f} | {one / two:.2f} |", flush=True)


if __name__ == "__main__":
    main()
