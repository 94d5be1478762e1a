"""Written machines, their noisy logs, and what `fit` makes of those."""

import numpy as np

import symplant
from symplant import Model
from symplant.systems.plant import random_steps


def machine(equations, measured, dt, angles=None):
    lines = equations.split("; ")
    moving = [line[5 : line.index(")")] for line in lines if line.startswith("rate(")]
    hidden = [name for name in moving if name not in measured.split(",")]
    return Model.from_equations(lines, measured, "u", angles, dt, hidden=hidden, substeps=8)


def run(plant, inputs, start=()):
    state, states = np.zeros(len(plant.extended_state)), []
    state[: len(start)] = start
    for applied in np.vstack([inputs[:1], inputs]):
        states.append(state := plant.step(state, applied))
    return np.array(states[:-1])[:, : len(plant.states)]


def log_of(plant, seed, rows=600, low=-1, high=1, hold=10, start=(), noise=0.01):
    """The noise is a share of each sensor's deviation."""
    random = np.random.default_rng(seed)
    inputs = random_steps(rows, low, high, hold, random)
    states = run(plant, inputs, start)
    states += noise * states.std(axis=0) * random.standard_normal(states.shape)
    columns = dict(zip(plant.states, states.T, strict=True)) | {"u": inputs[:, 0]}
    return symplant.Log(columns, states=plant.states, inputs="u", angles=plant.roles.angles, dt=plant.dt)


def learnt(plant, seed, **drive):
    """The model, once it has followed an exact new log to within the noise of the old one."""
    model = symplant.fit(log_of(plant, seed, **drive), jobs=1)
    fresh = log_of(plant, seed + 100, **drive | {"noise": 0.0})
    for name, error in model.evaluate(fresh, horizon=60, warmup=30).n_step.items():
        assert error < 0.02 * fresh[name].std(), model
    assert model.equations.continuous
    return model
