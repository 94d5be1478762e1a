"""Exact recovery of the 14 Strogatz equations, without noise and with 1%.

    python benchmarks/recovery.py [--method sngp mggp] [--noise 0 0.01] [--seconds 5] [--seeds 5] [--show]

The systems and their starts follow La Cava's ode-strogatz, which SRBench uses: four runs of 100 samples, 0.1 s
apart, of which three quarters are for training. Noise is added to the target, as a share of its RMS.
"""

import argparse
import time
from statistics import median

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

from symplant import SymbolicRegressor
from symplant.expr import Expr, parse, variable
from symplant.expr.program import Program

LEAVES = [variable("x0"), variable("x1")]
EXACT = 1e-8  # of the RMS of the true equation
LARGEST_CORRECTION = 0.25  # of a constant; one that is spurious has to vanish, which is a correction of 1


def around(x, y):
    return lambda random: random.normal((x, y), 1.0, (4, 2))


def within(low, high):
    return lambda random: random.uniform(low, high, (4, 2))


SYSTEMS = {
    "bacterial respiration": ("20 - x - x*y/(1 + 0.5*x**2)", "10 - x*y/(1 + 0.5*x**2)", around(5, 10)),
    "bar magnets": ("0.5*sin(x - y) - sin(x)", "0.5*sin(y - x) - sin(y)", within(0, 2 * np.pi)),
    "glider": ("-0.05*x**2 - sin(y)", "x - cos(y)/x", around(5, 0)),
    "Lotka-Volterra": ("3*x - 2*x*y - x**2", "2*y - x*y - y**2", lambda _: [(1, 3), (4, 1), (8, 2), (3, 3)]),
    "predator and prey": ("x*(4 - x - y/(1 + x))", "y*(x/(1 + x) - 0.075*y)", around(5, 10)),
    "shear flow": (
        "cos(y)/sin(y)*cos(x)",
        "(cos(y)**2 + 0.1*sin(y)**2)*sin(x)",
        within((-np.pi, -np.pi / 2), (np.pi, np.pi / 2)),
    ),
    "van der Pol": ("10*(y - (x**3/3 - x))", "-x/10", within(0, 1)),
}


def problems(systems, seed, noise):
    """Each equation's name, its true form, its training points and their targets."""
    random = np.random.default_rng(seed)
    for name, (*texts, starts) in systems.items():
        renamed = dict(zip(map(variable, "xy"), LEAVES, strict=True))
        sides = [parse(text, ["x", "y"]).substitute(renamed) for text in texts]
        rates = Program.compile(sides, LEAVES)
        points = np.hstack([trajectory(rates, start) for start in starts(random)])
        points = points[:, random.permutation(400)[:300]]
        for number, (side, target) in enumerate(zip(sides, rates(points), strict=True), 1):
            yield f"{name} {number}", side, points, target + noise * rms(target) * random.normal(size=len(target))


def trajectory(rates, start):
    times = np.arange(100) * 0.1
    return solve_ivp(lambda _, state: rates(state[:, None])[:, 0], (0, 10), start, t_eval=times, rtol=1e-6).y


def rms(values):
    return float(np.sqrt(np.mean(values**2)))


def is_recovered(found, truth, points):
    """Whether slight corrections to its constants make it the true equation, also well beyond the data."""
    low, high = points.min(axis=1, keepdims=True), points.max(axis=1, keepdims=True)
    beyond = low + (high - low) * np.random.default_rng(0).uniform(-0.5, 1.5, (len(points), 200))
    constants = []

    def freed(node):
        if node.is_constant:
            constants.append(node.value)
            return variable(f"c{len(constants)}")
        if node.op == "pow":
            return Expr("pow", (freed(node.args[0]), node.args[1]))
        return Expr(node.op, tuple(map(freed, node.args))) if node.args else node

    form = freed(found)
    program = Program.compile([form, truth], [*LEAVES, *(variable(f"c{n + 1}") for n in range(len(constants)))])

    def misses(corrections, where):
        own, true = program(np.vstack([where, np.outer(constants * (1 + corrections), np.ones(where.shape[1]))]))
        defined = np.isfinite(true)
        return np.nan_to_num((own - true)[defined] / rms(true[defined]), nan=1e6, posinf=1e6, neginf=1e6)

    corrections = np.zeros(len(constants))
    if found.size > 2 * truth.size + 4:
        return False
    if constants:
        limits = (-LARGEST_CORRECTION, LARGEST_CORRECTION)
        tolerances = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15)
        corrections = least_squares(misses, corrections, bounds=limits, args=(points,), max_nfev=40, **tolerances).x
    return rms(misses(corrections, points)) < EXACT and rms(misses(corrections, beyond)) < 1e3 * EXACT


def measure(systems, method, noise, seconds, seeds, show=False):
    outcomes, times = {}, []
    for seed in seeds:
        for name, truth, points, target in problems(systems, seed, noise):
            started = time.perf_counter()
            model = SymbolicRegressor(method, max_seconds=seconds, n_jobs=1, random_state=seed).fit(points.T, target)
            times.append(time.perf_counter() - started)
            outcomes.setdefault(name, []).append(is_recovered(model.expression_, truth, points))
            if show and not outcomes[name][-1]:
                print(f"  {name}, seed {seed}: {truth} came out as {model.equation_[:160]}", flush=True)
    share = np.mean(list(outcomes.values()))
    missed = ", ".join(f"{name} ({sum(row)}/{len(row)})" for name, row in outcomes.items() if not all(row))
    print(f"{method}, noise {noise:.0%}: {share:.0%} recovered, median {median(times):.2f} s; not always: {missed}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", nargs="+", default=["sngp"])
    parser.add_argument("--noise", type=float, nargs="+", default=[0.0, 0.01])
    parser.add_argument("--seconds", type=float, default=5.0)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--show", action="store_true", help="print the equations that were missed")
    arguments = parser.parse_args()
    for method in arguments.method:
        for noise in arguments.noise:
            measure(SYSTEMS, method, noise, arguments.seconds, range(arguments.seeds), arguments.show)


if __name__ == "__main__":
    main()
