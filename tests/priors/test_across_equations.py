"""Conservation laws and energies: stated, noticed, and kept by every simulation."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import symplant
from symplant import Model, SymplantError, SymplantWarning
from symplant.cli.main import commands
from symplant.estimation.data import Data
from symplant.expr import simplify
from symplant.identification.conserved_sums import conserved_sums

QUICK = {"effort": 0.25, "jobs": 1}
EPIDEMIC = ["rate(S) = -0.6*S*I", "rate(I) = 0.6*S*I - 0.15*I", "rate(R) = 0.15*I"]
OUTBREAKS = [[0.98, 0.02, 0], [1.5, 0.1, 0.2], [0.6, 0.2, 0]]
ENZYME = ["rate(E) = 1.5*C - 2*E*S", "rate(S) = 0.5*C - 2*E*S", "rate(C) = 2*E*S - 1.5*C", "rate(P) = C"]
BATCHES = [[1, 2, 0, 0], [0.5, 3, 0.4, 0], [1.5, 1, 0.2, 0.5]]
SWING = ["rate(a) = v", "rate(v) = u - 9*sin(a) - 0.1*v"]
TOTAL = "rate(S) + rate(I) + rate(R) == 0"
PASSIVE = "rate(0.5*v**2 - 9*cos(a)) <= 0 when u == 0"


def log_of(equations, starts, dt, noise=0.02, rows=150, seed=0):
    """One recording from each start. The noise is a share of each state's deviation."""
    has_input, hidden = any("u" in line for line in equations), ["h"] * any("rate(h)" in line for line in equations)
    plant = Model.from_equations(equations, inputs=["u"] * has_input, dt=dt, substeps=4, hidden=hidden)
    random, state = np.random.default_rng(seed), np.pad(np.array(starts, float), [(0, 0), (0, len(hidden))])
    inputs, states = np.repeat(random.uniform(-1, 1, (rows // 10, len(starts), 1)), 10, axis=0), []
    for applied in inputs:
        states.append(state[:, : len(plant.states)])
        state = plant.step(state, applied[:, : len(plant.inputs)])
    table = np.swapaxes(states, 0, 1).reshape(-1, len(plant.states))
    table += noise * table.std(axis=0) * random.standard_normal(table.shape)
    others = {"u": inputs[..., 0].T.ravel(), "run": np.repeat(np.arange(len(starts)), rows)}
    columns = dict(zip(plant.states, table.T, strict=True)) | others
    return symplant.read(columns, states=plant.states, inputs=plant.inputs, dt=dt, trajectory="run")


def run(model, start, inputs=0.0, rows=300):
    columns = {name: np.full(rows, float(own)) for name, own in zip(model.states, start, strict=True)}
    return model.simulate(
        columns | {"u": np.full(rows, inputs), "run": np.zeros(rows)}, warmup=model.equations.history_rows
    )


def assert_conserves(model, weights, start):
    states = run(model, start, inputs=0.5, rows=40)
    assert np.ptp(states @ weights) < 1e-12


def sums_in(log):
    data = Data.of(log, log.periods)
    return [str(law) for law in conserved_sums(data, data.least_variances)]


@pytest.mark.parametrize(
    ("equations", "holding", "broken"),
    [
        (EPIDEMIC, TOTAL, "rate(S) + rate(I) == 0"),
        (EPIDEMIC, "next(S) + next(I) + next(R) == S + I + R", "S[k+1] + I[k+1] == S + I"),
        (EPIDEMIC, "rate(S + I) <= 0", "rate(S + I) >= 0"),
        (EPIDEMIC, "-rate(R) <= rate(S) + rate(I) + 1e-3", "-0.01 <= rate(S) + rate(I) <= 0"),
        (EPIDEMIC, "decreasing(rate(S + I), I)", "increasing(rate(S) + rate(I), I)"),
        (SWING, PASSIVE, PASSIVE.replace("9*", "9.01*")),
        (SWING, "v*rate(v) + 9*sin(a)*rate(a) <= u*v", "rate(0.5*v**2 - 9*cos(a)) <= 0"),
        (
            ["next(a) = 0.6*a - 0.7*v", "next(v) = 0.7*a + 0.6*v"],
            "next(a**2 + v**2) <= a**2 + v**2",
            "next(a**2) <= a**2",
        ),
    ],
)
def test_a_statement_across_equations_is_proved_or_refuted(equations, holding, broken):
    model = Model.from_equations(equations, inputs="u", dt=0.1)
    ranges = dict.fromkeys("SIR", (0.0, 1.0)) if equations is EPIDEMIC else dict.fromkeys("avu", (-2.0, 2.0))
    good, bad = replace(model, ranges=ranges).check([holding, broken])
    assert (good.holds, bad.holds) == (True, False)


@pytest.mark.parametrize("noise", [0, 0.01, 0.2])
def test_conserved_sums_are_noticed_whatever_the_total_of_each_recording(noise):
    for seed in range(5):
        assert sums_in(log_of(EPIDEMIC, OUTBREAKS, 0.2, noise, seed=seed)) == ["S + I + R"]
    assert sums_in(log_of(ENZYME, BATCHES, 0.04, noise)) == ["E + C", "S + C + P"]
    dimer = ["rate(A) = 0.6*B - 2*A**2", "rate(B) = A**2 - 0.3*B"]
    assert sums_in(log_of(dimer, [[2, 0], [0, 2]], 0.02, noise)) == ["A + 2*B"]


@pytest.mark.parametrize(
    ("equations", "starts"),
    [
        ([*EPIDEMIC[:2], "rate(R) = 0.14*I"], OUTBREAKS),  # a leak, which in each row is far below the noise
        (SWING, [[2, 0]]),
        (["rate(a) = u - a", "rate(b) = u - b"], [[0, 0]]),  # twins, whose difference is no sum
        (["rate(a) = u - a", "rate(b) = 0", "rate(c) = 0"], [[0, 1, 2]]),
    ],
)
def test_nothing_else_passes_for_a_conserved_sum(equations, starts):
    assert not any(sums_in(log_of(equations, starts, 0.2, noise)) for noise in (0, 0.02))


@pytest.fixture(scope="module")
def epidemic():
    return symplant.fit(log_of(EPIDEMIC, OUTBREAKS, 0.2, noise=0.05), **QUICK)


def test_a_noticed_sum_is_kept_and_mentioned(epidemic):
    assert any(note.startswith("S + I + R is constant") for note in epidemic.notes)
    assert [(status.statement, status.outcome) for status in epidemic.priors] == [("rate(S + I + R) == 0", "proved")]
    assert sorted(map(abs, epidemic.constants.values())) == pytest.approx([0.15, 0.6], rel=0.03)
    for point in range(len(epidemic.front)):
        assert_conserves(epidemic.pick(point + 1), [1, 1, 1], [0.8, 0.1, 0.3])
    assert_conserves(Model.from_equations(str(epidemic), dt=0.2), [1, 1, 1], [0.8, 0.1, 0.3])


def test_branching_flows_print_as_plain_sums_and_survive_the_file_and_refitting(tmp_path):
    symplant.fit(log_of(ENZYME, BATCHES, 0.04), **QUICK).save(tmp_path / "model.json")
    model = symplant.load(tmp_path / "model.json")
    for own in (model, model.refit(log_of(ENZYME, BATCHES, 0.04, noise=0.1, seed=1))):
        assert [len(side.terms()) for side in own.equations.right_sides] == [2, 2, 2, 1]
        assert [len(simplify(side).terms()) for side in own.equations.right_sides] == [2, 2, 2, 1]
        assert_conserves(own, [1, 0, 1, 0], [1, 1, 0.5, 0])
        assert_conserves(own, [0, 1, 1, 1], [1, 1, 0.5, 0])
        assert own.linearize([1, 1, 1, 1], rate=True).value[:4] == pytest.approx([-0.5, -1.5, 0.5, 1], abs=0.1)


@pytest.mark.parametrize("options", [{}, {"order": 1}, {"order": 1, "samples": 25}], ids=str)
def test_a_stated_law_may_have_any_weights_and_a_source(options):
    tanks = ["rate(a) = u - 0.3*(a - b)", "rate(b) = 0.2*(a - b)"]
    law = "next(a + 1.5*b) == a + 1.5*b + 0.1*u" if options else "rate(a) + 1.5*rate(b) == u"
    model = symplant.fit(log_of(tanks, [[2, 1], [0, 3]], 0.1, noise=0.002), priors=law, **options, **QUICK)
    assert model.priors[0].outcome == "proved"
    states = run(model, [1, 0], inputs=0.5, rows=21)
    assert states @ [1, 1.5] == pytest.approx(1 + 0.05 * np.arange(21), abs=1e-11)
    assert states[-1, 0] - states[-1, 1] == pytest.approx(1, abs=0.1)


def test_a_law_is_kept_beside_a_hidden_state_and_a_known_equation():
    pumped = ["rate(a) = -0.5*a - h", "rate(b) = 0.5*a + h - 0.2*b", "rate(c) = 0.2*b", "rate(h) = (u - h)/0.6"]
    priors = ["next(a + b + c) == a + b + c", "rate(c) == 0.2*b"]
    model = symplant.fit(log_of(pumped, [[2, 1, 0], [4, 3, 1]], 0.1, noise=0.005), priors=priors, **QUICK)
    assert len(model.hidden) == 1
    assert "rate(c) = 0.2*b\n" in str(model)
    assert_conserves(model, [1, 1, 1], [1, 2, 3])


def test_a_law_that_the_log_contradicts_is_kept_with_a_warning():
    log = log_of(["rate(a) = -a", "rate(b) = 0.5*a"], [[1, 0], [2, 1], [3, 0]], 0.05, noise=0.001, rows=60)
    with pytest.warns(SymplantWarning, match=r"the data contradicts the prior 'rate\(a \+ b\)"):
        model = symplant.fit(log, priors="rate(a + b) == 0", **QUICK)
    assert_conserves(model, [1, 1], [1, 0])
    with pytest.raises(SymplantError, match="meets these priors"):
        symplant.fit(log, priors=["rate(a + b) == 0", "rate(a) == -a", "rate(b) == 0.5*a"], **QUICK)


def energy(states):
    return 0.5 * states[:, 1] ** 2 - 9 * np.cos(states[:, 0])


@pytest.mark.parametrize("seed", range(3))
def test_an_energy_never_rises_although_the_log_gains_a_little(seed):
    log = log_of([SWING[0], "rate(v) = u - 9*sin(a) + 0.005*v"], [[1, 0]], 0.05, rows=300, seed=seed)
    with warnings.catch_warnings(action="ignore", category=SymplantWarning):
        model = symplant.fit(log, priors=PASSIVE, **QUICK)
    assert model.priors[0].holds
    assert np.diff(energy(run(model, [0.9, 0]))).max() < 1e-5  # the error of the integrator; the log gains 1e-3 a step
    assert model.evaluate(log, horizon=20).n_step["a"] < 0.05


def test_given_equations_are_refitted_under_an_energy_and_under_a_law():
    written = Model.from_equations([SWING[0], "rate(v) = u - g*sin(a) - d*v"], inputs="u", constants={"g": 5, "d": 1})
    refitted = written.refit(log_of(SWING, [[2, 0]], 0.05), priors=PASSIVE)
    assert refitted.constants == {"g": 9, "d": pytest.approx(0.1, abs=0.01)}
    assert refitted.priors[0].outcome == "proved"
    loose = ["rate(S) = -a*S*I", "rate(I) = b*S*I - c*I", "rate(R) = d*I"]
    refitted = Model.from_equations(loose, constants="a,b,c,d").refit(log_of(EPIDEMIC, OUTBREAKS, 0.2), priors=TOTAL)
    assert_conserves(refitted, [1, 1, 1], [0.8, 0.1, 0.3])
    assert list(refitted.constants.values()) == pytest.approx([0.6, 0.6, 0.15, 0.15], rel=0.02)


def test_the_commands_take_a_law(tmp_path):
    log, output = str(tmp_path / "log.csv"), str(tmp_path / "model.json")
    log_of(EPIDEMIC, OUTBREAKS[:1], 0.2).write_csv(log)
    options = ["--states", "S,I,R", "--dt", "0.2", "--jobs", "1", "--prior", TOTAL, "-o", output]
    assert f"{TOTAL}  proved" in CliRunner().invoke(commands, ["fit", log, *options]).stdout
    assert CliRunner().invoke(commands, ["check", output]).exit_code == 0
    assert CliRunner().invoke(commands, ["check", output, "--prior", "rate(S + I) == 0"]).exit_code == 1
