"""Spikes, and a rare regime: the figures of docs/benchmarks.md.

python benchmarks/dirty_data.py [--seeds N]
"""

import argparse
import warnings

import numpy as np
from scipy.signal import lfilter

import symplant
from symplant.systems import robot
from symplant.systems.faults import with_spikes

NOISE = 0.002


def spikes(seeds):
    """Errors are against the exact states, so that no floor of sensor noise hides a worse model."""
    fresh = robot.random_log(2000, 100)

    def error(share, **options):
        logs = (with_spikes(robot.random_log(2000, seed, NOISE), share, seed)[0] for seed in range(seeds))
        errors = [list(symplant.fit(log, **options).evaluate(fresh, 25).n_step.values()) for log in logs]
        return np.median(np.exp(np.log(errors).mean(axis=1)))

    for title, options in (("defaults", {}), ("permit, 40 samples", {"select": "permit", "samples": 40, "order": 1})):
        clean = error(0, **options)
        ratios = ", ".join(f"{error(share, **options) / clean:.2f} times that at {share:.0%}" for share in (0.1, 0.3))
        print(f"{title}: RMSE over 25 steps {clean:.2g} without spikes, {ratios}", flush=True)


def rare_regime(rows, is_one_passage):
    """A lag whose gain is five times as high beyond an input of 1, where 0.5% of the rows are."""
    random = np.random.default_rng(0)
    u, count = random.uniform(-1, 1, rows), rows // 200
    rare = rows // 2 + np.arange(count) if is_one_passage else random.choice(rows, count, replace=False)
    u[rare] = random.uniform(1, 2, count)

    def push(u):
        return 0.1 * u + 0.4 * np.maximum(u - 1, 0)

    x = lfilter([0, 1], [1, -0.9], push(u)) + NOISE * random.standard_normal(rows)
    model = symplant.fit(symplant.Log({"x": x, "u": u}, "x", "u"), order=1)
    probes = np.linspace(1, 2, 50)
    missed = np.sqrt(np.mean((model.step(np.zeros(50), probes) - push(probes)) ** 2))
    print(
        f"rare regime, {'in one passage' if is_one_passage else 'scattered'} in {rows:,} rows: "
        f"{sum(map(len, model.set_aside.values()))} set aside; RMSE there {missed:.2g}, against 0.23 if ignored",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=5)
    warnings.simplefilter("ignore", symplant.SymplantWarning)
    for rows, is_one_passage in ((4_000, False), (4_000, True), (400_000, True)):
        rare_regime(rows, is_one_passage)
    spikes(parser.parse_args().seeds)


if __name__ == "__main__":
    main()
