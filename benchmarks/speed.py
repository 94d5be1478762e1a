"""What a user waits for: the demo, whole commands, and simulation beside SysIdentPy.

    python benchmarks/speed.py DATA [--peer]

DATA holds systems/. --peer needs sysidentpy.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from pathlib import Path

import numpy as np

import symplant


def command(*arguments, cache):
    """Seconds and peak megabytes of one whole process."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "symplant", *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"SYMPLANT_CACHE": str(cache)},
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return f"{time.perf_counter() - started:.2f} s, {usage.ru_maxrss / 1024:.0f} MB"


def steps_per_second(simulate, rows):
    simulate()
    return rows / min(timeit.repeat(simulate, number=1, repeat=3))


def sysidentpy_rate(train, test, terms):
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS

    model = FROLS(ylag=3, xlag=3, order_selection=False, n_terms=terms, basis_function=Polynomial(degree=3))
    model.fit(X=train.inputs[:10_000], y=train.states[:10_000])
    return steps_per_second(lambda: model.predict(X=test.inputs[:20_000], y=test.states[:3]), 20_000)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer", action="store_true")
    arguments = parser.parse_args()
    systems = arguments.data / "systems"
    warnings.simplefilter("ignore")
    roles = {"states": "x,y,phi", "inputs": "v_f,v_a", "angles": "phi", "dt": 0.2, "trajectory": "trajectory"}
    flags = [word for name, value in roles.items() for word in (f"--{name}", value)]
    with tempfile.TemporaryDirectory() as folder:
        cache, path = Path(folder, "kernels"), Path(folder, "model.json")
        print("demo, first time ever:", command("demo", "-o", folder, cache=cache))
        print("demo, after that:", command("demo", "-o", folder, cache=cache))
        print("--help:", command("--help", cache=cache))
        for label in ("fit, first time after the demo:", "fit, after that:"):
            print(label, command("fit", systems / "turtlebot/train.csv", *flags, "--order", 1, "-o", path, cache=cache))
        print("evaluate:", command("evaluate", path, systems / "turtlebot/test.csv", cache=cache))
        model = symplant.load(path)
    random, rows = np.random.default_rng(0), 1_000_000
    plan = symplant.Log(np.zeros((rows, 3)), inputs=random.uniform([0.05, -0.9], [0.3, 0.9], (rows, 2)))
    plan.roles = model.roles
    print(
        f"TurtleBot simulate: {steps_per_second(lambda: model.simulate(plan), rows) / 1e6:.1f} million steps a second"
    )
    state, inputs = np.zeros(3), np.ones(2)
    print(
        f"step: {min(timeit.repeat(lambda: model.step(state, inputs), number=10_000, repeat=3)) * 100:.1f} microseconds"
    )
    train, test = (
        symplant.read(systems / f"silverbox/{part}.csv", "v_out", "v_in", trajectory="trajectory")
        for part in ("train", "test")
    )
    model = symplant.fit(train)
    rate, terms = steps_per_second(lambda: model.simulate(test), len(test)), model.equations.term_count
    peer = f", {rate / sysidentpy_rate(train, test, terms):.0f} times SysIdentPy's" if arguments.peer else ""
    print(f"Silverbox simulate, {terms} terms: {rate / 1e6:.1f} million steps a second{peer}")


if __name__ == "__main__":
    main()
