"""Accuracy and time with priors, against the same fits without.

    python benchmarks/priors.py DATA [CASE...] [--seeds N] [--show]

DATA holds priors/resistors, priors/magman, systems/turtlebot and systems/friction. Times are CPU seconds on one core.
"""

import argparse
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

import symplant

BOX = "0 < r1 <= 40 and 0 < r2 <= 40"
STATIC = {
    "resistors": [
        *(f"{claim} when {BOX}" for claim in ("y >= 0", "y <= r1", "y <= r2", "symmetric(y, r1, r2)")),
        f"y == r1/2 when r1 == r2 and {BOX}",
    ],
    "magman": [
        "y >= 0 when -0.075 <= x <= -0.001",
        "y <= 0 when 0.001 <= x <= 0.075",
        "decreasing(y, x) when -0.006 <= x <= 0.006",
        "increasing(y, x) when -0.075 <= x <= -0.02",
        "increasing(y, x) when 0.02 <= x <= 0.075",
        "y <= 0.002 when x == -0.06",
        "y >= -0.002 when x == 0.06",
    ],
}
DYNAMIC = {
    "turtlebot": (
        {"states": "x,y,phi", "inputs": "v_f,v_a", "angles": "phi", "dt": 0.2},
        {"order": 1},
        25,
        [
            "next(x) == x when v_f == 0",
            "next(y) == y when v_f == 0",
            "next(phi) == phi when v_f == 0 and v_a == 0",
            "next(y) == y when phi == 0 and v_a == 0",
            "next(x) == x when phi == pi/2 and v_a == 0",
        ],
    ),
    "friction": (
        {"states": "theta,omega", "inputs": "u", "dt": 0.01},
        {"continuous": True},
        10**6,
        [
            "rate(theta) == omega",
            "rate(omega) * theta <= 0 when omega == 0 and u == 0 and -pi <= theta <= pi",
            "increasing(rate(omega), u) when -10 <= u <= 10",
        ],
    ),
}


def static_fit(data, case, priors, seed):
    train, test = (pd.read_csv(data / "priors" / case / f"{name}.csv") for name in ("train", "outside"))
    regressor = symplant.SymbolicRegressor(priors=priors, n_jobs=1, random_state=seed)
    started = time.process_time()
    regressor.fit(train.iloc[:, :-1], train.iloc[:, -1])
    seconds = time.process_time() - started
    error = np.sqrt(np.mean((regressor.predict(test.iloc[:, :-1]) - test.iloc[:, -1].to_numpy()) ** 2))
    return regressor, error, seconds, regressor.check(STATIC[case])


def dynamic_fit(data, case, priors, seed):
    roles, options, horizon, statements = DYNAMIC[case]
    folder = data / "systems" / case
    log = symplant.read(folder / "train.csv", trajectory="trajectory", **roles)
    started = time.process_time()
    model = symplant.fit(log, priors=priors, jobs=1, seed=seed, **options)
    seconds = time.process_time() - started
    error = model.evaluate(folder / "test.csv", horizon=horizon, warmup=1).n_step[model.states[0]]
    return model, error, seconds, model.check(statements)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=[*STATIC, *DYNAMIC])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--show", action="store_true", help="print each model")
    parser.add_argument("--only-with", action="store_true", help="skip the fits without priors")
    arguments = parser.parse_args()
    static_fit(arguments.data, "resistors", STATIC["resistors"], 0)  # imports and compilation are not timed
    for case in arguments.cases:
        fit, statements = (static_fit, STATIC[case]) if case in STATIC else (dynamic_fit, DYNAMIC[case][-1])
        for priors in [statements] if arguments.only_with else [None, statements]:
            models, errors, seconds, checks = zip(
                *(fit(arguments.data, case, priors, seed) for seed in range(arguments.seeds)), strict=True
            )
            for model, error in zip(models, errors, strict=True) if arguments.show else ():
                print(f"{error:.3g}\n{model}")
            outcomes = [status.outcome for statuses in checks for status in statuses]
            print(
                f"{case} {'with' if priors else 'without'} priors: median RMSE {median(errors):.3g}, "
                f"worst {max(errors):.3g}, {median(seconds):.2f} s;",
                ", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in ("proved", "held", "violated")),
                flush=True,
            )


if __name__ == "__main__":
    main()
