import re
import sys

import pytest
from click.testing import CliRunner
from exported import program, run
from hypothesis import given
from hypothesis import strategies as st

import symplant
from symplant import Model, SymplantError, export_code
from symplant.cli.main import commands
from symplant.export.names import identifiers
from symplant.export.targets import target_names
from symplant.expr import variable
from symplant.systems.pendulum import pendulum
from symplant.systems.robot import robot


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    robot().save("robot.json")
    return lambda *arguments: CliRunner().invoke(commands, ["export", "robot.json", *arguments])


@pytest.mark.parametrize("to", target_names())
def test_the_command_prints_each_language(export, to):
    assert export("--to", to).stdout == export_code(robot(), to)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [(["-o", "model.c"], "model"), (["-o", "my-bot.c"], "my_bot"), (["--name=a", "-o", "b.c"], "a")],
)
def test_c_is_named_after_its_file(export, tmp_path, arguments, name):
    assert export(*arguments).output == ""
    signature = f"void {name}_step(const double *state, const double *input, double *next)\n{{"
    assert signature in (tmp_path / arguments[-1]).read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "say which language"),
        (["--to", "mathlab"], "did you mean 'matlab'"),
        (["--to", "c", "--name", "a;b"], "as in a_b"),
        (["-o", "my-model.m"], "as in my_model"),
        (["-o", "step.m"], "name the file step_model.m"),
        (["-o", "while.m"], "already has a meaning"),
        (["-o", "a.m", "--name", "b"], "named b.m"),
        (["--to", "latex", "--digits", "0"], "digits must be"),
        (["--to", "c", "-o", "robot.json"], "also an input"),
        (["-o", "missing/model.c"], "cannot write"),
    ],
)
def test_mistakes_get_one_message(export, arguments, message):
    result = export(*arguments)
    assert result.exit_code == 1 and message in result.stderr


def test_cpp_links_two_models_that_need_only_libm(tmp_path):
    export_code(robot(), path=tmp_path / "robot.c")
    export_code(pendulum(), path=tmp_path / "pendulum.c")
    (tmp_path / "main.cpp").write_text(
        '#define ROBOT_HEADER\n#include "robot.c"\n#define PENDULUM_HEADER\n#include "pendulum.c"\n'
        "int main() { double x[ROBOT_STATES] = {0}, u[ROBOT_INPUTS] = {1, 0}; robot_step(x, u, x);\n"
        "pendulum_step(x, u, u); return !(x[0] > 0.19 && x[0] < 0.21); }\n"
    )
    run(program("gcc"), "-c", "-fno-stack-protector", "robot.c", "pendulum.c", folder=tmp_path)
    called = set(re.findall(r"U _?(\w+)", run(program("nm"), "robot.o", "pendulum.o", folder=tmp_path)))
    assert {"sin", "cos"} <= called <= {"sin", "cos", "sqrt", "fmin", "fmax", "rint"}
    run(program("g++"), "main.cpp", "robot.o", "pendulum.o", "-o", "main", folder=tmp_path)
    run(tmp_path / "main")


@given(st.lists(st.text("aθ_ 2km1\n", max_size=6) | st.text(), unique=True), st.integers(-2, 1))
def test_any_names_give_distinct_plain_identifiers(names, shift):
    leaves = {variable(name, own) for name in names for own in (0, shift)}
    found = set(identifiers(leaves).values())
    assert len(found) == len(leaves)
    assert all(re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,62}", identifier) for identifier in found)


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "casadi", None)
    with pytest.raises(SymplantError, match=r"pip install 'symplant\[casadi\]'"):
        symplant.to_casadi(robot())


def test_models_typeset_themselves():
    model = Model.from_equations({"y": "a*y[k-1] + u"}, inputs="u", constants={"a": 0.5})
    assert model._repr_latex_() == "$$\\begin{aligned}\ny[k+1] &= a\\,y[k-1] + u[k] \\\\\na &= 0.5\n\\end{aligned}$$"
    long = Model.from_equations({"x": " + ".join(f"{weight}*sin(x)" for weight in range(2, 20))}, continuous=True)
    assert [row.count("sin") for row in export_code(long, "latex").splitlines()[2:-2]] == [6, 6, 6]
