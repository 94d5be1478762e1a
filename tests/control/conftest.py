import tomllib

import pytest

from symplant import Model, design_controller
from symplant.systems.pendulum import SWING_UP, pendulum


@pytest.fixture
def swing_up():
    """The pendulum's task on a grid of 31 x 31."""
    task = tomllib.loads(SWING_UP)
    for state in task["states"].values():
        state["points"] = 31
    return task


@pytest.fixture
def pendulum_policy(swing_up):
    return design_controller(pendulum(), swing_up)


@pytest.fixture
def slider():
    return Model.from_equations({"x": "x + u"}, inputs="u", dt=0.5)


@pytest.fixture
def slide():
    """Minimum time to 0, at one unit a step."""
    return {
        "discount": 0.9,
        "steps": 20,
        "starts": [{"x": x} for x in range(-5, 6)],
        "states": {"x": {"range": [-5, 5], "goal": 0, "tolerance": 0.25, "points": list(range(-5, 6))}},
        "inputs": {"u": {"range": [-1, 1], "levels": 3}},
    }
