import re

import numpy as np
import pytest

import symplant
from symplant import Model, design_controller
from symplant.control.formulas import count_parameters, formula_lines
from symplant.control.probing import prepare
from symplant.control.symbolic.arena import Arena, Guess
from symplant.control.symbolic.bellman import ITERATIONS
from symplant.expr import number, parse
from symplant.systems.pendulum import pendulum

LINEAR = Model.from_equations({"x": "0.9*x + u"}, inputs="u")
QUADRATIC = {
    "discount": 0.9,
    "reward": "-x**2 - u**2",
    "states": {"x": {"range": [-1, 1], "goal": 0, "tolerance": 0.1}},
    "inputs": {"u": {"range": [-1, 1], "levels": 61}},
}


@pytest.mark.parametrize(
    ("method", "search"),
    [*((method, "sngp") for method in ITERATIONS), *(("value", other) for other in ("mggp", "mrgp", "efs"))],
)
def test_each_iteration_finds_the_solution_of_the_riccati_equation(method, search):
    cost = 0.0
    for _ in range(200):
        cost = 1 + 0.9 * 0.81 * cost / (1 + 0.9 * cost)
    arena, guess, random = Arena(prepare(LINEAR, QUADRATIC), 89, 0, search), Guess(number(0)), np.random.default_rng(0)
    for _ in range(7):
        guess = ITERATIONS[method](arena, guess, 0.01, random)
    places = np.linspace(-0.95, 0.95, 21)
    assert arena.values(guess.formula, places[:, None]) == pytest.approx(-cost * places**2, abs=0.03)


def test_a_formula_swings_the_pendulum_up_nearly_as_well_as_a_grid(swing_up, pendulum_policy, tmp_path):
    policy = design_controller(pendulum(), swing_up, "value", parameters=45, effort=0.2)
    outcome = policy.evaluate()
    assert policy.parameters <= 45
    assert outcome.success_rate == 1
    assert outcome.mean_return > 1.04 * pendulum_policy.evaluate().mean_return
    policy.save(tmp_path / "policy.json")
    assert np.array_equal(symplant.load(tmp_path / "policy.json").evaluate().inputs, outcome.inputs)


def test_a_seed_gives_the_same_formula_on_any_number_of_cores():
    model = Model.from_equations({"a": "a + u"}, inputs="u", angles="a")
    task = {
        "discount": 0.8,
        "states": {"a": {"range": [0, 6.283], "goal": 0.3}},
        "inputs": {"u": {"range": [-0.5, 0.5], "levels": 5}},
    }
    one, two = (design_controller(model, task, "policy", seed=3, effort=0.02, jobs=jobs) for jobs in (1, 2))
    assert one.value_function == two.value_function
    assert np.sign(one([5.0, 2.0])[:, 0]).tolist() == [1, -1]


def test_the_printed_formula_names_shared_parts_and_holds_the_numbers_counted():
    formula = parse("2*abs(z1 - 3) - 4*sin(z1 - 3)**2 - cos(z1) + 5")
    lines = formula_lines("V", formula, {"z1"})
    assert lines == ["V = 2*abs(z2)", "    - 4*sin(z2)**2", "    - cos(z1)", "    + 5", "where", "    z2 = z1 - 3"]
    assert count_parameters(formula) == len(re.findall(r"(?<![z*])\d", "".join(lines))) == 4
