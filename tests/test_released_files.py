"""Files that releases wrote, by format version, beside what each computed from them. They are never written again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import symplant

pytestmark = pytest.mark.filterwarnings("ignore::symplant.SymplantWarning")
FOLDER, SECOND_FOLDER = (Path(__file__).parent / "released" / version for version in "12")
EXPECTED, SECOND = (json.loads((path / "expected.json").read_bytes()) for path in (FOLDER, SECOND_FOLDER))


# Of a signal's size. The releases took fixed Runge-Kutta steps, whose error these allow for. They also read a model
# whose step is several rows on each row of a log, and took the inputs before a log for known.
TOLERANCES = {"pendulum": 1e-2, "written": 1e-5, "stride": 3e-2, "dead_time": 1e-3, "motor": 1e-3}
TOLERANCES |= dict.fromkeys(("hidden", "substeps", "mpc", "lqr", "formula", "grid"), 1e-4)


def assert_same(found, expected, name=""):
    tolerance = TOLERANCES.get(name, 1e-9) * np.nanmax(np.abs(expected), initial=0.01)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def assert_same_errors(found, expected, name):
    for kind, by_predictor in expected["errors"].items():
        for predictor, errors in by_predictor.items():
            assert found["errors"][kind][predictor] == pytest.approx(
                errors, rel=100 * TOLERANCES.get(name, 1e-8), abs=1e-11
            )
    assert found["band_coverage"] == pytest.approx(expected["band_coverage"], abs=10 * TOLERANCES.get(name, 0))


def assert_same_front(model, table):
    """The released table counted terms where the present one counts constants."""
    found, old = ([row.lstrip("* ").split() for row in text.splitlines()[1:]] for text in (model.front_table(), table))
    counts = [str(point.equations.term_count) for point in model.front]
    assert [[row[0], count, *row[2:]] for row, count in zip(found, counts, strict=True)] == old
    assert [row[0] for row in model.front_table().splitlines()] == [row[0] for row in table.splitlines()]


@pytest.mark.parametrize("is_saved_again", [False, True])
@pytest.mark.parametrize("name", EXPECTED["models"])
def test_a_model_opens_whole_and_gives_the_same_numbers(name, is_saved_again, tmp_path):
    model, expected = symplant.load(FOLDER / f"{name}.json"), EXPECTED["models"][name]
    if is_saved_again:
        model.save(tmp_path / "again.json")
        model = symplant.load(tmp_path / "again.json")
    log = {signal: np.array(values) for signal, values in expected["log"].items()}
    kept = slice(None, None, 1 + len(log[model.states[0]]) // 31)
    assert list(map(str, model.extended_state)) == expected["extended_state"]
    assert list(map(str, model.priors)) == expected["priors"]
    assert_same(model.simulate(log)[kept], expected["simulate"], name)
    assert_same_errors(model.evaluate(log, horizon=8).to_dict(), expected["evaluate"], name)
    assert (model.estimate and model.estimate.to_dict()) == expected["estimate"]
    if expected["front"]:
        assert_same_front(model, expected["front"])
    if "band" in expected:
        assert_same(model.band(log)[1][kept], expected["band"], name)
    state, inputs = [0.3] * len(model.states), [0.2] * len(model.inputs)
    for found, part in zip(model.linearize(state, inputs), expected["linearize"]) if "linearize" in expected else ():  # noqa: B905
        assert_same(found, part, name)
    if "step" in expected:
        assert_same(model.step(state, inputs), expected["step"], name)


@pytest.mark.parametrize("name", EXPECTED["policies"])
def test_a_policy_opens_and_acts_as_it_did(name):
    policy, expected = symplant.load(FOLDER / f"policy_{name}.json"), EXPECTED["policies"][name]
    assert_same(policy(expected["states"]), expected["inputs"])
    assert_same(policy.value(expected["states"]), expected["values"])
    controller, measured = policy.controller(), 2 if name == "grid" else 1
    assert_same([controller(state[:measured]) for state in expected["states"]], expected["controlled"])


def test_a_learner_resumes_from_its_checkpoint(tmp_path):
    shutil.copy(FOLDER / "learner.state", tmp_path)
    learner = symplant.Learner(
        "x", "u", dt=0.1, order=1, checkpoint=tmp_path / "learner.state", background=False, effort=0.25, jobs=1
    )
    expected = EXPECTED["checkpoint"]
    assert (learner.rows, learner.buffered, learner.bookmark) == (expected["rows"], expected["buffered"], {"line": 160})
    assert str(learner.model) == expected["model"]


@pytest.mark.parametrize("is_saved_again", [False, True])
@pytest.mark.parametrize("name", SECOND["models"])
def test_a_model_of_version_2_opens_whole(name, is_saved_again, tmp_path):
    model, expected = symplant.load(SECOND_FOLDER / f"{name}.json"), SECOND["models"][name]
    if is_saved_again:
        model.save(tmp_path / "again.json")
        model = symplant.load(tmp_path / "again.json")
    assert list(map(str, model.extended_state)) == expected["extended_state"]
    assert (list(map(str, model.priors)), list(model.notes)) == (expected["priors"], expected["notes"])
    assert model.constants == expected["constants"]
    assert model.standard_errors == {key: np.inf if e is None else e for key, e in expected["standard_errors"].items()}
    assert (model.estimate and model.estimate.to_dict()) == expected["estimate"]
    assert bool(model.front) == bool(expected["front"])
    if model.front:
        assert_same_front(model, expected["front"])
    assert_same(model.simulate(expected["log"], warmup=10)[::4], expected["simulate"], name)
    assert_same(model.filter(expected["log"])[::4], expected["filter"], name)
    assert_same(model.step([0.3] * len(model.extended_state), [0.2]), expected["step"], name)


@pytest.mark.parametrize("is_saved_again", [False, True])
@pytest.mark.parametrize("name", SECOND["controllers"])
def test_a_controller_of_version_2_acts_as_it_did(name, is_saved_again, tmp_path):
    design, expected = symplant.load(SECOND_FOLDER / f"controller_{name}.json"), SECOND["controllers"][name]
    if is_saved_again:
        design.save(tmp_path / "again.json")
        design = symplant.load(tmp_path / "again.json")
    control = design.controller()
    assert_same([control(measured) for measured in expected["measured"]], expected["inputs"], name)


def test_a_learner_resumes_from_a_checkpoint_with_a_model_of_version_2(tmp_path):
    shutil.copy(SECOND_FOLDER / "learner.state", tmp_path)
    learner = symplant.Learner("x", "u", dt=0.05, checkpoint=tmp_path / "learner.state", background=False, jobs=1)
    expected = SECOND["checkpoint"]
    assert (learner.rows, learner.buffered, learner.bookmark) == (expected["rows"], expected["buffered"], {"line": 300})
    assert learner.model.constants == expected["constants"]
