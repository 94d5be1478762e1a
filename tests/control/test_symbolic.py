import json
import math
import re

import numpy as np
import pytest

import symplant
from symplant import Model, design_controller
from symplant.control.formulas import count_parameters, formula_lines
from symplant.control.value.axes import scattered
from symplant.control.value.probing import prepare
from symplant.control.value.symbolic.advantages import with_close_calls
from symplant.control.value.symbolic.bellman import Bellman
from symplant.control.value.symbolic.fitting import Fitter, Iterate
from symplant.control.value.symbolic.policy_evaluation import PolicyEvaluation
from symplant.expr import call, parse, total, variable
from symplant.expr.program import Program, evaluate
from symplant.search import Formula
from symplant.systems.pendulum import pendulum

METHODS = ("value", "policy", "direct")
LINEAR = Model.from_equations({"x": "0.9*x + u"}, inputs="u")
QUADRATIC = {
    "discount": 0.9,
    "reward": "-x**2 - u**2",
    "states": {"x": {"range": [-1, 1], "goal": 0, "tolerance": 0.1}},
    "inputs": {"u": {"range": [-1, 1], "levels": 61}},
}


def riccati_cost():
    cost = 0.0
    for _ in range(200):
        cost = 1 + 0.9 * 0.81 * cost / (1 + 0.9 * cost)
    return cost


@pytest.mark.parametrize(
    ("method", "search"),
    [*((method, "sngp") for method in METHODS), *(("value", other) for other in ("mggp", "mrgp", "efs"))],
)
def test_each_iteration_finds_the_solution_of_the_riccati_equation(method, search):
    evaluation, random = PolicyEvaluation(prepare(LINEAR, QUADRATIC), 0), np.random.default_rng(0)
    fitter = Fitter(evaluation.process.axes, 89, search)
    iterate = fitter.zero
    for _ in range(7):
        iterate = Bellman(method, evaluation, fitter, random).on_levels(iterate, 0.01)
    places = np.linspace(-0.95, 0.95, 21)
    assert iterate(places[:, None]) == pytest.approx(-riccati_cost() * places**2, abs=0.03)


@pytest.mark.parametrize("method", METHODS)
def test_iterations_on_advantages_correct_a_value_function_that_is_too_flat(method):
    evaluation, random = PolicyEvaluation(prepare(LINEAR, QUADRATIC), 0), np.random.default_rng(0)
    fitter, places = Fitter(evaluation.process.axes, 89), np.linspace(-0.95, 0.95, 41)[:, None]
    last = fitter.fit(fitter.regression(places, -0.4 * places[:, 0] ** 2), fitter.zero, 0.01, random)
    for _ in range(8):
        visits = evaluation.visits(last.program, random)
        pairs = with_close_calls(evaluation, (), last, last, visits, 300, 14, random)
        last = Bellman(method, evaluation, fitter, random).on_advantages(last, last, pairs, visits, 300, 0.005)
    policy = symplant.Policy(evaluation.process, fitter.expression(last), method)
    gain = 0.9 * 0.9 * riccati_cost() / (1 + 0.9 * riccati_cost())
    assert policy(places) == pytest.approx(-gain * places, abs=0.07)


@pytest.mark.parametrize("parameters", [7, 12, 20, 89])
def test_the_printed_formula_is_the_one_that_was_tested_and_keeps_to_its_limit(swing_up, parameters):
    swing_up["states"]["angle"]["goal"] = 1.0
    axes, random = prepare(pendulum(), swing_up).axes, np.random.default_rng(parameters)
    fitter, states = Fitter(axes, parameters), scattered(axes, 200, random)
    targets = np.sin(states[:, 0] + 0.1 * states[:, 1]) * np.abs(states[:, 1] - 3)
    iterate = fitter.fit(fitter.regression(states, targets), fitter.zero, 0.05, random)
    formula = fitter.expression(iterate)
    assert np.std(iterate(states) - targets) < np.std(targets)
    assert evaluate(formula, {"angle": states[:, 0], "speed": states[:, 1]}) == pytest.approx(iterate(states), abs=1e-6)
    assert count_parameters(formula) <= parameters


def test_a_formula_serves_where_a_grid_would_be_coarse():
    """Four states that one input drives, of which the reward sees the last."""
    model = Model.from_equations({"a": "u", "b": "a", "c": "b", "d": "0.5*d + c"}, inputs="u")
    states = {name: {"range": [-1, 1]} for name in "abc"} | {"d": {"range": [-2, 2], "goal": 1, "tolerance": 0.05}}
    task = {"discount": 0.8, "steps": 20, "reward": "-(d - 1)**2", "states": states}
    task["inputs"] = {"u": {"range": [-1, 1], "levels": 9}}
    assert design_controller(model, task, "value", effort=0.03).evaluate().success_rate == 1


def test_a_formula_swings_the_pendulum_up_nearly_as_well_as_a_grid(swing_up, pendulum_policy, tmp_path, monkeypatch):
    monkeypatch.setattr("symplant.control.design.fuzzy_iteration", None)
    policy = design_controller(pendulum(), swing_up, "value", parameters=45, effort=0.2)
    outcome = policy.evaluate()
    assert policy.parameters <= 45
    assert outcome.success_rate == 1
    assert outcome.mean_return > 1.02 * pendulum_policy.evaluate().mean_return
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


@pytest.mark.parametrize("parameters", [1, 50])
def test_a_number_that_was_tuned_to_infinity_is_saved_and_exported_as_a_finite_one(parameters, tmp_path):
    process, x = prepare(LINEAR, QUADRATIC), variable("x")
    terms = Program.compile([x * x, call("tanh", -math.inf * x)], [x])
    found = Formula(terms, np.array([-1.0, 0.5]), 0.0, 7, 0.0, 0.0)
    policy = symplant.Policy(process, Fitter(process.axes, parameters).expression(Iterate(terms, found)), "direct")
    policy.save(tmp_path / "policy.json")
    assert symplant.load(tmp_path / "policy.json").value([[-0.5], [0.5]]).tolist() == [0.25, -0.75]
    assert not re.search(r"\binf\*", symplant.export_code(policy, "c"))


def test_a_file_with_inf_in_its_formula_opens(tmp_path):
    symplant.Policy(prepare(LINEAR, QUADRATIC), parse("x"), "direct").save(path := tmp_path / "policy.json")
    document = json.loads(path.read_text())
    document["value"]["formula"] = "-min(abs(4*x), tanh(inf*0.8)) + tanh(-inf*x)"
    path.write_text(json.dumps(document))
    assert symplant.load(path).value([[-0.125], [0.5]]).tolist() == [0.5, -2]


def test_a_formula_that_would_not_load_is_not_saved(tmp_path):
    policy = symplant.Policy(prepare(LINEAR, QUADRATIC), total([variable("x")] * 300), "direct")
    with pytest.raises(symplant.SymplantError, match="would not load again"):
        policy.save(tmp_path / "policy.json")
    assert not list(tmp_path.iterdir())
