"""Printed equations, typed back in, behave as the model does."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from naive import expressions

from symplant import Model
from symplant.expr import to_text

# These stay finite, and have no jump that rounding could move a point across.
OPERATORS = ("add", "sub", "mul", "sin", "cos", "tanh", "square", "abs", "min", "max")
weights = st.integers(-300, 300).filter(bool).map(lambda hundredths: hundredths / 100)
examples = settings(max_examples=50)


def texts(names, leaves=5):
    return expressions(names, OPERATORS, leaves).map(lambda expr: f"({to_text(expr)})")


def typed_back(model):
    """Only the text is given again, and the roles that a log has."""
    roles = {"states": model.states, "inputs": model.inputs, "dt": model.dt, "quaternion": model.roles.quaternion}
    again = Model.from_equations(str(model), **roles)
    assert list(map(str, again.extended_state)) == list(map(str, model.extended_state))
    assert again.constants == model.constants
    random = np.random.default_rng(0)
    states, inputs = (random.uniform(-1, 1, (20, len(own))) for own in (model.extended_state, model.inputs))
    expected = model.step(states, inputs)
    # The printed numbers have four digits.
    assert again.step(states, inputs) - states == pytest.approx(
        expected - states, abs=2e-3 * np.abs(expected - states).max()
    )
    return again


@examples
@given(st.sampled_from(["rate", "next"]), st.lists(texts("xhuc"), min_size=3, max_size=3), weights, st.integers(1, 3))
def test_hidden_states_outputs_and_constants(form, sides, value, substeps):
    lines = [f"{form}(x) = {sides[0]}", f"{form}(h) = {sides[1]}", f"y = {sides[2]}"]
    model = Model.from_equations(lines, "y,x", "u", dt=0.01, constants={"c": value}, substeps=substeps, hidden="h")
    assert typed_back(model).equations.scheme == model.equations.scheme


@examples
@given(texts("xzu"), texts("xz"), st.lists(weights, min_size=4, max_size=4))
def test_parts_within_parts(outer, inner, factors):
    small = f"sin(0.37*x*z + {inner})"
    large = f"tanh({small} + 1.7*u + {outer})"
    lines = [
        f"rate(x) = {factors[0]}*{large} - x",
        f"rate(z) = u - {factors[1]}*{large} + {factors[2]}*{small}",
        f"y = {factors[3]}*{small}",
    ]
    model = Model.from_equations(lines, "x,z,y", "u", dt=0.01)
    assert "\nr1 = " in str(model)
    typed_back(model)


def test_a_shared_part_is_printed_once_and_takes_no_name_that_is_in_use():
    lines = ["rate(r1) = u - 0.8*r1*z/(0.3 + r1**2)", "rate(z) = 0.4*r1*z/(0.3 + r1**2) - z"]
    model = Model.from_equations(lines, inputs="u", dt=0.01)
    assert str(model).count("0.3") == 1 and "\nr2 = " in str(model)
    typed_back(model)


@examples
@given(st.lists(texts("pqvwu"), min_size=2, max_size=2), weights, st.sampled_from(["", "v,w", "w"]))
def test_coupled_bodies(forces, coupling, hidden):
    lines = [
        "rate(p) = v",
        "rate(q) = w",
        f"(6 + cos(q))*rate(v) + {coupling}*cos(p - q)*rate(w) = u + {forces[0]}",
        f"{coupling}*cos(p - q)*rate(v) + 4*rate(w) = {forces[1]} - 0.5*sin(q)",
    ]
    model = Model.from_equations(lines, inputs="u", dt=0.01, hidden=hidden or None)
    assert sum("rate(v)" in line and "rate(w)" in line for line in str(model).splitlines()) == 2
    typed_back(model)


def test_coupled_rates_solve_their_equations():
    lines = ["2*rate(v) + cos(q)*rate(w) + 3*v = u", "cos(q)*rate(v) + rate(w) = -sin(q)", "rate(q) = w"]
    model = Model.from_equations(lines, "v,w,q", "u")
    expected = np.linalg.solve([[2, np.cos(0.4)], [np.cos(0.4), 1]], [1.5 - 3 * 0.2, -np.sin(0.4)])
    assert model.linearize([0.2, -1, 0.4], [1.5]).value == pytest.approx([*expected, -1])


@examples
@given(texts(("qw", "qx", "qy", "qz", "r", "u")), weights)
def test_a_quaternion_keeps_its_unit_length(torque, gain):
    rates = {
        "qw": f"-0.5*(qx*r + qy*{gain}*u)",
        "qx": f"0.5*(qw*r - qz*{gain}*u)",
        "qy": f"0.5*(qz*r + qw*{gain}*u)",
        "qz": f"0.5*(qx*{gain}*u - qy*r)",
        "r": torque,
    }
    model = Model.from_equations(rates, inputs="u", dt=0.01, continuous=True, quaternion="qw,qx,qy,qz")
    assert np.linalg.norm(typed_back(model).step([1, 2, 3, 4, 1], [1])[:4]) == pytest.approx(1)


@examples
@given(st.lists(weights, min_size=3, max_size=3), st.integers(1, 4), st.integers(0, 3), st.booleans())
def test_history_and_dead_time(factors, lag, delay, is_continuous):
    a, b, c = factors
    lines = [f"next(x) = {a}*x[k-{lag}] + {b}*h", f"next(h) = {c}*sin(u[k-{delay}])", f"y = h + u[k-{lag}]"]
    if is_continuous:
        lines[:2] = f"rate(x) = {a}*x + {b}*h", lines[1].replace("next", "rate")
    typed_back(Model.from_equations(lines, "x,y", "u", dt=0.1, hidden="h"))


@pytest.mark.parametrize("name", ["motor rpm", "rate", "where", "a.b/c", "x#1", "θ", "(hidden)"])
def test_awkward_names(name):
    for hidden in (None, [name]):
        rates = {"x": f"`{name}` - x", name: f"u - 2*`{name}`"}
        typed_back(Model.from_equations(rates, inputs="u", dt=0.1, continuous=True, hidden=hidden))
