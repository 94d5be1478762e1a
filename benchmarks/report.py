"""The time and size of a report on a million rows, and a real drone's pitch from a bag in one command.

    python benchmarks/report.py DATA

DATA holds logs/bebop2_real_pitch.bag and systems/bebop2/test.csv. The status is 1 if a figure is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.compute
import pyarrow.csv

import symplant
from symplant.systems.robot import random_log

MOST_SECONDS, MOST_MEGABYTES, MOST_RADIANS = 10, 5, 0.03


def command(*arguments):
    subprocess.run([sys.executable, "-m", "symplant", *map(str, arguments)], check=True)


def long_report(folder):
    """The whole command is timed, with start-up and reading the CSV file."""
    symplant.fit(random_log(1_000, noise=0.001)).save(folder / "robot.json")
    random_log(1_000, seed=1, noise=0.001).write_csv(folder / "short.csv")
    random_log(1_000_000, seed=1, noise=0.001).write_csv(folder / "long.csv")
    command("report", folder / "robot.json", folder / "short.csv", "-o", folder / "report.html")  # fills the caches
    started, used = time.perf_counter(), sum(os.times()[2:4])
    command("report", folder / "robot.json", folder / "long.csv", "-o", folder / "report.html")
    seconds, processor = time.perf_counter() - started, sum(os.times()[2:4]) - used
    megabytes = (folder / "report.html").stat().st_size / 1e6
    print(f"report on a million rows: {seconds:.1f} s ({processor:.1f} s of processor time), {megabytes:.2f} MB")
    return seconds < MOST_SECONDS and megabytes < MOST_MEGABYTES


def drone_pitch(data, folder):
    command(
        *("fit", data / "logs/bebop2_real_pitch.bag", "--states", "pitch=/Bebop4/pose.pose.orientation.pitch"),
        *("--inputs", "pitch_cmd=/q4/real/cmd_vel.linear.x*0.20944", "-o", folder / "pitch.json"),
    )
    flights = pyarrow.csv.read_csv(data / "systems/bebop2/test.csv")
    flight = flights.filter(pyarrow.compute.field("trajectory") == "pitch_2")
    signals = {name: flight[name].to_numpy() for name in ("pitch", "pitch_cmd")}
    model = symplant.load(folder / "pitch.json")
    misses = (model.simulate(signals)[:, 0] - signals["pitch"])[model.equations.history_rows :]
    error = np.sqrt(np.mean(misses**2))
    print(f"free run of the flight pitch_2: RMSE {error:.4f} rad over {len(misses)} rows")
    return error < MOST_RADIANS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not all([drone_pitch(data, Path(folder)), long_report(Path(folder))]))


if __name__ == "__main__":
    main()
