import csv

import numpy as np
import pytest
from click.testing import CliRunner

import symplant
from symplant.cli.main import commands
from symplant.systems import pendulum, robot

pytestmark = pytest.mark.filterwarnings("ignore::symplant.SymplantWarning")


@pytest.fixture(scope="module")
def study():
    fresh = robot.random_log(60, 1)

    def score(model):
        return model.evaluate(fresh, 1).one_step["x"]

    return symplant.compare(robot.repetitive_log(), "permit,sequential", fresh, score, 5, order=1, nr=2, ni=12)


def test_permit_learns_while_sequential_still_waits(study):
    permit, sequential = (study.curves[name]["x"] for name in ("permit", "sequential"))
    assert permit.samples.tolist() == list(range(5, 17))
    assert permit.errors.shape == (12, 2)
    assert permit.median[-1] < sequential.median[-1] / 10
    assert np.all(np.diff(sequential.rows) > 0)


def test_the_test_curve_is_the_models_own_error(study):
    assert list(study.scores["permit"]) == [5, 10, 15, 16]
    for name, scores in study.scores.items():
        assert list(scores.values()) == pytest.approx(study.curves[name]["x"].test[[0, 5, 10, 11]], rel=1e-6, abs=1e-12)


def test_the_table_and_the_files(study, tmp_path):
    assert f"{study.curves['permit']['x'].median.mean():.3g}" in str(study).splitlines()[2]
    curves, curve_plot, samples, sample_plot = study.save(tmp_path / "new")
    rows = list(csv.DictReader(curves.read_text().splitlines()))
    assert len(rows) == 2 * 3 * 12
    assert float(rows[11]["median"]) == study.curves["permit"]["x"].median[-1]
    taken = list(csv.DictReader(samples.read_text().splitlines()))
    assert [int(row["row"]) for row in taken[:16]] == study.curves["permit"]["x"].rows.tolist()
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in (curve_plot, sample_plot))


def test_it_stops_on_a_threshold_and_on_the_users_criterion():
    log = robot.random_log(90)
    curves = symplant.compare(log, ["random"], order=1, nr=1, ni=9, threshold={"phi": 1e-6}).curves["random"]
    assert len(curves["phi"].samples) < len(curves["x"].samples) == 9
    answers = iter([False, False, True])
    stopped = symplant.compare(log, ["random"], order=1, nr=1, stop=lambda model: next(answers))
    assert stopped.curves["random"]["x"].errors.tolist() == curves["x"].errors[:3].tolist()


def test_the_command_scores_controllers(tmp_path):
    pendulum.swinging_log().write_csv(tmp_path / "log.csv")
    pendulum.pendulum().save(tmp_path / "plant.json")
    (tmp_path / "task.toml").write_text(pendulum.SWING_UP)
    words = "--states angle,speed --inputs voltage --angles angle --dt 0.05 --order 1"
    words += " --methods gain --nr 2 --ns 10 --ni 4"
    paths = [tmp_path / "log.csv", "--task", tmp_path / "task.toml", "--plant", tmp_path / "plant.json", "-o", tmp_path]
    result = CliRunner().invoke(commands, ["compare", *words.split(), *map(str, paths)])
    assert result.exit_code == 0, result.output
    first, *_, last = csv.DictReader((tmp_path / "curves.csv").read_text().splitlines())
    assert float(first["score"]) < float(last["score"]) < 0


def test_an_unknown_method_is_named():
    with pytest.raises(symplant.SymplantError, match="did you mean 'permit'"):
        symplant.compare(robot.random_log(50), "permt")
