"""`Learner` on the simulated robot with sensor noise: the figures of docs/benchmarks.md.

python benchmarks/streaming.py [change] [steady] [speed]
"""

import resource
import sys
import time
import warnings

import numpy as np

import symplant
from symplant.systems import robot
from symplant.systems.faults import worn_robot
from symplant.systems.plant import random_steps, record

NOISE = 0.002


def new_learner(**options):
    return symplant.Learner("x,y,phi", "v_f,v_a", "phi", dt=0.2, order=1, **options)


def drive(plant, start, rows, seed):
    return record(
        plant, start, random_steps(rows, robot.SLOWEST, robot.FASTEST, 3, np.random.default_rng(seed)), NOISE, seed
    )


def feed(learner, log, rows, batch):
    table = np.hstack([log.states, log.inputs])[rows]
    for start in range(0, len(table), batch):
        learner.add(table[start : start + batch])


def change(seeds=3):
    def errors(model, plant):
        return np.array(list(model.evaluate(drive(plant, np.zeros(3), 2000, 99), 1).one_step.values()))

    for seed in range(seeds):
        learner, before = new_learner(background=False), robot.random_log(1000, seed, NOISE)
        learner.add(before)
        earlier, after = errors(learner.model, robot.robot()), drive(worn_robot(), before.states[-1], 300, 50 + seed)
        ratios = [errors(learner.model, worn_robot()) / earlier]
        for rows in (slice(0, 50), slice(50, 300)):
            feed(learner, after, rows, 10)
            ratios.append(errors(learner.flush(), worn_robot()) / earlier)
        worst = ", ".join(f"{ratio.max():.2f}" for ratio in ratios)
        print(
            f"change at 1000, found at {learner.changes}; worst error ratio after 0, 50 and 300 samples: {worst}",
            flush=True,
        )


def steady():
    learner = new_learner(background=False)
    feed(learner, robot.random_log(100_000, 1, NOISE), slice(None), 250)
    print(f"{len(learner.changes)} false alarms in {learner.rows:,} steady samples")


def speed():
    """The same million rows come ten times, so that the source's own memory stays put."""
    log, peaks = robot.random_log(1_000_000, 1, NOISE), []
    symplant.fit(robot.random_log(50), order=1, effort=0.1)  # compiles
    learner, start, cpu = new_learner(), time.perf_counter(), time.thread_time()
    for _ in range(10):
        feed(learner, log, slice(None), 10_000)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
    rates = [learner.rows / seconds for seconds in (time.perf_counter() - start, time.thread_time() - cpu)]
    print(
        f"{rates[0]:,.0f} samples a second, {rates[1]:,.0f} a second of the caller's CPU; peak MB by million: {peaks}"
    )
    print(learner.close(), f"\n{len(learner.changes)} changes")


if __name__ == "__main__":
    warnings.simplefilter("ignore", symplant.SymplantWarning)
    parts = {"change": change, "steady": steady, "speed": speed}
    for name in sys.argv[1:] or parts:
        parts[name]()
