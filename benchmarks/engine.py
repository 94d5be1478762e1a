"""The speed of the filter and of `refit`, and how well `refit` does from rough guesses.

    python benchmarks/engine.py speed [--beside SRC]
    python benchmarks/engine.py guesses MACHINES.py [--off 3] [--first 0] [--count 50]
    python benchmarks/engine.py stiff

speed: a pass of the filter and whole calls of `refit`, beside the sources of another checkout in the same run.
guesses: the true equations of the random machines that a module draws, from constants that are up to so many times off.
stiff: `refit` of stiff models, beside SciPy's least squares on LSODA.
"""

import argparse
import importlib.util
import json
import os
import re
import runpy
import subprocess
import sys
import time
import warnings
from itertools import pairwise

import numpy as np
from plants import held_steps
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import symplant
from symplant.base.tables import aligned
from symplant.estimation.data import Data

DT, NOISE, WARMUP = 0.05, 0.02, 100
# Equations, the measured states, the true constants, and the rows of the log for `refit`.
CHAINS = {
    "2 states": ("rate(x) = v; rate(v) = b*u - k*x - h*x**3 - c*v", "x", {"b": 5, "k": 4, "h": 2, "c": 1}, 20_000),
    "6 states": (
        "rate(x) = v; rate(v) = b*u - k*x - h*x**3 + m*(y - x) - c*v; rate(y) = w; "
        "rate(w) = m*(x - y) + n*(z - y) - d*w; rate(z) = s; rate(s) = n*(y - z) - e*s",
        "x,z",
        {"b": 5, "k": 4, "h": 2, "c": 1, "m": 6, "n": 9, "d": 0.5, "e": 0.7},
        5_000,
    ),
}
# Equations, the true constants, the step and the range of the input. All states are measured.
STIFF = {
    "motor": (
        "rate(i) = (u - R*i - K*w)/L; rate(w) = K*i/J",
        {"R": 1, "K": 0.05, "J": 2.5e-4},
        {"L": 1e-5},
        0.01,
        (-12, 12),
    ),
    "quick equilibrium": (
        "rate(a) = u - f*a + r*b**2 - k*a; rate(b) = f*a - r*b**2 - q*b",
        {"r": 4e3, "k": 0.3, "q": 0.8},
        {"f": 1e4},
        0.1,
        (0.2, 2),
    ),
}


def best_seconds(call, repeats):
    call()
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def off(constants, factor, seed):
    random = np.random.default_rng(seed)
    return {name: value * factor ** random.uniform(-1, 1) for name, value in constants.items()}


def recorded(plant, rows, low=-1, high=1, start=0.0):
    random = np.random.default_rng(0)
    inputs, state = held_steps(random, rows, low, high, 5, 40), np.full(len(plant.extended_state), start)
    exact = np.array([state, *(state := plant.step(state, [applied]) for applied in inputs[:-1])])[
        :, : len(plant.states)
    ]
    noisy = exact + NOISE * exact.std(axis=0) * random.standard_normal(exact.shape)
    return dict(zip(plant.states, noisy.T, strict=True)) | {"u": inputs}


def chain(name, constants):
    equations, measured, _, _ = CHAINS[name]
    hidden = [state for state in re.findall(r"rate\((\w+)\)", equations) if state not in measured.split(",")]
    return symplant.Model.from_equations(
        equations.split("; "), measured, "u", dt=DT, hidden=hidden, constants=constants
    )


def one_pass(model, columns):
    """The filter's cost for given constants, without the derivatives by them."""
    system, data = model.numeric, Data.of(model.read(columns), {})
    if importlib.util.find_spec("symplant.estimation.lanes") is None:  # a checkout with the scalar filter
        filtering = importlib.import_module("symplant.estimation.filtering")
        source = filtering.Filter(system, filtering.Visits.one_step(data))
        return best_seconds(lambda: (setattr(source, "_last", None), source.run(np.zeros(0), model.noise)), 200)
    from symplant.base.workers import sharing
    from symplant.estimation.from_rest import smoothed_onset
    from symplant.estimation.optimiser import Effort, estimate

    with sharing(None):
        found = estimate(system, data, smoothed_onset(system, data, model.noise), Effort(0, 1.0, jobs=None))
        return best_seconds(lambda: found.filter.run(*found.point, found.likelihood.tolerances), 200)


def timings():
    found = {}
    for name, (_, _, truth, rows) in CHAINS.items():
        columns, guess = recorded(chain(name, truth), rows), chain(name, off(truth, 2, 0))
        found[f"a pass over 4,000 rows, {name}"] = one_pass(guess.refit(columns), recorded(chain(name, truth), 4_000))
        found[f"refit on {rows:,} rows, {name}"] = best_seconds(
            lambda guess=guess, columns=columns: guess.refit(columns), 3
        )
    return found


def speed(arguments):
    if arguments.json:
        print(json.dumps(timings()))
        return
    here, there = timings(), {}
    if arguments.beside:
        environment = os.environ | {"PYTHONPATH": arguments.beside}
        command = [sys.executable, __file__, "speed", "--json"]
        there = json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)
    rows = [
        [name, f"{1e3 * seconds:.3g}", f"{there.get(name, np.nan) / seconds:.1f}"] for name, seconds in here.items()
    ]
    print(aligned([["", "ms", "times as fast"], *rows]))


def written_machine(machines, number):
    """A function from constants to the machine's model; the true constants; and a log to fit and one to test on."""
    machine = machines["draw"](number)
    records, truth = machines["record"](machine), dict(machine.constants)
    train, test = dict(records.train), dict(records.test)
    for name, (low, high) in machine.ranges.items():
        unit = min((1, 0.01, 10, 300), key=lambda unit: abs(np.log(np.ptp(train[name]) / unit / (high - low))))
        train[name], test[name] = train[name] / unit, test[name] / unit
    lines, exact = machine.lines[: len(machine.rates)], machine.simulate({name: test[name] for name in machine.ranges})
    for name, text in machine.outputs.items():
        truth[f"gain_{name}"], offset = np.polyfit(exact[name], test[name], 1)
        lines.append(f"{name} = gain_{name}*({text})")
        if abs(offset) > 1e-6 * truth[f"gain_{name}"]:
            truth[f"offset_{name}"], lines[-1] = offset, f"{lines[-1]} + offset_{name}"
    truth = {name: value for name, value in truth.items() if re.search(rf"\b{name}\b", " ".join(lines))}
    roles = {"states": list(machine.outputs), "hidden": list(machine.rates), "inputs": list(machine.ranges), "dt": 1}
    return lambda constants: symplant.Model.from_equations(lines, constants=constants, **roles), truth, train, test


def test_error(guess, train, test):
    try:
        model = guess.refit(train, jobs=1)
    except symplant.SymplantError:
        return np.inf
    misses = model.simulate(test, warmup=WARMUP) - np.column_stack([test[name] for name in model.states])
    return np.mean(np.sqrt(np.mean(misses[WARMUP:] ** 2, axis=0)) / [test[name].std() for name in model.states])


def guesses(arguments):
    """A fit reaches the error from the true constants if it is within a fifth of it, or a thousandth of the signal."""
    machines, reached, seconds = runpy.run_path(arguments.machines), 0, []
    for number in range(arguments.first, arguments.first + arguments.count):
        written, truth, train, test = written_machine(machines, number)
        best, started = test_error(written(truth), train, test), time.process_time()
        error = test_error(written(off(truth, arguments.off, number)), train, test)
        seconds.append(time.process_time() - started)
        if error <= max(1.2 * best, best + 1e-3) < np.inf:
            reached += 1
        else:
            print(f"machine {number}: {error:.2%}, against {best:.2%} from the true constants", flush=True)
    print(
        f"{reached} of {arguments.count} reach it, in a median of {np.median(seconds):.2f} CPU s "
        f"and at most {max(seconds):.1f}"
    )


def with_scipy(equations, guess, known, dt, columns):
    """Least squares on the logarithms of the constants, with one call of LSODA for each level of the input."""
    names, inputs = re.findall(r"rate\((\w+)\)", equations), columns["u"]
    measured, edges = (
        np.column_stack([columns[name] for name in names]),
        [0, *np.flatnonzero(np.diff(inputs[:-1])) + 1, len(inputs) - 1],
    )
    source = f"lambda _, x, u: (lambda {', '.join(names)}: [{', '.join(re.findall('= ([^;]+)', equations))}])(*x)"

    def misses(point):
        rates, states = eval(source, known | dict(zip(guess, np.exp(point), strict=False))), [point[len(guess) :]]
        for first, last in pairwise(edges):
            times = dt * np.arange(1, last - first + 1)
            states += [
                *solve_ivp(
                    rates, (0, times[-1]), states[-1], "LSODA", times, args=(inputs[first],), rtol=1e-7, atol=1e-9
                ).y.T
            ]
        return ((states - measured) / measured.std(axis=0)).ravel()

    found = least_squares(misses, [*np.log(list(guess.values())), *measured[0]], diff_step=1e-5)
    return dict(zip(guess, np.exp(found.x), strict=False))


def stiff(_):
    rows = []
    for name, (equations, truth, known, dt, (low, high)) in STIFF.items():
        fixed = {constant: {"value": value, "fixed": True} for constant, value in known.items()}
        plant, guess = (
            symplant.Model.from_equations(equations.split("; "), inputs="u", dt=dt, constants=values | fixed)
            for values in (truth, off(truth, 2, 0))
        )
        columns = recorded(plant, 1_000, low, high, start=0.5)
        ours, started = (
            best_seconds(lambda guess=guess, columns=columns: guess.refit(columns, jobs=1), 2),
            time.perf_counter(),
        )
        theirs = with_scipy(equations, off(truth, 2, 0), known, dt, columns)
        ratio = (time.perf_counter() - started) / ours
        errors = (
            max(abs(found[constant] / value - 1) for constant, value in truth.items())
            for found in (guess.refit(columns).constants, theirs)
        )
        rows.append([name, *(f"{error:.2%}" for error in errors), f"{1e3 * ours:.0f}", f"{ratio:.0f}"])
    print(aligned([["", "worst constant", "SciPy's", "ms", "times as fast"], *rows]))


def main():
    parts = {"speed": speed, "guesses": guesses, "stiff": stiff}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("machines", nargs="?")
    parser.add_argument("--beside", metavar="SRC")
    parser.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--off", type=float, default=3)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=50)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", symplant.SymplantWarning)
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
