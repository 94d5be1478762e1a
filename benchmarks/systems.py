"""The default model of each measured system: its time, size and error, and the test data that its 90% band holds.

    python benchmarks/systems.py DATA [CASE...] [--seeds N]

DATA holds cases.toml and systems/. Errors are over the windows that each case names.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
import tomllib
import warnings
from pathlib import Path
from statistics import median

import pandas as pd

import symplant


def run_case(case, data, seed, path):
    folder = data / case["folder"]
    options = [*shlex.split(case["options"]), "--trajectory", "trajectory", "--seed", str(seed), "-o", path]
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "symplant", "fit", folder / "train.csv", *options], check=True, capture_output=True
    )
    seconds, model = time.perf_counter() - started, symplant.load(path)
    test, horizon = pd.read_csv(folder / "test.csv"), case.get("horizon", 10**9)
    result = model.evaluate(test, horizon, case["warmup"])
    figures = {"seconds": seconds, "constants": len(model.constants)}
    for key in case["rmse"]:
        state, _, trajectory = key.partition("@")
        rows = test[test["trajectory"] == trajectory] if trajectory else test
        figures[f"RMSE {key}"] = model.evaluate(rows, horizon, case["warmup"]).n_step[state]
    return figures | {f"in band {state}": share for state, share in result.band_coverage.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    cases = tomllib.loads((arguments.data / "cases.toml").read_text())
    warnings.simplefilter("ignore")
    for name in arguments.names or cases:
        with tempfile.TemporaryDirectory() as folder:
            runs = [
                run_case(cases[name], arguments.data, seed, Path(folder, "m.json")) for seed in range(arguments.seeds)
            ]
        for key in runs[0]:
            figures = [run[key] for run in runs]
            print(f"{name:20} {key:36} median {median(figures):<10.3g} largest {max(figures):.3g}", flush=True)


if __name__ == "__main__":
    main()
