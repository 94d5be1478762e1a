import copy
import functools
import math
import pickle

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from symplant.base.errors import SymplantError
from symplant.expr import OPERATORS, call, derivative, parse, simplify, to_text, variable
from symplant.expr.program import Program, evaluate
from symplant.expr.simplification import expand

A, B = variable("a"), variable("b")
POINTS = dict(zip("ab", np.random.default_rng(0).uniform(-2, 2, (2, 40)), strict=True))
# Rounding decides the others at their jumps and poles, so only these can be compared after rewriting.
TAME = ("add", "sub", "mul", "min", "max", "square", "cube", "abs", "sin", "cos", "atan", "tanh", "sigmoid")


def applied(name):
    return call(name, *(A, B)[: OPERATORS[name].arity])


@pytest.mark.parametrize("name", OPERATORS)
def test_kernel_equals_numpy_also_at_the_edges(name):
    edges = [-800, -30, -1, -1e-9, 0, 1e-9, 1, 30, 800, 1e5, math.nan]
    a, b = (grid.ravel() for grid in np.meshgrid([*edges, *POINTS["a"]], edges))
    expected = naive.evaluate(applied(name), {"a": a, "b": b})
    np.testing.assert_allclose(evaluate(applied(name), {"a": a, "b": b}), expected, rtol=1e-14, atol=1e-300)


@pytest.mark.parametrize("name", OPERATORS)
def test_both_derivatives_equal_differences(name):
    points = np.abs([POINTS["a"], POINTS["b"]]) * 0.6 + 0.1
    program = Program.compile([applied(name)], [A, B])
    for index, by in enumerate("ab"):
        step = 1e-6 * np.eye(2)[:, [index]]
        expected = (program(points + step) - program(points - step))[0] / 2e-6
        symbolic = evaluate(derivative(applied(name), by), dict(zip("ab", points, strict=True)))
        np.testing.assert_allclose(symbolic, expected, rtol=1e-6, atol=1e-8)
        np.testing.assert_allclose(program.jacobian(points)[0, index], expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", [name for name, operator in OPERATORS.items() if operator.parity])
def test_stated_parity(name):
    mirrored = evaluate(applied(name), {"a": -POINTS["a"]})
    np.testing.assert_allclose(mirrored, OPERATORS[name].parity * evaluate(applied(name), POINTS), rtol=1e-14)


@given(naive.expressions(operators=TAME))
def test_printing_parsing_and_simplifying_keep_the_function(expr):
    expected = np.broadcast_to(naive.evaluate(expr, POINTS), 40)
    for form in (expr, parse(to_text(expr)), simplify(expr), expand(expr), parse(to_text(simplify(expr)))):
        np.testing.assert_allclose(evaluate(form, POINTS), expected, rtol=1e-7, atol=1e-7)


@given(naive.expressions())
def test_printed_text_is_stable(expr):
    text = to_text(parse(to_text(expr)))
    assert to_text(parse(text)) == text


@given(naive.expressions(operators=("add", "sub", "mul", "square", "sin", "cos", "tanh")))
def test_chain_rule_agrees_in_both_forms(expr):
    compiled = Program.compile([expr], [A, B]).jacobian(np.array([POINTS["a"], POINTS["b"]]))[0, 0]
    np.testing.assert_allclose(evaluate(derivative(expr, "a"), POINTS), compiled, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(
    ("text", "simple"),
    [
        ("a + a - 0*b", "2*a"),
        ("2*(a*3)*b/a", "6*b"),
        ("cos(b)*0.05*a", "0.05*a*cos(b)"),
        ("sin(-a) + cos(-b)", "-sin(a) + cos(b)"),
        ("sin(a + pi/2)", "cos(a)"),
        ("abs(-2*a + 4)", "2*abs(a - 2)"),
        ("(2*a + 2)**2", "4*(a + 1)**2"),
        ("a*a*a*a/(2*b)", "0.5*a**4/b"),
        ("1 - (a - b)", "-a + b + 1"),
        ("a/0", "a/0"),
        ("(1e200*a)**2", "(1e+200*a)**2"),
    ],
)
def test_known_simplifications(text, simple):
    assert to_text(simplify(parse(text))) == simple


def test_printing_hides_no_small_term():
    assert to_text(parse("2.00001e-6*p + v"), digits=4) == "2e-06*p + v"


@pytest.mark.parametrize("name", ["N", "lambda", "motor rpm", "gyro[0]", "θ", "pi", "a`b", "a-b", "sin", "m²"])
def test_awkward_names_survive(name):
    expr = call("sin", variable(name)) * variable(name, -2)
    assert parse(to_text(expr), [name]) == expr


def test_known_names_need_no_backticks():
    assert parse("motor rpm*gyro[0]", ["motor rpm", "gyro[0]"]) == variable("motor rpm") * variable("gyro[0]")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("speeed + 1", "did you mean 'speed'"),
        ("sinn(speed)", "did you mean 'sin'"),
        ("2 speed", r"write every product with \*"),
        ("max(speed)", "takes 2 arguments"),
        ("__import__('os')", "unknown function"),
    ],
)
def test_parse_errors_name_the_cause(text, message):
    with pytest.raises(SymplantError, match=message):
        parse(text, ["speed"])


@given(st.text("ab k[]()+-*/^.,`e019sin", max_size=25))
def test_any_text_parses_or_is_refused(text):
    try:
        expr = parse(text)
    except SymplantError as error:
        assert "^" in str(error)
    else:
        assert to_text(parse(to_text(expr))) == to_text(expr)


@pytest.mark.parametrize("text", ["a[k-1]*sin(b)", " + ".join(["a"] * 250), "*".join(["a"] * 250)], ids=range(3))
def test_copies_are_equal(text):
    expr = parse(text)
    assert copy.deepcopy(expr) == pickle.loads(pickle.dumps(expr)) == parse(text) == expr
    assert parse(text.replace("a", "a[k-2]", 1).replace("[k-1]", "")) != expr


def test_shared_parts_are_compared_once():
    def tower(shift):
        return functools.reduce(lambda below, _: below * below, range(100), variable("a", shift))

    # Python gives -1 and -2 the same hash. The results are named, or a failure would print 2**100 leaves.
    is_same, is_other = tower(-1) == tower(-1), tower(-1) != tower(-2)
    assert is_same and is_other


def test_nested_powers_are_multiplied_out_only_so_far():
    expr = parse("cube(" * 20 + "a" + " - 0.5)" * 20)
    assert expand(expr).size < 20_000
    np.testing.assert_allclose(evaluate(expand(expr), {"a": 0.4}), evaluate(expr, {"a": 0.4}), rtol=1e-9)
