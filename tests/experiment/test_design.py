import functools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import symplant
from symplant import Model, SymplantError, design_experiment, excite
from symplant.cli.main import commands
from symplant.experiment.ensemble import Ensemble
from symplant.experiment.prior import Prior
from symplant.identification.result import Alternative
from symplant.statespace.schemes import Scheme
from symplant.systems.plant import random_steps, record

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
UNIT, QUICK = {"u": (-1, 1)}, {"effort": 0.3, "rows": 200}
SPRING = Model.from_equations(
    ["rate(x) = v", "rate(v) = b*u - k*x - c*v"], inputs="u", dt=0.1, constants={"b": 2, "k": 4, "c": 0.2}
)


def log_of(plant, inputs, seed=0, noise=0.01):
    return record(plant, np.zeros(len(plant.states)), inputs, noise, seed)


def gentle(rows=300, size=0.3):
    return random_steps(rows, -size, size, 10, np.random.default_rng(0))


@functools.cache
def spring():
    return SPRING.refit(log_of(SPRING, gentle()))


def errors_of(model):
    return np.array(list(model.standard_errors.values()))


def test_expected_errors_are_those_of_least_squares():
    """Without memory, x = a*u + b*w has the covariance of a regression."""
    plant = Model.from_equations("next(x) = a*u + b*w", inputs="u,w", constants={"a": 1, "b": -2})
    first = np.random.default_rng(0).uniform(-0.1, 0.1, (400, 2))
    model = plant.refit(record(plant, 0, first, 0.05))
    experiment = design_experiment(model, {"u": (-1, 1), "w": (-2, 2)}, **QUICK)
    inputs = np.vstack([first, experiment.inputs[:-1]])
    expected = list(experiment.standard_errors.values())
    assert_allclose(expected, 0.05 * np.sqrt(np.diag(np.linalg.inv(inputs.T @ inputs))), rtol=0.1)
    # No input can do better than to stay at the ends of its range.
    assert_allclose(expected, 0.05 / np.sqrt(200) / np.array([1, 2]), rtol=0.12)


def test_a_design_beats_the_standard_signals_as_it_promised():
    experiment = design_experiment(spring(), UNIT, rows=300, effort=0.5)

    def after(inputs):
        logs = [log_of(SPRING, gentle()).columns(), log_of(SPRING, inputs, seed=1).columns()]
        return errors_of(spring().refit(logs))

    reached = after(experiment.inputs)
    assert_allclose(reached, list(experiment.standard_errors.values()), rtol=0.5)
    assert experiment.gain == pytest.approx(np.exp(np.log(errors_of(spring()) / reached).mean()), rel=0.3)
    for signal in ("steps", "prbs", "multisine", "chirp"):
        assert np.prod(reached / after(excite(spring(), UNIT, rows=300, signal=signal))) < 1


@pytest.mark.parametrize("seed", range(3))
def test_limits_hold_on_the_true_plant_and_are_used(seed):
    inputs = excite(spring(), UNIT, {"x": (-0.5, 0.8), "v": (None, 5)}, rates={"u": 4}, seed=seed, **QUICK)
    assert inputs.shape == (200, 1) and np.abs(inputs).max() <= 1 and inputs[0] == 0
    assert np.abs(np.diff(inputs[:, 0])).max() <= 0.4 + 1e-12
    stopping = np.sign(inputs[-1]) * np.maximum(np.abs(inputs[-1]) - 0.4 * np.arange(1, 51)[:, None], 0)
    x = log_of(SPRING, np.vstack([inputs, stopping]), noise=0)["x"]
    assert -0.5 <= x.min() < -0.4 and x.max() <= 0.8


def test_a_less_certain_model_keeps_a_wider_margin():
    errors = {name: 30 * error for name, error in spring().standard_errors.items()}
    vague = replace(spring(), precision=replace(spring().precision, errors=errors))
    reached = [
        np.abs(design_experiment(model, UNIT, {"x": (-0.5, 0.5)}, **QUICK).predicted["x"][:, 0]).max()
        for model in (spring(), vague)
    ]
    assert reached[0] > 0.47 and reached[1] < reached[0] - 0.02


@pytest.mark.parametrize("seed", range(2))
def test_a_term_that_the_log_could_not_show_is_allowed_for_and_then_found(seed):
    plant = Model.from_equations("rate(x) = 2*u - x + 0.15*x**3", inputs="u", dt=0.1)
    first = log_of(plant, gentle(size=0.2), seed, 0.02)
    model = Model.from_equations("rate(x) = 2*u - 0.9*x", inputs="u", dt=0.1).refit(first)
    inputs = excite(model, UNIT, {"x": (-1.2, 1.2)}, seed=seed, **QUICK)
    assert 0.7 < np.abs(log_of(plant, inputs, noise=0)["x"]).max() <= 1.2
    both = plant.read([first.columns(), log_of(plant, inputs, seed + 2, 0.02).columns()])
    before, after = (plant.refit(log).standard_errors["x: x**3"] for log in (first, both))
    assert after < 0.15 / 8 < 0.15 / 3 < before


def test_a_rival_on_the_front_is_told_apart():
    """While w is near 1, u*w passes for u."""
    plant = Model.from_equations("rate(x) = 2*u - 0.9*x", inputs="u,w", dt=0.1)
    log = log_of(plant, np.column_stack([gentle(), 1 + 1e-3 * gentle()[::-1]]))
    model, rival = (
        own.refit(log) for own in (plant, Model.from_equations("rate(x) = 2*u*w - 0.9*x", inputs="u,w", dt=0.1))
    )
    front = [Alternative(own.equations, {"x": 0.01}, own.noise, 1, own.places, own.precision) for own in (model, rival)]
    model = replace(model, front=tuple(front))
    assert design_experiment(model, UNIT | {"w": 1}, **QUICK).evidence[2] < 5
    experiment = design_experiment(model, UNIT | {"w": (0.9, 1.1)}, **QUICK)
    assert experiment.evidence[2] > 100 and "should tell the model from point 2" in str(experiment)
    new = log_of(plant, experiment.inputs, 1)
    assert rival.refit(new).evaluate(new).free_run["x"] > 2 * model.refit(new).evaluate(new).free_run["x"]


FORMS = {
    "hidden state, output and dead time": Model.from_equations(
        ["rate(h) = (u[k-3] - h)/0.4", "x = 2*h + 0.3*h**2"], states="x", hidden="h", inputs="u", dt=0.1
    ),
    "history and feedthrough": Model.from_equations(
        "x[k+1] = 1.2*x - 0.5*x[k-1] + 0.3*u[k+1] + 0.2*u[k-2]", inputs="u"
    ),
    "an empty tank": Model.from_equations("rate(x) = 0.8*abs(u) - 0.3*sqrt(max(x, 0))", inputs="u", dt=0.2),
    "a slow difference equation": Model.from_equations("next(x) = 0.99*x + 0.05*u", inputs="u"),
    "an integrator": Model.from_equations("rate(x) = 0.7*u", inputs="u", dt=0.2),
}


@pytest.mark.parametrize("plant", FORMS.values(), ids=list(FORMS))
def test_every_form_is_predicted_as_simulate_does(plant):
    low = 0 if "sqrt" in str(plant) or "0.99" in str(plant) else -0.6
    experiment = design_experiment(plant, UNIT, {"x": (low, 0.6)}, 80, [0], effort=0.5)
    inputs = np.append(np.zeros(5), experiment.inputs)
    simulated = plant.simulate({"x": np.append(np.zeros(6), np.full(79, np.nan)), "u": inputs}, warmup=6)[5:, 0]
    assert_allclose(experiment.predicted["x"][:, 0], simulated, atol=2e-4)
    assert low <= simulated.min() and 0.3 < np.abs(simulated).max() <= 0.6
    assert max(list(experiment.standard_errors.values())[:2]) < 0.1 and "taken as 1%" in str(experiment)


def test_an_ensemble_equals_its_variants_one_by_one():
    random = np.random.default_rng(0)
    values, inputs = SPRING.tunable.values * random.uniform(0.5, 2, (3, 3)), random.normal(size=(20, 1, 2))
    ensemble = Ensemble(replace(SPRING.tunable, scheme=Scheme("dormand-prince", 2)), 0.1, values)
    first, past = ensemble.run(ensemble.beginning({"x": 1, "v": 0, "u": 0.5}), inputs[:7])
    signals = np.concatenate([first, ensemble.run(past, inputs[7:])[0]])
    for variant, tried in np.ndindex(3, 2):
        plant = replace(SPRING, equations=SPRING.equations.with_values(values[variant]))
        expected = record(plant, [1, 0], np.vstack([[0.5], inputs[..., tried]])).states[1:]
        assert_allclose(signals[:, :, tried, variant], expected, atol=1e-6)


def test_scenarios_have_the_covariance_of_the_constants():
    deviations = Prior(spring(), {}, {}, 0, 0.1).deviations(16, np.random.default_rng(0)) / errors_of(spring())
    assert_allclose(deviations.T @ deviations / 16, spring().precision.correlations, atol=1e-9)


def test_a_loose_time_constant_stays_positive_in_every_scenario():
    lags = ["rate(h) = (u - h)/a", "rate(x) = (h - x)/b"]
    plant = Model.from_equations(lags, hidden="h", inputs="u", dt=0.1, constants={"a": 1, "b": 1})
    model = replace(plant, precision=replace(spring().precision, errors={"a": 2.0, "b": 2.0}, correlations=None))
    assert Prior(model, {}, {}, 0, 0.1).scenarios(0.1).values.min() > 0.1


def test_the_defaults_keep_to_the_log_and_repeat():
    first, again = (excite(spring(), **QUICK) for _ in range(2))
    assert_array_equal(first, again)
    assert (first.min(), first.max()) == spring().ranges["u"]


UNSTABLE = Model.from_equations("rate(x) = 3*x + 2*u", inputs="u", dt=0.1)
DRIFTING = Model.from_equations("rate(x) = 2*u - 0.8", inputs="u", dt=0.1)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("model.json", {}, "designed on a Model, not on str"),
        (SPRING, {"inputs": None}, "give u a range"),
        (SPRING, {"inputs": {"uu": (0, 1)}}, "did you mean 'u'"),
        (SPRING, {"limits": {"u": (0, 1)}}, "there is no 'u'"),
        (SPRING, {"limits": {"x": 1}}, "x needs a low end"),
        (SPRING, {"limits": {"x": (1, 2)}}, "x would start at 0, outside 1 to 2"),
        (SPRING, {"start": [0, 0, 0]}, "a value for each of x, v"),
        (SPRING, {"start": [0, np.nan]}, "v must be a finite number"),
        (SPRING, {"dt": 0.2}, "leave out dt"),
        (SPRING, {"band": (0.1, 1)}, "name one with signal"),
        (UNSTABLE, {}, "x runs away however gently"),
        (UNSTABLE, {"limits": {"x": (-1, 1)}}, "x leaves its limits however gently"),
        (DRIFTING, {"limits": {"x": (-1, 1)}}, "too uncertain to keep x"),
        (Model.from_equations("rate(x) = -2*x", dt=1), {"inputs": None}, "no inputs"),
        (Model.from_equations("rate(x) = 2*u", inputs="u"), {}, "give dt"),
        (Model.from_equations("next(x) = u", inputs="u"), {}, "no free constants"),
        (Model.from_equations("next(x) = 2*u[k-150]", inputs="u"), {}, "ask for at least 302"),
    ],
)
def test_what_cannot_be_designed_says_why(model, options, words):
    with pytest.raises(SymplantError, match=words):
        excite(model, **{"inputs": UNIT} | QUICK | options)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spring().save("model.json")

    def run(line):
        return CliRunner().invoke(commands, ["excite", *line.split()])

    result = run("model.json --inputs u=-1:1 --limits x=-0.5:0.5,v=:9 --start 0,0 --rows 200 --effort 0.3 -o next.csv")
    assert "times smaller than now" in result.stdout and Path("next.png").read_bytes().startswith(b"\x89PNG")
    played = symplant.read("next.csv", states="u", time="time")
    assert played.dt == pytest.approx(0.1)
    assert_array_equal(played.states, excite(spring(), UNIT, {"x": (-0.5, 0.5), "v": (None, 9)}, start=[0, 0], **QUICK))
    assert run("--inputs +$\\frac{$=0:1,time=2 --dt 1 --signal prbs --plot a.svg -o b.csv").exit_code == 0
    assert Path("b.csv").read_text().startswith("time_,'+$\\frac{$,time\n")
    for line, words in {
        "model.json -o model.json": "also an input",
        "model.json -o a.png --plot a.png": "both the table and the picture",
        "model.json -o a.csv --plot a.txt": "ends in .png",
        "model.json --inputs -1:1 -o a.csv": "entries such as u=-1:1",
        "model.json --inputs u=low:1 -o a.csv": "takes numbers",
        "model.json --limits x=0:1 --limits x=0:2 -o a.csv": "names x twice",
    }.items():
        assert words in run(line).stderr
    assert not Path("a.csv").exists()
