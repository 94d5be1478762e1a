"""Simulated systems of the kinds that trouble identification, each fitted on defaults.

    python benchmarks/hard_systems.py [NAME...] [--seeds N]

Errors are the free-run RMSE on a fresh log, as a share of the output's deviation, beside the sensor noise.
"""

import argparse
import time
import warnings
from statistics import median

import numpy as np
from scipy.signal import lfilter

import symplant

NOISE = 0.02


def steps(rows, hold, random):
    return np.repeat(random.uniform(-1, 1, rows), random.integers(1, 2 * hold, rows))[:rows]


def dead_time(rows, random):
    """A heater with a square law, 14 samples away from its sensor."""
    u = 1 + steps(rows, 15, random)
    return u, lfilter([0] * 15 + [0.01], np.convolve([1, -0.92], [1, -0.6]), u**2)


def hysteresis(rows, random):
    """A mass on a Bouc-Wen spring, whose inner state is not measured."""
    u = 2 * lfilter([0.3], [1, -0.7], random.normal(size=rows))
    x = v = z = 0.0
    y = np.zeros(rows)
    for k in range(rows):
        y[k] = x
        for _ in range(10):
            v += 0.04 * (u[k] - 0.15 * v - 0.5 * x - z)
            z += 0.04 * (v - 0.9 * abs(v) * z - 0.3 * v * abs(z))
            x += 0.04 * v
    return u, y


def rectified(rows, random):
    """A belt whose speed sensor cannot tell the direction."""
    u = 0.7 + steps(rows, 4, random)
    return u, lfilter([0.7], [1, -0.3], np.abs(lfilter([0, 0.1, 0.1], [1, -1.35, 0.55], u)))


def long_memory(rows, random):
    """Heat soaking through three masses, with time constants of 3, 25 and 200 samples."""
    u = steps(rows, 40, random)
    return u, sum(lfilter([0, 1 - pole], [1, -pole], np.tanh(1.5 * u)) for pole in (0.72, 0.96, 0.995))


def closed_loop(rows, random):
    """A servo with dry friction and a disturbance, under feedback from its own noisy sensor."""
    reference, u, y = steps(rows, 40, random), np.zeros(rows), np.zeros(rows)
    x = v = 0.0
    for k in range(rows):
        y[k] = x + 0.01 * random.normal()
        u[k] = 3 * (reference[k] - y[k])
        v += 0.1 * (u[k] - 2 * v - x - 0.3 * np.tanh(10 * v) + 0.03 * random.normal())
        x += 0.1 * v
    return u, y


def oversampled(rows, random):
    """A stiffening spring, sampled 250 times in each period."""
    u = steps(8 * rows, 120, random)
    x = v = 0.0
    y = np.zeros(len(u))
    for k in range(len(u)):
        y[k] = x
        v += 0.025 * (u[k] - 0.4 * v - x - 0.5 * x**3)
        x += 0.025 * v
    return u, y


def end_stop(rows, random):
    """A valve with a dead zone, driven against its stop."""
    u, y = steps(rows, 10, random), np.zeros(rows)
    for k in range(rows - 1):
        y[k + 1] = min(0.93 * y[k] + 0.2 * np.sign(u[k]) * max(abs(u[k]) - 0.3, 0), 0.6)
    return u, y


SYSTEMS = {f.__name__: f for f in (dead_time, hysteresis, rectified, long_memory, closed_loop, oversampled, end_stop)}


def logs(name, seed):
    """A training log and a fresh one."""
    random = np.random.default_rng([seed, 1])
    for _ in range(2):
        u, y = SYSTEMS[name](2_000, random)
        y = y + (name != "closed_loop") * NOISE * y.std() * random.normal(size=len(y))
        yield symplant.read({"y": y, "u": u}, states="y", inputs="u", dt=1.0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SYSTEMS))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.names:
        runs = []
        for seed in range(arguments.seeds):
            log, fresh = logs(name, seed)
            started = time.perf_counter()
            model = symplant.fit(log, seed=seed)
            seconds, errors = time.perf_counter() - started, model.evaluate(fresh, warmup=100).errors["free_run"]
            shares = [errors[kind]["y"] / fresh["y"].std() for kind in ("model", "linear")]
            runs.append((*shares, model.equations.term_count, seconds))
        error, linear, terms, seconds = map(median, zip(*runs, strict=True))
        worst = max(run[0] for run in runs)
        print(f"{name:12} {error:6.1%} (worst {worst:.1%}), linear {linear:6.1%}, {terms:.0f} terms, {seconds:.1f} s")


if __name__ == "__main__":
    main()
