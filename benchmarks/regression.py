"""The search alone, on one core, beside tuned pyoperon.

    python benchmarks/regression.py DATA [--peer]

DATA holds regression/. Without --peer, which needs pyoperon, the comparison is with its recorded errors.
"""

import argparse
import time
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from symplant import SymbolicRegressor

# Test RMSE of tuned pyoperon 0.6.2 in 10 s; and of Kubalík's Java SNGP, with its nodes.
RECORDED = {
    "pendulum_angle": (0.0121, 0.0118, 121),
    "pendulum_speed": (0.215, 0.313, 124),
    "pendulum_angle_46": (0.0190, 0.0261, 125),
    "pendulum_speed_46": (0.474, 0.652, 121),
    "walker_torso": (0.703, None, None),
}


def load(data, name):
    tables = [
        np.loadtxt(data / "regression" / name / f"{part}.csv", delimiter=",", skiprows=1) for part in ("train", "test")
    ]
    return [array for table in tables for array in (table[:, :-1], table[:, -1])]


def rmse(model, X, y):
    return float(np.sqrt(np.mean((model.predict(X) - y) ** 2)))


def operon_error(X, y, X_test, y_test, seeds, seconds=10):
    """The better of two settings, each as its median over the seeds."""
    from pyoperon.sklearn import SymbolicRegressor as Operon

    common = {
        "allowed_symbols": "add,sub,mul,constant,variable,sin,cos,square,tanh,abs",
        "population_size": 500,
        "pool_size": 500,
        "max_length": 50,
        "objectives": ["r2", "length"],
        "max_time": seconds,
        "generations": 10**9,
        "max_evaluations": 10**15,
        "n_threads": 1,
    }
    settings = [
        {
            "optimizer_iterations": 10,
            "model_selection_criterion": "minimum_description_length",
            "uncertainty": [y.std() / 10],
        },
        {"optimizer_iterations": 0, "model_selection_criterion": "mean_squared_error"},
    ]
    X, X_test, y = np.asfortranarray(X), np.asfortranarray(X_test), y.copy()
    return min(
        median(rmse(Operon(**common, **own, random_state=seed).fit(X, y), X_test, y_test) for seed in range(seeds))
        for own in settings
    )


def timed(X, y, seconds, seed, method):
    started = time.perf_counter()
    model = SymbolicRegressor(method, max_seconds=seconds, n_jobs=1, random_state=seed).fit(X, y)
    return model, time.perf_counter() - started


def exact_problems(data, method):
    X, y, *_ = load(data, "robot_20")
    runs = [timed(X, y, 0.5, seed, method) for seed in range(10)]
    exact = sum(str(model.expression_) == "0.05*x3*cos(x2)" for model, _ in runs)
    print(f"robot_20: exact in {exact} of 10 seeds, median {median(seconds for _, seconds in runs) * 1e3:.0f} ms")
    X = np.random.default_rng(0).uniform(-10, 10, (1400, 2))
    y = 0.1 * X.mean(axis=1) + 2 / (1 + np.exp(-X.mean(axis=1)))
    runs = [timed(X[:400], y[:400], 1.0, seed, method) for seed in range(10)]
    errors = [rmse(model, X[400:], y[400:]) for model, _ in runs]
    print(f"sigmoid: RMSE {median(errors):.1e} (worst {max(errors):.1e}), median {median(t for _, t in runs):.3f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--method", default="sngp")
    parser.add_argument("--seconds", type=float, nargs="+", default=[0.1, 0.5, 5.0])
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    SymbolicRegressor(arguments.method, effort=0.01).fit(np.eye(3), np.ones(3)).predict(np.eye(3))
    exact_problems(arguments.data, arguments.method)
    ratios = {seconds: [] for seconds in arguments.seconds}
    for name, (operon, java, java_nodes) in RECORDED.items():
        X, y, X_test, y_test = load(arguments.data, name)
        operon = operon_error(X, y, X_test, y_test, arguments.seeds) if arguments.peer else operon
        print(f"{name}: Operon {operon:.4g}" + (f", Java SNGP {java} with {java_nodes} nodes" if java else ""))
        for seconds in arguments.seconds:
            runs = [timed(X, y, seconds, seed, arguments.method) for seed in range(arguments.seeds)]
            error = median(rmse(model, X_test, y_test) for model, _ in runs)
            ratios[seconds].append(error / operon)
            print(
                f"  {median(t for _, t in runs):.2f} s: {error:.4g}, {error / operon:.2f} of Operon's, "
                f"{median(model.size_ for model, _ in runs):.0f} nodes",
                flush=True,
            )
    for seconds, values in ratios.items():
        print(f"{seconds} s: geometric mean {geometric_mean(values):.2f} of Operon's error, worst {max(values):.2f}")


if __name__ == "__main__":
    main()
