"""What the symbolic search adds to `fit`, on machines with a hidden state and a term that is not on the list of curves.

    python benchmarks/evolved_terms.py [MACHINE...] [--seeds N] [--method NAME] [--show]

Each is fitted on defaults, and again with no term evolved. The error is that of benchmarks/families.py.
"""

import argparse
import warnings
from statistics import geometric_mean, median
from unittest.mock import patch

import numpy as np
from families import Machine, record

import symplant

_LAG = "rate(h) = (u - h)/0.4"
MACHINES = {
    "cogging": Machine(["rate(x) = 2*h - x - 0.5*sin(5*x)", _LAG], ["x"]),
    "magnet": Machine(["rate(x) = v", "rate(v) = 4*u - 3*x - v - 3*x/(1 + 9*x**2)"], ["x"]),
    "inhibition": Machine(["rate(x) = 2*h/(1 + 4*x**2) - x", _LAG], ["x"]),
    "resonant gain": Machine(["rate(x) = h + exp(-20*h**2) - x", _LAG], ["x"]),
    "crank": Machine(["rate(x) = 2*h*cos(1.2*x) - 0.5*x", _LAG], ["x"]),
    "valve": Machine(["rate(x) = h*sqrt(max(1.2 - x, 0)) - 0.3*x", _LAG], ["x"]),
}


def trial(name, seed, method, is_shown):
    random = np.random.default_rng(seed)
    log, fresh = record(MACHINES[name], random, 0.005), record(MACHINES[name], random, 0.0)
    model = symplant.fit(log, seed=seed, jobs=1, method=method)
    share = model.evaluate(fresh, 200, 60).n_step["x"] / fresh["x"].std()
    if is_shown:
        print(f"{name} {seed}: {share:.2%}", model, "", sep="\n")
    return np.nan_to_num(share, nan=np.inf), len(model.constants)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MACHINE")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--method", default="sngp")
    parser.add_argument("--show", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| machine | error | constants | without evolution | constants |")
    ratios = []
    for name in arguments.names or MACHINES:
        runs = [[trial(name, seed, arguments.method, arguments.show) for seed in range(arguments.seeds)]]
        with (
            patch("symplant.identification.climbing.evolved_terms", return_value=[]),
            patch("symplant.identification.climbing.proposed", return_value=([], [])),
        ):
            runs.append([trial(name, seed, arguments.method, arguments.show) for seed in range(arguments.seeds)])
        ratios += [evolved[0] / listed[0] for evolved, listed in zip(*runs, strict=True)]
        cells = [f"{median(run[0] for run in each):.2%} | {median(run[1] for run in each):g}" for each in runs]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print(f"the error over that without evolution, in the geometric mean: {geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
