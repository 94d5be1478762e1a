import base64
import re
import shlex
import warnings
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from naive import expressions
from numpy.testing import assert_allclose

from symplant import Log, Model, SymplantError, SymplantWarning, write_report
from symplant.cli.main import commands
from symplant.expr import latex, quoted
from symplant.identification.result import Alternative
from symplant.report import figures
from symplant.report.findings import Findings
from symplant.report.mathml import MATHML
from symplant.systems.plant import random_steps, record
from symplant.systems.robot import random_log, robot

pytestmark = pytest.mark.filterwarnings("error")
LAG = Model.from_equations({"x": "0.9*x + u"}, inputs="u", dt=0.1)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [value for name, value in self.attributes if name == attribute]


@pytest.fixture
def page(tmp_path):
    def written(model, log, **options):
        write_report(model, log, tmp_path / "report.html", **options)
        return Page(tmp_path / "report.html")

    return written


def lag_log(rows=200, seed=0):
    return record(LAG, 0, np.random.default_rng(seed).normal(size=(rows, 1)))


def as_if_fitted(model, log):
    simpler = model.equations.with_sides(side.terms()[0] for side in model.equations.right_sides)
    state = model.states[0]
    return replace(
        model,
        ranges={name: (log[name].min(), log[name].max()) for name in model.roles.variables},
        front=(Alternative(simpler, {state: np.inf}), Alternative(model.equations, {state: 0.0123})),
        selected={state: [3, 50, 70]},
        set_aside={"spikes": [9]},
        estimate=model.evaluate(log),
    )


def test_the_page_has_every_part_and_needs_nothing_else(page):
    log = lag_log()
    model = as_if_fitted(LAG, log)
    found = page(replace(model, priors=model.check(["increasing(next(x), u)", "next(x) == 1 when u == 0"])), log)
    assert found.values("id") == [
        "equations",
        "trust",
        "next",
        "accuracy",
        "priors",
        "simulation",
        "poles",
        "residuals",
        "front",
        "samples",
    ]
    for words in ("3 samples picked for x", "1 row set aside: spikes", "0.0123", "was learnt", "proved", "violated by"):
        assert words in found.text
    assert not found.tags & {"script", "link", "a"} and len(found.values("src")) == 6
    for source in found.values("src"):
        picture = base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"), validate=True)
        assert ElementTree.fromstring(picture).tag.endswith("svg")


def test_users_text_stays_text(page):
    name = '"><script>$\\frac{$ 速度 {{ 1/0 }}'
    model = Model.from_equations({name: f"0.9*{quoted(name)} + `<big>`"}, inputs=["<big>"], dt=0.1)
    log = record(model, 0, np.random.default_rng(0).normal(size=(99, 1)))
    model = replace(as_if_fitted(model, log), notes=("<iframe>", "<s>; <em>"), set_aside={"<u>": [1]})
    found = page(replace(model, priors=model.check(f"increasing(next({quoted(name)}), `<big>`)")), log, title="<q>")
    assert not found.tags & {"script", "big", "iframe", "u", "q", "s", "em"}
    assert name in found.text and "<q>" in found.text
    command = shlex.split(re.search("symplant excite model.json.*", found.text)[0])
    assert len(command) == 6 and command[3].startswith("--inputs=<big>=")


def test_the_pictures_show_what_evaluate_scores():
    model, log = robot(), random_log(300, noise=0.01)
    findings, errors = Findings.of(model, log, 7, None), model.evaluate(log, 7)
    for table, wanted in ((findings.free_run, errors.free_run), (findings.restarted, errors.n_step)):
        assert_allclose(np.sqrt(np.nanmean((table - findings.data.measured) ** 2, axis=0)), [*wanted.values()])
    assert_allclose(np.sqrt(np.mean(findings.residuals[1] ** 2, axis=0)), [*errors.one_step.values()])


def test_autocorrelation_of_sensor_noise():
    """The residual is e[k+1] - 0.9*e[k]."""
    log = record(LAG, 0, np.zeros((20_000, 1)), noise=1.0)
    assert_allclose(Findings.of(LAG, log, None, None).autocorrelation(0)[:3], [-0.9 / 1.81, 0, 0], atol=0.02)


MOTOR = Model.from_equations(
    ["rate(w) = (K*u[k-2] - w)/tau", "rpm = 10*w", "rate(T) = w**2 - 2*T"],
    states="rpm,T",
    hidden="w",
    inputs="u",
    dt=0.05,
    constants={"K": 2, "tau": 0.3},
)


def motor_log(gain=1.0):
    """T is read in every fifth row. It also gives the true speed."""
    random = np.random.default_rng(0)
    inputs = np.append(np.zeros(20), random_steps(580, -1, 1, 20, random))
    start = np.append(np.zeros(20), np.full(580, np.nan))
    true = MOTOR.simulate({"rpm": start, "T": start, "u": gain * inputs}, warmup=20)
    rpm, heat = (true + [0.2, 0.02] * random.standard_normal(true.shape)).T
    return {"rpm": rpm, "T": np.where(np.arange(600) % 5 == 0, heat, np.nan), "u": inputs}, true[:, 0] / 10


def test_hidden_states_outputs_and_a_slow_sensor(page):
    log, speed = motor_log()
    with warnings.catch_warnings(action="ignore", category=SymplantWarning):
        model = MOTOR.refit(log)
    findings = Findings.of(model, model.read(log), None, None)
    assert np.abs(findings.hidden[20:, 0] - speed[20:]).max() < 0.02
    assert findings.is_slow.tolist() == [False, True]
    assert_allclose(np.nanstd(findings.residuals[1], axis=0), [0.2, 0.02], rtol=0.2)
    assert max(np.abs(findings.autocorrelation(state)[:3]).max() for state in range(2)) < 0.3
    found = page(replace(model, notes=("u makes a single step; step up and down",)), log)
    assert found.values("id")[:4] == ["equations", "constants", "trust", "next"] and "hidden" in found.values("id")
    assert {"Estimate of w", "Responses of rpm"} <= set(found.values("alt"))
    for words in (f"{model.constants['tau']:.4g}", "step up and down", "readings of a slow sensor", "symplant excite"):
        assert words in found.text
    assert "twice what the fit expected" not in found.text
    assert "twice what the fit expected" in page(model, motor_log(gain=1.5)[0]).text


def test_the_attitude_error_is_an_angle(page):
    """The model turns about z at 1 rad/s and the log at 1.1, so they part by 0.1 rad in each second."""
    rates = {"w": "-z*r/2", "x": "y*r/2", "y": "-x*r/2", "z": "w*r/2"}
    model = Model.from_equations(rates, inputs="r", continuous=True, quaternion="w,x,y,z", dt=0.1)
    times = 0.1 * np.arange(100)
    log = {"w": np.cos(0.55 * times), "x": 0 * times, "y": 0 * times, "z": np.sin(0.55 * times), "r": 1 + 0 * times}
    findings = Findings.of(model, model.read(log), None, None)
    for sign in (1, -1):
        assert_allclose(findings.attitude_errors(sign * findings.free_run)[1:], np.degrees(0.1 * times[1:]), rtol=1e-4)
    assert findings.attitude_rmse["one_step"] == pytest.approx(np.degrees(0.01), rel=1e-4)
    assert "Error of attitude" in page(model, log).values("alt")


def test_marks_are_not_put_on_another_log(page):
    model = as_if_fitted(LAG, lag_log())
    for other in (lag_log(seed=1), lag_log(40)):
        assert not Findings.of(model, other, None, None).is_training_log
    assert "A report on the training log" in page(model, lag_log(40)).text


FEEDTHROUGH = Model.from_equations({"x": "0.5*x + 0.2*x[k-1] + u[k+1]"}, inputs="u")
HARD = {
    "diverging": (Model.from_equations({"x": "x**2 + 2"}), np.full((60, 1), 2.0), "diverged"),
    "not finite": (Model.from_equations({"x": "log(x - 9)"}), np.arange(9.0)[:, None] / 9, "diverged"),
    "two rows": (LAG, np.ones((2, 2)), "2 rows"),
    "constant": (Model.from_equations({"x": "x"}), np.zeros((30, 1)), "0 constants"),
    "gaps": (LAG, np.where(np.arange(900)[:, None] % 7 == 3, np.nan, np.ones((900, 2))), "900 rows"),
    "feedthrough": (FEEDTHROUGH, np.ones((8, 2)), "8 rows"),
}


@pytest.mark.parametrize(("model", "table", "words"), HARD.values(), ids=list(HARD))
def test_hard_cases_get_a_page(page, model, table, words):
    states, inputs = np.hsplit(table, [1])
    assert words in page(model, Log.from_parts(model.roles, states, inputs, [0, len(table)])).text


def test_a_long_log_makes_a_small_page(tmp_path):
    write_report(LAG, lag_log(200_000), tmp_path / "long.html")
    assert (tmp_path / "long.html").stat().st_size < 300_000


@given(st.integers(1, 5000), st.integers(0, 9))
def test_thinning_keeps_the_peaks(rows, seed):
    values = np.random.default_rng(seed).standard_cauchy(rows)
    places, kept = figures.thinned(np.arange(rows), values)
    assert len(kept) <= 1000 and np.all(np.diff(places) >= 0)
    assert (kept.min(), kept.max()) == (values.min(), values.max())


@given(expressions())
def test_mathml_is_well_formed_and_has_every_variable(expr):
    text = "".join(latex.line("", expr, MATHML).terms)
    root = ElementTree.fromstring(f"<math>{text}</math>")
    assert all(len(node) == 2 for node in root.iter() if node.tag in ("msup", "msub", "mfrac"))
    assert set(re.findall("<mi>([ab])</mi>", text)) == {leaf.name for leaf in expr.variables()}


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LAG.save("model.json")
    lag_log().write_csv("run.csv")
    arguments = ["report", "model.json", str(tmp_path / "run.csv"), "run.csv", "--horizon", "9", "-o"]
    assert CliRunner().invoke(commands, [*arguments, "out.html"]).exit_code == 0
    text = Page(tmp_path / "out.html").text
    assert "run.csv, run.csv: 400 rows in 2 recordings" in text and "every 9 rows" in text
    assert str(tmp_path) not in text
    for taken in ("model.json", "run.csv"):
        assert "also an input" in CliRunner().invoke(commands, [*arguments, taken]).stderr
    with pytest.raises(SymplantError, match="about a Model"):
        write_report("model.json", "run.csv", "out.html")
