"""Each row of docs/limits.md: one step beyond it is refused, with a message that has the documented number."""

import json
import re
from pathlib import Path

import numpy as np
import plants
import pytest

import symplant
from symplant import Learner, Model, SymbolicRegressor, SymplantError, design_controller
from symplant.control.tracking.task import tracking_task
from symplant.control.value.policy import Policy
from symplant.control.value.probing import prepare
from symplant.control.value.task import Task
from symplant.expr import parse

PAGE = Path(__file__).parent.parent / "docs" / "limits.md"
LIMITS = {
    f"{subject}: {what}": limit
    for subject, what, limit in re.findall(r"^\| (.+) \| (.+) \| (\d\S*) \|$", PAGE.read_text(encoding="utf-8"), re.M)
}
SLIDER = Model.from_equations({"x": "x + u"}, inputs="u", dt=0.1)
LOG = plants.log_of(plants.first_order(30))


def names(letter, count):
    return [f"{letter}{place}" for place in range(count)]


def file_of(text):
    Path("file").write_text(text)
    return Path("file")


def file_of_size(size):
    """Sparse, so it takes no room."""
    with Path("file").open("wb") as file:
        file.truncate(size)
    return Path("file")


def task(state=None, levels=3, **more):
    states = {"x": {"range": [-1, 1], "goal": 0, **(state or {})}}
    return {"states": states, "inputs": {"u": {"range": [-1, 1], "levels": levels}}, **more}


def lagged(samples):
    return Model.from_equations({"x": f"0.5*x[k-{samples - 1}] + u"}, inputs="u")


def chained_prior(size):
    """Each equality doubles the first one."""
    chain = (f"u[k-{lag}] == u[k-{lag + 1}]*sin(u[k-{lag + 1}])" for lag in range(size.bit_length()))
    return "next(x) == x when " + " and ".join(chain)


def grid_of_gigabytes(size):
    model, state = Model.from_equations({"x": "x + u", "v": "v"}, inputs="u"), {"range": [-1, 1], "goal": 0}
    points = int((size * 1e9 / 136) ** 0.5)  # a point of a grid with two axes takes 136 bytes
    design_controller(model, task() | {"states": dict.fromkeys("xv", state | {"points": points})})


def closed_loop(samples):
    policy = Policy(prepare(SLIDER, task()), parse("-abs(x)"), "value")
    policy.evaluate(starts=np.zeros((samples // 1000 + 1, 1)), steps=1000)


def tracking(model=SLIDER, goal=0, **more):
    inputs = {name: {"range": [-1, 1]} for name in model.inputs}
    return tracking_task({"states": {"x": {"goal": goal}}, "inputs": inputs, **more}, model)


def large_plan(numbers):
    """A plan has a row of all operations of the model's Jacobian for each of its steps."""
    terms = " + ".join(f"sin({1 + place / 100}*x)" for place in range(numbers // 1_000_000 * 3))
    model = Model.from_equations(f"rate(x) = u - 0.001*({terms})", inputs="u", dt=0.1, substeps=32)
    design_controller(model, tracking(model, horizon=1000).to_dict())


def fit_signals(count):
    symplant.fit(symplant.Log(np.random.default_rng(0).random((20, count))))


# These take any size, and at the limit they work.
EXACT = {
    "an expression: characters": lambda size: parse("x".ljust(size)),
    "an expression: levels of brackets, signs and powers": lambda size: parse("sin(" * size + "x" + ")" * size),
    "an expression: operations in a row; a longer sum goes in several brackets": lambda size: parse("x" + "+x" * size),
    "an expression: samples back, as in `x[k-3]`": lambda size: parse(f"x[k-{size}]"),
    "priors: statements": lambda size: SLIDER.check([f"contains(next(x), {place + 1}*u)" for place in range(size)]),
    "priors: characters in a statement": lambda size: SLIDER.check("contains(next(x), u)".ljust(size)),
    "a file: bytes of priors": lambda size: SLIDER.check(file_of("#" * size)),
    "a model: states, inputs and named constants together": lambda size: Model.from_equations(
        {"x": "x"}, inputs=names("u", size - 2), constants="a"
    ),
    "a model: characters in a name": lambda size: Model.from_equations({"x" * size: "1"}),
    "a model: samples in a dead time": lambda size: Model.from_equations(
        f"rate(x) = delay(u, {size})", inputs="u", dt=1
    ),
    "a model: `substeps`": lambda size: Model.from_equations("rate(x) = -x", dt=1, substeps=size),
    "`excite`: `rows` without a model": lambda size: symplant.excite(inputs={"u": (0, 1)}, rows=size),
    "`excite`: inputs without a model": lambda size: symplant.excite(
        inputs=dict.fromkeys(names("u", size), (0, 1)), signal="prbs"
    ),
    "`excite`: size of an end of a range": lambda size: symplant.excite(inputs={"u": (0, size)}),
    "`Learner`: `capacity`": lambda size: Learner("x", capacity=size, background=False),
    "a task: states and past values of its model": lambda size: prepare(lagged(size), task()),
    "a task: actions: the product of the inputs' levels": lambda size: Task.of(
        task(levels=list(np.linspace(-1, 1, size)))
    ),
    "a task: `points` of one state": lambda size: Task.of(task({"points": size})),
    "a task: size of an end of a `range`": lambda size: Task.of(task({"range": [-1, size]})),
    "a task: `steps`": lambda size: Task.of(task(steps=size)),
    "a task: `settling`": lambda size: Task.of(task(settling=size)),
    "a tracking task: inputs": lambda size: tracking(Model.from_equations({"x": "x"}, inputs=names("u", size))),
    "a tracking task: `horizon`": lambda size: tracking(horizon=size),
    "a tracking task: `delay`": lambda size: tracking(delay=size),
    "a tracking task: `levels` of an input": lambda size: tracking(inputs={"u": {"range": [0, 1], "levels": size}}),
    "a tracking task: `scenarios`": lambda size: tracking(scenarios=[{}] * size),
    "a tracking task: `iterations`": lambda size: tracking(iterations=size),
    "a tracking task: size of a goal, a tolerance, a weight or a rate": lambda size: tracking(goal=size),
}
# At the limit these would take long, or fail for another reason.
BEYOND = {
    "priors: symbols after `when`, with equated variables written out": lambda size: SLIDER.check(chained_prior(size)),
    "priors: size of a number after `when`": lambda size: SLIDER.check(f"next(x) >= x when u <= {size}"),
    "a file: bytes of a task or of settings": lambda size: Task.of(file_of_size(size)),
    "a file: bytes of a model or a policy": lambda size: symplant.load(file_of_size(size)),
    "a file: levels of lists and tables in JSON or TOML": lambda size: symplant.load(file_of("[" * size + "]" * size)),
    "`excite`: `rows` on a model": lambda size: symplant.excite(SLIDER, {"u": (0, 1)}, rows=size),
    "`excite`: states and their past values": lambda size: symplant.excite(lagged(size), {"u": (0, 1)}),
    "`excite`: constants": lambda size: symplant.excite(
        Model.from_equations({"x": "u"}, inputs="u", constants=names("c", size)), {"u": (0, 1)}
    ),
    "`excite`: `effort`": lambda size: symplant.excite(SLIDER, {"u": (0, 1)}, effort=size),
    "a log: characters in a row of text": lambda size: symplant.read(file_of("x\n1\n" + "1" * (size + 2**22)), "x"),
    "a log: rows after resampling": lambda size: LOG.on_even_clock(LOG.dt * (len(LOG) - 2) / size),
    "`fit`: states and inputs together": fit_signals,
    "`fit`: size of a value": lambda size: symplant.fit(symplant.Log(size * np.linspace(0, 1, 30))),
    **{
        f"`fit`: `{option}`": lambda size, option=option: symplant.fit(LOG, **{option: size})
        for option in ("order", "delay", "hidden", "terms", "depth", "jobs", "samples")
    },
    "`fit`: `n0`, `ns`, `nr` and `ni`": lambda size: symplant.fit(LOG, select="permit", nr=size),
    "`SymbolicRegressor`: columns": lambda size: SymbolicRegressor().fit(np.eye(5, size), np.arange(5)),
    "`SymbolicRegressor`: size of a value": lambda size: SymbolicRegressor().fit(np.eye(5), size * np.ones(5)),
    "a model: states and past values, in `jacobians` and `linearize`": lambda size: lagged(size).linearize([0], [0]),
    "a model: `horizon` and `warmup`": lambda size: SLIDER.evaluate(LOG, horizon=size),
    "a tracking task: states and past values of its model": lambda size: design_controller(
        lagged(size), tracking().to_dict(), "lqr"
    ),
    "a controller: numbers that a plan of `mpc` works on": large_plan,
    "a controller: axes of a grid": lambda size: design_controller(lagged(size), task(settling=0), "fuzzy"),
    "a controller: GB of memory for a grid": grid_of_gigabytes,
    "a controller: `parameters` of a formula": lambda size: design_controller(SLIDER, task(), parameters=size),
    "a controller: `effort`": lambda size: design_controller(SLIDER, task(), effort=size),
    "a controller: samples of all closed-loop runs together": closed_loop,
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_page_and_the_tests_have_the_same_rows():
    assert sorted(LIMITS) == sorted(EXACT | BEYOND)


@pytest.mark.parametrize("row", EXACT | BEYOND)
def test_going_past_a_limit_is_refused_with_its_number(row):
    written = LIMITS[row]
    limit = float(written) if "e" in written else int(written.replace(",", ""))
    with pytest.raises(SymplantError, match=rf"(?<![\d,.]){re.escape(written).replace(',', ',?')}(?!,?\d)"):
        (EXACT | BEYOND)[row](1.01 * limit if "e" in written else limit + 1)
    if row in EXACT:
        EXACT[row](limit)


@pytest.mark.parametrize(
    "text",
    ["a" + ".a" * 400_000 + " = 1", "a = " + "[" * 400_000, "a = " + "{a = " * 60 + "1" + "}" * 60],
    ids=range(3),
)
def test_each_way_of_nesting_toml_is_refused(text):
    with pytest.raises(SymplantError, match="nested more than 50 deep"):
        Task.of(file_of(text))


def test_an_equation_that_would_pass_a_limit_once_saved_is_refused_at_once():
    with pytest.raises(SymplantError, match="as it would be saved: nested more than 50"):
        Model.from_equations({"x": "-" * 40 + "x"})


def test_a_policy_file_cannot_have_a_grid_of_more_axes():
    Policy(prepare(lagged(13), task()), parse("x"), "value").save("policy.json")
    document = json.loads(Path("policy.json").read_text())
    del document["value"]["formula"]
    with pytest.raises(SymplantError, match="13 axes is over the limit of 12"):
        symplant.load(file_of(json.dumps(document)))


def test_a_large_machine_is_within_the_limits():
    states, inputs = names("joint_angle_", 30), names("joint_torque_", 30)
    side = " + ".join(f"{1 / 241!r}*{name}[k-{lag}]" for name in states + inputs for lag in range(4))
    Model.from_equations(dict.fromkeys(states, side), inputs=inputs).save("model.json")
    model = symplant.load("model.json")
    assert model.equations.term_count == 30 * 240
    assert model.equations == symplant.load("model.json").equations
