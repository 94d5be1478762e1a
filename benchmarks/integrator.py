"""Stiff written models against SciPy's LSODA: the largest error of a simulation, and the ratio of the CPU times.

    python benchmarks/integrator.py

Each model gets 200 rows of random steps. The truth is LSODA at a tolerance of 1e-10, and an error is given as a share
of its state's largest size. The time to beat is LSODA's at 1e-6, on rates that are written in plain Python.
"""

import math
import time
import timeit
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp

from symplant import Model

ROWS, HOLD = 200, 5


class Case(NamedTuple):
    name: str
    rates: dict[str, str]  # in the syntax that symplant and Python share
    start: list[float]
    dt: float


def cases() -> Iterator[Case]:
    for share in (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5):
        rates = {"i": f"(u - i - 0.5*w - i**3)/{0.1 * share:g}", "w": "2*i - w*abs(w)"}
        yield Case(f"motor, winding at {share:g} of the step", rates, [0, 0], 0.1)
    rates = {"a": "-0.04*a*(1 + u) + 1e4*b*c", "b": "0.04*a*(1 + u) - 1e4*b*c - 3e7*b**2", "c": "3e7*b**2"}
    yield Case("Robertson's kinetics", rates, [1, 0, 0], 1.0)
    yield Case("Van der Pol's oscillator, 1e-3", {"x": "v", "v": "((1 - x**2)*v - x + 0.1*u)/1e-3"}, [2, 0], 0.05)
    rates = {"x": "v", "v": "p - 4*x - 2*v", "p": "(tanh(3*q) - p)/1e-4", "q": "(u - q - 0.1*v)/1e-6"}
    yield Case("valve and cylinder, 1e-3 and 1e-5 of the step", rates, [0, 0, 0, 0], 0.1)


def by_lsoda(case: Case, inputs: np.ndarray, tolerance: float, sizes: np.ndarray | float) -> np.ndarray:
    rates = eval(f"lambda u, {', '.join(case.rates)}: [{', '.join(case.rates.values())}]", vars(math).copy())
    states = [np.array(case.start, float)]
    for applied in inputs[:-1].tolist():
        options = {"rtol": tolerance, "atol": 1e-2 * tolerance * sizes}
        solution = solve_ivp(
            lambda _, x, u=applied: rates(u, *x.tolist()), (0, case.dt), states[-1], "LSODA", **options
        )
        states.append(solution.y[:, -1])
    return np.array(states)


def cpu_seconds(run: Callable[[], object]) -> float:
    return min(timeit.repeat(run, timer=time.process_time, number=1, repeat=3))


def row_of(case: Case) -> str:
    inputs = np.repeat(np.random.default_rng(0).uniform(-1, 1, ROWS // HOLD), HOLD)
    model = Model.from_equations(case.rates, inputs="u", dt=case.dt, continuous=True)
    columns = {name: [value] + [None] * (ROWS - 1) for name, value in zip(case.rates, case.start, strict=True)}
    log, truth = model.read(columns | {"u": inputs}), by_lsoda(case, inputs, 1e-10, 1e-3)
    sizes = np.abs(truth).max(axis=0)
    runs = (lambda: model.simulate(log), lambda: by_lsoda(case, inputs, 1e-6, sizes))
    errors = [f"{np.max(np.abs(run() - truth) / sizes):.0e}" for run in runs]
    return f"| {case.name} | {' | '.join(errors)} | {cpu_seconds(runs[1]) / cpu_seconds(runs[0]):.0f} |"


if __name__ == "__main__":
    print("| model | error | that of LSODA at 1e-6 | times as fast |\n|---|---|---|---|")
    for case in cases():
        print(row_of(case), flush=True)
