"""Whether what a model says of its own errors is true, and the time of one step of its estimator.

    python benchmarks/error_bars.py [constants] [expected] [estimator] [--logs N] [--show]

constants: the share of 90% intervals that hold the true constant, over 800 logs.
expected: the expected error and the 90% band of `fit` against fresh data, over 30 logs.
"""

import argparse
import time
import warnings
from itertools import product
from typing import NamedTuple

import numpy as np
from plants import MACHINES, held_steps
from scipy.signal import lfilter

import symplant
from symplant.base.tables import aligned

NORMAL_95TH_PERCENTILE, FACTOR, FRESH_LOGS = 1.645, 1.5, 8
ROWS, DT, NOISE = 1_000, 0.05, 0.05
# Equations, the measured signals and the true constants. The input d is a disturbance that is not logged.
WRITTEN = {
    "lag": ("rate(x) = (gain*(u + d) - x)/tau", "x", {"gain": 2, "tau": 0.6}),
    "pendulum": ("rate(x) = v; rate(v) = b*(u + d) - g*sin(x) - c*v", "x,v", {"b": 3, "g": 9, "c": 0.8}),
    "spring with a hidden speed": (
        "rate(x) = v; rate(v) = b*(u + d) - k*x - h*x**3 - c*v",
        "x",
        {"b": 5, "k": 4, "h": 2, "c": 1},
    ),
    "heater behind a sensor": (
        "rate(h) = gain*(u + d) - loss*h; rate(s) = (h - s)/tau; y = s + offset",
        "y",
        {"gain": 3, "loss": 0.5, "tau": 0.3, "offset": 2},
    ),
}


class Conditions(NamedTuple):
    correlation: float = 0.0  # between neighbouring errors of a sensor
    disturbance: float = 0.0  # its deviation at each row
    persistence: float = 0.0  # the correlation between its neighbouring values
    rows: int = ROWS  # of each recording


NOISES = {
    "white": Conditions(),
    "disturbed": Conditions(disturbance=0.2),
    "correlated, 0.5": Conditions(0.5),
    "correlated, 0.9": Conditions(0.9),
    "correlated and disturbed": Conditions(0.8, 0.2),
    "slow load": Conditions(disturbance=0.05, persistence=0.98),
    "slower load": Conditions(disturbance=0.1, persistence=0.995),
    "short recordings": Conditions(rows=20),
}
# Sensor noise as a share of each signal's deviation, and the size of the slow disturbance.
CONDITIONS = ((0.01, 0.0), (0.1, 0.0), (0.03, 1.0))


def constants_trial(name, kind, seed):
    """Each constant's error, in standard errors."""
    (equations, measured, truth), (correlation, disturbance, persistence, rows) = WRITTEN[name], NOISES[kind]
    lines, random = equations.split("; "), np.random.default_rng((seed, list(NOISES).index(kind)))
    hidden = [line[5] for line in lines if line.startswith("rate") and line[5] not in measured]
    options = {"states": measured, "hidden": hidden, "dt": DT}
    plant = symplant.Model.from_equations(lines, inputs="u,d", constants=truth, **options)
    load = lfilter([np.sqrt(1 - persistence**2)], [1, -persistence], random.standard_normal(2 * ROWS))[ROWS:]
    inputs = np.column_stack([held_steps(random, ROWS, -1, 1, 5, 40), disturbance * load])
    state = np.zeros(len(plant.extended_state))
    exact = np.array([state := plant.step(state, row) for row in np.vstack([inputs[:1], inputs[:-1]])])
    white = random.standard_normal((ROWS + 100, len(plant.states)))
    noise = NOISE * lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], white, axis=0)[100:]
    columns = {own: exact[:, i] + exact[:, i].std() * noise[:, i] for i, own in enumerate(plant.states)}
    guesses = {own: value * random.uniform(0.7, 1.4) for own, value in truth.items()}
    lines = [line.replace("(u + d)", "u") for line in lines]
    guess = symplant.Model.from_equations(lines, inputs="u", constants=guesses, **options)
    columns["u"] = inputs[:, 0]
    recordings = [
        {name: column[first : first + rows] for name, column in columns.items()} for first in range(0, ROWS, rows)
    ]
    model = guess.refit(recordings, jobs=1)
    return [(model.constants[own] - value) / model.standard_errors[own] for own, value in truth.items()]


def constants(logs, _):
    seeds = range((logs or 800) // (len(WRITTEN) * len(NOISES)))
    cells = {
        case: np.concatenate([constants_trial(*case, seed) for seed in seeds]) for case in product(WRITTEN, NOISES)
    }

    def held(names, kinds):
        scores = np.concatenate([cells[case] for case in product(names, kinds)])
        return f"{np.mean(np.abs(scores) < NORMAL_95TH_PERCENTILE):.0%}"

    rows = [(name, [name]) for name in WRITTEN] + [("all", WRITTEN)]
    table = [[label, *(held(names, [kind]) for kind in NOISES), held(names, NOISES)] for label, names in rows]
    print(aligned([["", *NOISES, "all"], *table]))
    print(f"{sum(np.count_nonzero(own == 0) for own in cells.values())} intervals were infinite")


def logs_of(plant, noise, disturbance, seed):
    """One to fit and then the fresh ones. All have the same sensors, whose noise is sized on the first."""
    random, measured = np.random.default_rng(seed), plant.measured.split(",")
    records = [plant.record((seed, place), None, disturbance) for place in range(1 + FRESH_LOGS)]
    for columns in records:
        noisy = {own: columns[own] + random.normal(0, noise * records[0][own].std(), plant.rows) for own in measured}
        yield symplant.Log(
            columns | noisy, states=measured, inputs=list(plant.drives), angles=plant.angles, dt=plant.dt
        )


def expected_trial(name, condition, seed):
    """The model; and for each state, the error on fresh logs over the expected one, and the share in the band."""
    first, *others = logs_of(MACHINES[name], *condition, seed)
    model = symplant.fit(first, seed=seed, jobs=1)
    fresh = list(map(model.evaluate, others))
    errors = np.sqrt(np.mean([np.square(list(own.n_step.values())) for own in fresh], axis=0))
    shares = np.mean([list(own.band_coverage.values()) for own in fresh], axis=0)
    return model, errors / list(model.estimate.n_step.values()), shares


def expected(logs, show):
    ratios, shares = [], []
    for seed, (condition, name) in list(enumerate(product(CONDITIONS, MACHINES)))[:logs]:
        model, own, inside = expected_trial(name, condition, seed)
        ratios.append(own[np.argmax(np.abs(np.log(own)))])
        shares.append(inside.mean())
        print(f"{name}, {condition}, seed {seed}: {ratios[-1]:.2f} times, {shares[-1]:.0%} in the band", flush=True)
        if show and not (1 / FACTOR < ratios[-1] < FACTOR and 0.85 <= shares[-1] <= 0.97):
            print("    " + str(model).replace("\n", "\n    "))
    ratios, shares = np.array(ratios), np.array(shares)
    print(f"within a factor of {FACTOR}: {np.sum(np.abs(np.log(ratios)) < np.log(FACTOR))} of {len(ratios)}")
    print(f"in the band: {shares.mean():.1%}, and 85% to 97% for {np.sum((shares >= 0.85) & (shares <= 0.97))} logs")


def estimator(*_):
    lines = ["rate(p) = v", "rate(v) = 5*u - 12*p + 8*q - 1.5*v", "rate(q) = w", "rate(w) = 6*p - 6*q - 2*sin(q)"]
    observe = symplant.Model.from_equations(lines, "p,q", "u", dt=0.05, hidden="v,w").estimator()
    samples = list(zip(*np.split(np.random.default_rng(0).normal(size=(20_000, 3)), [2], axis=1), strict=True))
    seconds = []
    for _ in range(5):
        started = time.process_time()
        for measured, inputs in samples:
            observe(measured, inputs)
        seconds.append((time.process_time() - started) / len(samples))
    print(f"one step of four states, two of them measured: {1e6 * np.median(seconds):.1f} microseconds of CPU")


def main():
    parts = {"constants": constants, "expected": expected, "estimator": estimator}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--logs", type=int)
    parser.add_argument("--show", action="store_true", help="print the models that fall short")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", symplant.SymplantWarning)
    for part in arguments.parts:
        parts[part](arguments.logs, arguments.show)


if __name__ == "__main__":
    main()
