"""Checking equations: known answers, and proofs against dense sampling."""

import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from symplant import Model, load
from symplant.cli.main import commands
from symplant.expr import OPERATORS, call, number, variable
from symplant.expr.program import evaluate
from symplant.priors.intervals import enclose


def model_of(side, continuous=True):
    model = Model.from_equations({"x": side}, inputs="a,b", dt=0.1, continuous=continuous)
    return replace(model, ranges={"x": (-2.0, 2.0), "a": (-1.0, 3.0), "b": (-1.0, 3.0)})


@pytest.mark.parametrize(
    ("statement", "good", "bad"),
    [
        ("rate(x) == 0 when a == 0", "a*cos(x) + tanh(a*b)", "a*cos(x) + 1e-8"),
        ("rate(x) == a", "a", "1.000001*a"),
        ("rate(x) == a/2 when a == b and 0 < a <= 3", "a*b/(a + b)", "a*b/(a + b + 0.001)"),
        ("rate(x) <= a when 0 < a <= 3 and 0 < b <= 3", "a*b/(a + b)", "1.01*a*b/(a + b)"),
        ("rate(x)*x <= 0 when a == 0 and -pi <= x <= pi", "a - 9*sin(x)", "a - 9*sin(x + 0.001)"),
        ("-1 <= rate(x) <= 1", "sin(a*b)", "1.0001*sin(a*b)"),
        ("rate(x) >= 0 when a >= b + 1", "a - b", "a - b - 1.1"),
        ("rate(x) == 0 when abs(a) <= 0.5", "max(a - 0.5, 0)", "max(a - 0.4999, 0)"),
        ("increasing(rate(x), a) when -10 <= a <= 10", "a + sign(a) + x", "a - 0.01*sign(a - 7)"),
        ("increasing(rate(x), a, b)", "a**3 + tanh(b)", "a**3 - 0.001*a + b"),
        ("decreasing(rate(x), x)", "-x*a**2", "1/(x - 0.3)"),
        ("convex(rate(x), a)", "abs(a) + exp(a)*b**2", "a**2 - 0.01*abs(a - 1)"),
        ("concave(rate(x), a) when 0.1 <= a <= 3", "log(a)", "log(a) + 0.1*sign(a - 1)"),
        ("independent(rate(x) - x, x, b)", "x + a", "x + a + 1e-6*b"),
        ("affine(rate(x), a, b)", "a*sin(x) + b + x**2", "a*b"),
        ("symmetric(rate(x), a, b)", "sin(a + b) + min(a, b) + a*x + b*x", "sin(a + 1.001*b)"),
        ("odd(rate(x), x, a)", "sin(x) + a*abs(a)*b", "sin(x) + a*x"),
        ("even(rate(x), x)", "cos(x) + abs(x)*a", "cos(x + 0.001)"),
        ("contains(rate(x), sin(x))", "a - 3*sin(x)", "a - 3*sin(1.1*x)"),
    ],
)
def test_each_kind_is_proved_or_refuted(statement, good, bad):
    assert model_of(good).check(statement)[0].outcome == "proved"
    assert model_of(bad).check(statement)[0].outcome == "violated"


def test_the_worst_violation_is_found_with_its_place():
    (status,) = model_of("1.25 - (x - 0.5)**2 - (a - 2)**2 - (b - 1)**2").check("rate(x) <= 1")
    assert status.violation == pytest.approx(0.25, rel=1e-6)
    assert status.where == pytest.approx({"x": 0.5, "a": 2, "b": 1}, abs=1e-3)
    assert str(status).startswith("violated by 0.25 at x = 0.")


def test_what_cannot_be_proved_is_only_said_to_hold():
    (status,) = model_of("sin(a*b)**2 + cos(a*b)**2").check("rate(x) == 1")
    assert str(status) == "held on 100,000 points"


@pytest.mark.parametrize("side", ["sqrt(a)", "a/a", "log(abs(a))**2"])
def test_a_model_that_is_not_finite_holds_nothing(side):
    assert "not finite" in str(model_of(side).check("rate(x) >= 0")[0])


def test_a_signal_without_an_index_stands_for_its_history():
    model = model_of("x + 0.5*(x - x[k-1]) + a[k-2]", continuous=False)
    holding = ["next(x) == x when a == 0", "increasing(next(x), a)", "independent(next(x) - x, x)", "odd(x[k+1], x, a)"]
    broken = ["next(x) == x when a == 0 and x[k-1] <= 1", "independent(next(x), a)", "decreasing(next(x), a[k-2])"]
    assert [status.holds for status in model.check(holding + broken)] == [True] * 4 + [False] * 3


@pytest.mark.parametrize("name", OPERATORS)
def test_intervals_enclose_every_operator(name):
    random = np.random.default_rng(0)
    ends = np.sort(random.normal(size=(2, 2, 300)) * 10 ** random.uniform(-1, 1, 300) + random.normal(size=300), axis=1)
    points = ends[:, :1] + np.diff(ends, axis=1) * random.random((2, 200, 300))
    a, b = variable("a"), variable("b")
    for operands in [(a, b), (a, number(4)), (a, number(-1)), (a, number(0.5))]:
        expr = call(name, *operands[: OPERATORS[name].arity])
        low, high = enclose(expr, {a: tuple(ends[0]), b: tuple(ends[1])})
        values = evaluate(expr, {"a": points[0], "b": points[1]})
        room = 1e-12 * (1 + abs(values))
        assert np.all(np.isnan(low + high) | ((low <= values + room) & (values - room <= high)))
        assert np.isfinite(low + high).mean() > 0.2


def test_the_command_checks_a_saved_model(tmp_path):
    path = str(tmp_path / "model.json")
    model = model_of("a - x")
    replace(model, priors=model.check(["increasing(rate(x), a)", "soft: rate(x) <= 1"])).save(path)
    assert [status.outcome for status in load(path).priors] == ["proved", "violated"]
    own = CliRunner().invoke(commands, ["check", path])
    assert own.exit_code == 0
    assert "proved by" in own.stdout
    other = CliRunner().invoke(commands, ["check", path, "--prior", "rate(x) <= 4", "--json"])
    assert other.exit_code == 1
    assert json.loads(other.stdout)[0]["violation"] == pytest.approx(1)
    (tmp_path / "log.csv").write_text("x,a,b\n0,0,0\n1,1,1\n")
    assert (
        CliRunner().invoke(commands, ["check", path, str(tmp_path / "log.csv"), "--prior", "rate(x) <= 4"]).exit_code
        == 0
    )
