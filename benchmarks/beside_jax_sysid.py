"""jax-sysid on measured plants with up to three outputs, tuned on the last quarter of each training log.

    python benchmarks/beside_jax_sysid.py DATA [CASE...]

DATA holds plants.toml and systems/. It prints the test RMSE over that of the case's linear model, as a geometric mean
over the outputs, and the seconds of all its fits. It needs jax-sysid and pandas, but not symplant.
"""

import argparse
import contextlib
import io
import shlex
import time
import tomllib
from pathlib import Path
from statistics import geometric_mean

import jax
import numpy as np
import pandas as pd
from jax_sysid.models import LinearModel, Model

ORDERS, NEURONS, EPOCHS = (2, 4, 8), 8, 500
MOST_ROWS, MOST_RECORDINGS = 8_000, 4  # it compiles a loop for each recording

jax.config.update("jax_enable_x64", True)


def recordings(path, outputs, inputs):
    groups = pd.read_csv(path).groupby("trajectory", sort=False)
    return [(rows[outputs].to_numpy(), rows[inputs].to_numpy()) for _, rows in groups]


def trained(model, logs):
    model.loss(rho_x0=1e-3, rho_th=1e-4)
    model.optimization(adam_epochs=EPOCHS, lbfgs_epochs=EPOCHS, iprint=-1)
    outputs, inputs = map(list, zip(*logs, strict=True))
    model.fit(*((outputs, inputs) if len(logs) > 1 else logs[0]))
    return model


def with_networks(linear, random):
    """The linear model, with a small network added to its motion and to its outputs."""
    matrices = [np.asarray(matrix) for matrix in linear.ssdata()]
    size, outputs, inputs = linear.nx, linear.ny, linear.nu

    def layers(width):
        return [random.normal(size=(NEURONS, size + inputs)) / 2, np.zeros(NEURONS), np.zeros((width, NEURONS))]

    def network(x, u, inner, bias, outer):
        return outer @ jax.numpy.tanh(inner @ jax.numpy.hstack([x, u]) + bias)

    model = Model(
        size,
        outputs,
        inputs,
        lambda x, u, params: params[0] @ x + params[1] @ u + network(x, u, *params[4:7]),
        lambda x, u, params: params[2] @ x + params[3] @ u + network(x, u, *params[7:]),
    )
    model.init(params=[*matrices, *layers(size), *layers(outputs)])
    return model


def errors(model, logs, warmup, horizon):
    misses = []
    for outputs, inputs in logs:
        for first in range(0, len(outputs) - warmup - (horizon or 1) + 1, horizon or len(outputs)):
            rows = slice(first, first + warmup + (horizon or len(outputs)))
            start = model.learn_x0(inputs[rows][:warmup], outputs[rows][:warmup], verbosity=False)
            misses.append((np.asarray(model.predict(start, inputs[rows])[0]) - outputs[rows])[warmup:])
    return np.nan_to_num(np.sqrt(np.mean(np.vstack(misses) ** 2, axis=0)), nan=np.inf)


def run_case(case, data):
    options = shlex.split(case["options"])
    outputs, inputs = (options[options.index(flag) + 1].split(",") for flag in ("--states", "--inputs"))
    train, test = (recordings(data / case["folder"] / f"{part}.csv", outputs, inputs) for part in ("train", "test"))
    train = [(y[: MOST_ROWS // len(train[:MOST_RECORDINGS])], u) for y, u in train[:MOST_RECORDINGS]]
    train = [(y, u[: len(y)]) for y, u in train]
    scales = [(np.vstack(part).mean(axis=0), np.vstack(part).std(axis=0)) for part in zip(*train, strict=True)]

    def scaled(logs):
        return [tuple((part - mean) / spread for part, (mean, spread) in zip(log, scales, strict=True)) for log in logs]

    train, test, protocol = scaled(train), scaled(test), (case["warmup"], case.get("horizon"))
    early = [(y[: 3 * len(y) // 4], u[: 3 * len(y) // 4]) for y, u in train]
    late = [(y[3 * len(y) // 4 :], u[3 * len(y) // 4 :]) for y, u in train]
    started, random = time.perf_counter(), np.random.default_rng(0)

    def loss(model):
        return np.sum(np.log(errors(model, late, case["warmup"], None)))

    shape = len(outputs), len(inputs)
    linear = min((trained(LinearModel(order, *shape, feedthrough=True), early) for order in ORDERS), key=loss)
    best = min(linear, trained(with_networks(linear, random), early), key=loss)
    best.init(params=best.params)
    best, seconds = trained(best, train), time.perf_counter() - started
    ratios = errors(best, test, *protocol) * scales[0][1] / [case["linear"][name] for name in outputs]
    return geometric_mean(ratios), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    cases = tomllib.loads((arguments.data / "plants.toml").read_text())
    for name in arguments.names or [name for name, case in cases.items() if len(case["linear"]) <= 3]:
        with contextlib.redirect_stdout(io.StringIO()):
            ratio, seconds = run_case(cases[name], arguments.data)
        print(f"| {name} | {ratio:.2f} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
