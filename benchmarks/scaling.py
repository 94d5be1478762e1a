"""Every public call and command, on a usual log and on logs that are ten times larger in one way.

    python benchmarks/scaling.py [JOB...] [--sizes SIZE...] [--seed N] [--jobs N] [--cpu] [--keep FOLDER]

A JOB is the start of a row's name. The first column is seconds, and the others are ratios to it, so a figure over
10 is a job that grows faster than its input. The machine is a ring of coupled nonlinear units, drawn from the seed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

import symplant

NOISE = 0.01
LEAST_SECONDS = 0.2  # a quicker job is repeated


@dataclass(frozen=True)
class Size:
    rows: int = 5_000
    states: int = 3
    inputs: int = 2
    trajectories: int = 10
    priors: int = 3


SIZES = {"usual": Size()} | {name: replace(Size(), **{name: 10 * count}) for name, count in vars(Size()).items()}


class Case:
    """A machine of one size with its log, and files that are made when a job first needs them."""

    def __init__(self, size, seed, jobs, folder):
        self.size, self.seed, self.jobs, self.folder = size, seed, jobs, folder
        self.states = [f"x{place}" for place in range(size.states)]
        self.inputs = [f"u{place}" for place in range(size.inputs)]
        self.roles = {"states": self.states, "inputs": self.inputs, "dt": 0.1, "trajectory": "run"}
        self.flags = ["--states", ",".join(self.states), "--inputs", ",".join(self.inputs), "--dt", 0.1]
        self.flags += ["--trajectory", "run"]
        folder.mkdir(parents=True, exist_ok=True)

    @cached_property
    def machine(self):
        random, equations = np.random.default_rng(self.seed), {}
        for place, state in enumerate(self.states):
            before, after = self.states[place - 1], self.states[(place + 1) % len(self.states)]
            bend = random.choice([f"sin({before})", f"{before}*{after}/2", f"tanh(2*{before})", f"abs({before})"])
            keep, couple, drive = random.uniform([0.8, 0.02, 0.1], [0.92, 0.06, 0.2])
            equations[state] = f"{keep}*{state} - {couple}*{bend} + {drive}*{self.inputs[place % len(self.inputs)]}"
        return symplant.Model.from_equations(equations, inputs=self.inputs, dt=0.1, trajectory="run")

    def columns(self, draw, noise):
        random, size = np.random.default_rng([self.seed, draw]), self.size
        columns = {name: random.uniform(-1, 1, size.rows) for name in self.states}
        for name in self.inputs:
            columns[name] = np.repeat(random.uniform(-1, 1, size.rows), random.integers(1, 20, size.rows))[: size.rows]
        columns["run"] = np.arange(size.rows) * size.trajectories // size.rows
        states = self.machine.simulate(columns) + noise * random.normal(size=(size.rows, size.states))
        return columns | dict(zip(self.states, states.T, strict=True))

    @cached_property
    def table(self):
        return self.columns(0, NOISE)

    @cached_property
    def log(self):
        return symplant.read(self.table, **self.roles)

    @cached_property
    def csv(self):
        path = self.folder / "log.csv"
        np.savetxt(path, np.transpose([*self.table.values()]), "%.8g", ",", header=",".join(self.table), comments="")
        return path

    @cached_property
    def priors(self):
        """True of every such machine, and all different."""
        statements = []
        for place in range(self.size.priors):
            state, reach = place % len(self.states), 1 + place / self.size.priors
            name = self.inputs[state % len(self.inputs)] if place // len(self.states) % 2 else self.states[state]
            statements.append(f"increasing(next({self.states[state]}), {name}) when -{reach} <= {name} <= {reach}")
        return statements

    def fit(self, **options):
        return symplant.fit(self.log, seed=self.seed, jobs=self.jobs, **options)

    def saved(self, name, make):
        if not (self.folder / name).exists():
            make().save(self.folder / name)
        return self.folder / name

    @cached_property
    def path(self):
        return self.saved("model.json", lambda: self.fit(order=1))

    @cached_property
    def model(self):
        return symplant.load(self.path)

    @cached_property
    def task(self):
        lines = ["discount = 0.9", f'reward = "-{"-".join(f"{name}**2" for name in self.states)}"', "[states]"]
        lines += [f"{name} = {{ range = [-1, 1], goal = 0, tolerance = 0.2 }}" for name in self.states]
        lines += ["[inputs]", *(f"{name} = {{ range = [-1, 1], levels = 3 }}" for name in self.inputs)]
        (self.folder / "task.toml").write_text("\n".join(lines))
        return self.folder / "task.toml"

    @cached_property
    def policy(self):
        return symplant.load(self.saved("policy.json", lambda: symplant.design_controller(self.model, self.task)))

    def learn(self):
        learner = symplant.Learner(order=1, jobs=self.jobs, **self.roles)
        for start in range(0, self.size.rows, 500):
            learner.add({name: column[start : start + 500] for name, column in self.table.items()})
        return learner.close()

    def regress(self):
        signals = np.hstack([self.log.states, self.log.inputs])
        return symplant.SymbolicRegressor(n_jobs=self.jobs or -1).fit(signals[:-1], signals[1:, 0])

    def command(self, *words, stdin=None):
        words = [
            *words,
            *["--jobs", self.jobs] * bool(self.jobs and words[0] in ("fit", "compare", "watch", "control")),
        ]
        done = subprocess.run([sys.executable, "-m", "symplant", *map(str, words)], capture_output=True, input=stdin)
        if done.returncode:
            raise symplant.SymplantError(done.stderr.decode().splitlines()[-1])

    def miss(self, model):
        """The free-run RMSE on a fresh log without noise, in the worst state, over the sensor noise."""
        return max(model.evaluate(self.columns(1, 0.0), warmup=20).free_run.values()) / NOISE


LOG, MODEL, PRIORS = ("rows", "states", "inputs", "trajectories"), ("states", "inputs"), ("priors",)
# name: (the sizes that matter, what has to be there before the clock starts, the job)
JOBS = {
    "read": (LOG, "csv", lambda c: symplant.read(c.csv, **c.roles)),
    "Log": (LOG, "log", lambda c: symplant.Log(np.split(c.log.states, c.size.trajectories))),
    "fit": (LOG, "log", lambda c: c.fit()),
    "fit, order 1": (LOG, "log", lambda c: c.fit(order=1)),
    "fit, continuous": (LOG, "log", lambda c: c.fit(continuous=True)),
    "fit, 24 samples": (LOG, "log", lambda c: c.fit(order=1, samples=24)),
    "fit, priors": (LOG + PRIORS, "log", lambda c: c.fit(order=1, priors=c.priors)),
    "Learner": (LOG, "table", Case.learn),
    "compare": (LOG, "log", lambda c: symplant.compare(c.log, order=1, ni=5, jobs=c.jobs)),
    "SymbolicRegressor": (LOG[:3], "log", Case.regress),
    "from_equations": (MODEL, "model", lambda c: symplant.Model.from_equations(str(c.model), inputs=c.inputs)),
    "step": (MODEL, "model", lambda c: c.model.step(c.log.states[0], c.log.inputs[0])),
    "step, every row": (LOG[:3], "model", lambda c: c.model.step(c.log.states, c.log.inputs)),
    "jacobians": (LOG[:3], "model", lambda c: c.model.jacobians(c.log.states, c.log.inputs)),
    "linearize": (MODEL, "model", lambda c: c.model.linearize(c.log.states[0], c.log.inputs[0])),
    "simulate": (LOG, "model", lambda c: c.model.simulate(c.log)),
    "band": (LOG, "model", lambda c: c.model.band(c.log)),
    "evaluate": (LOG, "model", lambda c: c.model.evaluate(c.log)),
    "refit": (LOG, "model", lambda c: c.model.refit(c.log)),
    "check": (MODEL + PRIORS, "model", lambda c: c.model.check(c.priors)),
    "print": (MODEL, "model", lambda c: (str(c.model), c.model.front_table(), c.model.pick(1))),
    "save": (MODEL, "model", lambda c: c.model.save(c.folder / "copy.json")),
    "load": (MODEL, "path", lambda c: symplant.load(c.path)),
    "export_code": (MODEL, "model", lambda c: [symplant.export_code(c.model, to) for to in ("c", "python", "latex")]),
    "to_sympy": (MODEL, "model", lambda c: symplant.to_sympy(c.model)),
    "to_casadi": (MODEL, "model", lambda c: symplant.to_casadi(c.model)),
    "to_control": (MODEL, "model", lambda c: symplant.to_control(c.model)),
    "write_report": (LOG, "model", lambda c: symplant.write_report(c.model, c.log, c.folder / "report.html")),
    "design_controller": (MODEL, "model", lambda c: symplant.design_controller(c.model, c.task, jobs=c.jobs)),
    "policy": ((), "policy", lambda c: c.policy(c.log.states[0])),
    "policy, every row": (LOG[:1], "policy", lambda c: c.policy(c.log.states)),
    "$ --help": ((), "size", lambda c: c.command("--help")),
    "$ demo": ((), "size", lambda c: c.command("demo", "-o", c.folder)),
    "$ inspect": (LOG, "csv", lambda c: c.command("inspect", c.csv)),
    "$ fit": (LOG[:1], "csv", lambda c: c.command("fit", c.csv, *c.flags, "--order", 1, "-o", c.folder / "m")),
    "$ watch": (
        LOG[:1],
        "csv",
        lambda c: c.command("watch", "-", *c.flags, "-o", c.folder / f"{time.time()}", stdin=c.csv.read_bytes()),
    ),
    "$ compare": (LOG[:1], "csv", lambda c: c.command("compare", c.csv, *c.flags, "--order", 1, "--ni", 5)),
    "$ show": (MODEL, "path", lambda c: c.command("show", c.path)),
    "$ simulate": (LOG, "path", lambda c: c.command("simulate", c.path, c.csv, "-o", c.folder / "out.csv")),
    "$ evaluate": (LOG, "path", lambda c: c.command("evaluate", c.path, c.csv)),
    "$ refit": (LOG, "path", lambda c: c.command("refit", c.path, c.csv, "-o", c.folder / "m")),
    "$ check": (PRIORS, "path", lambda c: c.command("check", c.path, *(f"--prior={prior}" for prior in c.priors))),
    "$ export": (MODEL, "path", lambda c: c.command("export", c.path, "--to", "c")),
    "$ report": (LOG, "path", lambda c: c.command("report", c.path, c.csv, "-o", c.folder / "report.html")),
    "$ control": ((), "path", lambda c: c.command("control", c.path, c.task, "-o", c.folder / "p")),
}


def cpu_seconds():
    return time.process_time() + sum(os.times()[2:4])


def timed(job, case, clock):
    """Seconds for one call, and its result."""
    calls, started = 0, clock()
    while (spent := clock() - started) < LEAST_SECONDS:
        result, calls = job(case), calls + 1
    return spent / calls, result


def row(name, cases, clock):
    matters, needs, job = JOBS[name]
    cells, misses, usual = [], [], None
    for size, case in cases.items():
        if size != "usual" and size not in matters:
            cells.append("")
            continue
        try:
            getattr(case, needs), case.csv
            if size == "usual":
                job(case)  # compiles, and loads the libraries
            seconds, result = timed(job, case, clock)
            usual = seconds if size == "usual" else usual
        except symplant.SymplantError:
            cells.append("refused")
            continue
        cells.append(f"{seconds:.3g} s" if size == "usual" or usual is None else f"{seconds / usual:.1f}")
        misses += [f"{case.miss(result):.2g}"] if name.startswith(("fit", "Learner")) else []
    return [name, *cells, " ".join(misses)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""], metavar="JOB")
    parser.add_argument("--sizes", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--cpu", action="store_true", help="count processor time, for a busy machine")
    parser.add_argument("--keep", type=Path, help="keep the fitted models here, for the next run")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        root = (arguments.keep or Path(scratch)) / str(arguments.seed)
        cases = {size: Case(SIZES[size], arguments.seed, arguments.jobs, root / size) for size in arguments.sizes}
        print("| job |", " | ".join(cases), "| free-run error over the noise |")
        for name in JOBS:
            if name.startswith(tuple(arguments.names)):
                cells = row(name, cases, cpu_seconds if arguments.cpu else time.perf_counter)
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
