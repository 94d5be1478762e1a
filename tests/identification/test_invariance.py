"""The same machine, logged in another way, gets the same predictions."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from written_machines import log_of, machine

import symplant

pytestmark = pytest.mark.filterwarnings("ignore::symplant.SymplantWarning")

MACHINES = {
    "tank": ("rate(x) = u + 1.5 - 1.2*sqrt(x); rate(y) = 2*x - 1.5*y", (1.5, 2.0)),
    "drive": ("rate(x) = 3*tanh(2*u) - 2*x; rate(y) = 2*x - y - 0.5*y*abs(y)", (0.0, 0.0)),
}
NAMES, WARMUP = ("x", "y", "u"), 30
few = settings(max_examples=3, deadline=None, derandomize=True)
machines = st.sampled_from(list(MACHINES))


@functools.cache
def columns_of(name, seed):
    equations, start = MACHINES[name]
    log = log_of(machine(equations, "x,y", 0.1), seed, hold=15, start=start, noise=0.01 * (seed == 0))
    return {name: np.array(log[name]) for name in NAMES}


def predictions(name, gains=(1, 1, 1), zeros=(0, 0, 0), states=("x", "y"), idle=None, **options):
    """On a fresh log, in the first units and zeros, and as shares of the signals' deviations."""

    def written(seed):
        columns = {
            signal: gain * (columns_of(name, seed)[signal] + zero)
            for signal, gain, zero in zip(NAMES, gains, zeros, strict=True)
        }
        if idle is not None:
            columns["idle"] = np.repeat(np.random.default_rng([idle, seed]).uniform(-1, 1, 60), 10)
        return symplant.Log(columns, states=states, inputs=[each for each in columns if each not in states], dt=0.1)

    simulated = symplant.fit(written(0), jobs=1, **options).simulate(written(1), warmup=WARMUP)[WARMUP:]
    simulated = simulated[:, [states.index("x"), states.index("y")]] / gains[:2] - zeros[:2]
    return simulated / [columns_of(name, 1)[signal].std() for signal in "xy"]


usual = functools.cache(predictions)


def assert_alike(name, **changes):
    """Within the noise of the log."""
    assert np.sqrt(np.mean((predictions(name, **changes) - usual(name)) ** 2, axis=0)).max() < 0.01


@few
@given(machines, st.tuples(*[st.floats(-4, 5)] * 3))
def test_units(name, exponents):
    assert_alike(name, gains=10.0 ** np.array(exponents))


@few
@given(machines, st.tuples(*[st.floats(-300, 300)] * 3))
def test_zeros(name, zeros):
    assert_alike(name, zeros=np.array(zeros))


@few
@given(machines, st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_signs(name, signs):
    assert_alike(name, gains=np.array(signs))


@pytest.mark.parametrize("name", MACHINES)
def test_the_order_of_columns(name):
    assert_alike(name, states=("y", "x"))


@few
@given(machines, st.integers(0, 1_000))
def test_an_idle_input(name, seed):
    assert_alike(name, idle=seed)


@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.parametrize("prior", ["increasing(rate(x), u)", "decreasing(rate(y), y)"])
def test_a_prior_that_holds_anyway(name, prior):
    assert_alike(name, priors=prior)
