"""Every row of the operator table, and random expressions, in every language."""

import itertools
import re

import numpy as np
import pytest
import sympy
from exported import in_c, in_octave, in_python
from hypothesis import given, settings
from matplotlib.mathtext import MathTextParser
from naive import expressions
from numpy.testing import assert_allclose

from symplant import Model, export_code, to_casadi, to_sympy
from symplant.expr import OPERATORS, call, parse, to_text, variable
from symplant.expr.latex import to_latex

A, B = variable("a"), variable("b")
ROWS = [call(name, *(A, B)[: operator.arity]) for name, operator in OPERATORS.items()]
TRICKY = [
    "a - (b - a)",
    "a/(b*a)",
    "a/(b/3)",
    "-a**2",
    "(-a)**2",
    "(a**2)**3",
    "-(a + b)",
    "a - -b",
    "--a",
    "(-2)**2*a",
]
TRICKY += ["1/2*a", "2**-a", "a*-2", "max(sqrt(a), 1)", "min(1, log(a))", "sin(" * 45 + "a" + ")" * 45]
TRICKY += [" + ".join(f"{weight}*a*b" for weight in range(240))]
POINTS = np.array(list(itertools.product([-1, 0, 1e-9, 0.37, 2.1], [-1.3, 0, 0.5, 2])))


@pytest.fixture(scope="module")
def model():
    sides = [*ROWS, *map(parse, TRICKY)]

    @settings(max_examples=80)
    @given(expressions().filter(lambda expr: all(node.variables() for node in expr.nodes() if node.args)))
    def collect(expr):
        sides.append(expr)

    collect()
    return Model.from_equations({f"y{place}": to_text(side) for place, side in enumerate(sides)}, inputs="a,b")


@pytest.fixture(scope="module")
def wanted(model):
    """With infinities and NaN where a function is outside its domain."""
    return model.step(np.zeros((len(POINTS), len(model.states))), POINTS)


def assert_same(found, wanted):
    assert_allclose(found, wanted, rtol=1e-10, atol=1e-10)


def test_python(model, wanted, tmp_path):
    with np.errstate(all="ignore"):
        assert_same(in_python(model, tmp_path).step(np.zeros_like(wanted), POINTS), wanted)


def test_c(model, wanted, tmp_path):
    call, found = in_c(model, tmp_path), np.zeros(wanted.shape)
    for point, row in zip(POINTS, found, strict=True):
        call("step", row, point, row)
    assert_same(found, wanted)


def test_matlab(model, wanted, tmp_path):
    text = export_code(model, path=tmp_path / "every.m")
    depths = np.cumsum([(letter == "(") - (letter == ")") for letter in text])
    assert depths.max() < 32
    script = "for i = 1:rows(points), found(i, :) = every.step(found(i, :), points(i, :)); end"
    assert_same(in_octave(tmp_path, script, points=POINTS, found=np.zeros_like(wanted))["found"], wanted)


def test_casadi(model, wanted, tmp_path):
    for step in (in_python(model, tmp_path, "casadi").step, to_casadi(model)):
        found = step(np.zeros(wanted.T.shape), POINTS.T).full().T
        assert_same(found[np.isfinite(wanted)], wanted[np.isfinite(wanted)])


def test_sympy(tmp_path):
    texts = [*map(to_text, ROWS), *TRICKY[:-2]]
    model = Model.from_equations({f"y{place}": text for place, text in enumerate(texts)}, inputs="a,b")
    for form in (in_python(model, tmp_path, "sympy"), to_sympy(model)):
        function = sympy.lambdify([list(form.input)], list(form.right_sides), "numpy")
        for point in ([0.37, -1.3], [2.1, 0.5]):
            assert_same(function(point), model.step(np.zeros(len(texts)), point))


def test_latex_of_every_row_is_sound_and_its_own():
    texts = [to_latex(row) for row in ROWS]
    assert len(set(texts)) == len(texts)
    for text in texts:
        MathTextParser("path").parse(f"${text}$")


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("2e-6*p + v", r"2 \times 10^{-6}\,p + v"),
        ("x - 0.123456*v_f*cos(phi)", r"x - 0.1235\,v_{f}\,\operatorname{cos}\left(\phi\right)"),
        ("-(a + b)", r"-\left(a + b\right)"),
        ("a - (b - c)", r"a - \left(b - c\right)"),
        ("a*(-2)", r"a \cdot \left(-2\right)"),
        ("(-a)**2", r"\left(-a\right)^{2}"),
        ("(a**2)**3", r"\left(a^{2}\right)^{3}"),
        ("(-a - b)*c", r"\left(-a - b\right)\,c"),
        ("2*(3*a)", r"2 \cdot 3\,a"),
        ("-x0/(1 + abs(θ))", r"-\frac{x_{\mathrm{0}}}{1 + \left|\theta\right|}"),
        ("y[k-2]**2", r"y[k-2]^{2}"),
        ("0", "0"),
    ],
)
def test_latex(text, latex):
    assert to_latex(parse(text)) == latex


@pytest.mark.parametrize("name", ["\\input{x}", "a}$%#&^~b", "a_b_c", "</script>", "a\nb"])
def test_a_name_stays_text_in_latex(name):
    text = to_latex(variable(name))
    assert set(re.findall(r"\\([a-z]+)", text)) <= {"mathrm", "backslash", "wedge", "sim"}
    assert not re.search(r"(?<!\\)[$%#&^~_\n]|<[^}]", text)
    MathTextParser("path").parse(f"${text}$".replace(r"\&", "").replace(r"\#", ""))
