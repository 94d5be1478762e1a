"""`symplant fit` on a long CSV of the simulated robot with sensor noise: time, memory and error.

    python benchmarks/long_logs.py [ROWS ...] [--order N]

The files are written to a temporary folder, at about 50 bytes a row.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import symplant
from symplant.systems import robot

ROLES = "--states x,y,phi --inputs v_f,v_a --angles phi --dt 0.2"
NOISE = 0.002


def write(path, rows):
    log = robot.random_log(rows, noise=NOISE)
    log.with_values(np.round(log.states, 5), np.round(log.inputs, 5)).write_csv(path)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("rows", nargs="*", type=int, default=[1_000_000, 10_000_000])
    parser.add_argument("--order", default="auto")
    parser.add_argument("--write", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.write:
        return write(arguments.write, arguments.rows[0])
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            log, model = Path(folder, "log.csv"), Path(folder, "model.json")
            # A child's peak memory starts from its parent's, so the parent never holds the log.
            subprocess.run([sys.executable, __file__, str(rows), "--write", log], check=True)
            command = [sys.executable, "-m", "symplant", "fit", log, *ROLES.split(), "--order", arguments.order]
            start = time.perf_counter()
            with subprocess.Popen([*command, "-o", model], stdout=subprocess.DEVNULL) as process:
                usage = os.wait4(process.pid, 0)[2]
            seconds = time.perf_counter() - start
            error = symplant.load(model).evaluate(robot.random_log(2000, 1), 25).n_step["x"]
        print(
            f"{rows:,} rows: {seconds:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, "
            f"{usage.ru_maxrss / 1024:.0f} MB; RMSE of x over 25 steps of exact data {error:.2g} m"
        )


if __name__ == "__main__":
    main()
