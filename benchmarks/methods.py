"""Error against time for the four search methods, beside tuned pyoperon and RILS-ROLS; and what SNGP's parts add.

    python benchmarks/methods.py DATA [--peer] [--seconds 0.1 0.5 2] [--seeds 5]
    python benchmarks/methods.py DATA --parts

DATA holds regression/. Without --peer, which needs pyoperon, Operon's errors are the recorded ones. Those of
RILS-ROLS always are. All runs are on one core.
"""

import argparse
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from regression import RECORDED, load, operon_error, rmse, timed

from symplant.expr.operators import CODES
from symplant.search import METHODS
from symplant.search.sngp.run import SngpRun

RILS_ROLS = dict(zip(RECORDED, (0.0143, 2.35, 0.118, 4.64, 0.749), strict=True))  # test RMSE in 11 s


class Unpartitioned(SngpRun):
    """No head that builds constants, and no tail of shared nodes: operands are variables and the model's parts."""

    head_share = tail_share = 0.0


class Untransformed(SngpRun):
    """No weighted sums inside a term."""

    def __init__(self, problem, space, state):
        space.ledger["allows"][CODES["blend"]] = 0
        super().__init__(problem, space, state)


def median_error(method, sets, seconds, seeds):
    X, y, X_test, y_test = sets
    models = [timed(X, y, seconds, seed, method)[0] for seed in range(seeds)]
    return median(rmse(model, X_test, y_test) for model in models), median(model.size_ for model in models)


def show(label, ratios, ending=""):
    cells = "".join(f"{ratio:8.2f}" for ratio in ratios)
    print(f"{label:22}{cells}  geometric mean {geometric_mean(ratios):.2f}{ending}", flush=True)


def sigmoid_sets():
    """The example for transformed variables in Babuška's lecture on symbolic reinforcement learning."""
    X = np.random.default_rng(0).uniform(-10, 10, (1400, 2))
    y = 0.1 * X.mean(axis=1) + 2 / (1 + np.exp(-X.mean(axis=1)))
    return X[:400], y[:400], X[400:], y[400:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--parts", action="store_true", help="SNGP with and without each of its two extensions")
    parser.add_argument("--method", nargs="+", default=list(METHODS))
    parser.add_argument("--seconds", type=float, nargs="+", default=[0.1, 0.5, 2.0])
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.parts:
        METHODS.update(unpartitioned=Unpartitioned, untransformed=Untransformed)
        arguments.method = ["sngp", "unpartitioned", "untransformed"]
    sets = {name: load(arguments.data, name) for name in RECORDED}
    operon = {
        name: operon_error(*sets[name], arguments.seeds) if arguments.peer else RECORDED[name][0] for name in sets
    }
    print("Median test RMSE over Operon's in 10 s, on", ", ".join(sets))
    show("RILS-ROLS, 11 s", [RILS_ROLS[name] / operon[name] for name in sets])
    for method in arguments.method:
        for seconds in arguments.seconds:
            errors, sizes = np.transpose([median_error(method, sets[name], seconds, arguments.seeds) for name in sets])
            ending = f", {np.mean(sizes):.0f} nodes"
            if arguments.parts:
                ending += f"; sigmoid RMSE {median_error(method, sigmoid_sets(), seconds, arguments.seeds)[0]:.1e}"
            show(f"{method}, {seconds:g} s", errors / list(operon.values()), ending)


if __name__ == "__main__":
    main()
