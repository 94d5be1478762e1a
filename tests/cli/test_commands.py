import csv
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import plants
import pytest
from click.testing import CliRunner

import symplant
from symplant.cli.main import commands

ROLES = ["--states", "x", "--inputs", "u", "--dt", "0.1"]
FIT = [*ROLES, "--order", "1", "--effort", "0.25"]


def run(*arguments):
    return CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)


def process(*arguments, **options):
    return subprocess.Popen([sys.executable, "-m", "symplant", *map(str, arguments)], text=True, **options)


@pytest.fixture
def log(tmp_path):
    return plants.write_csv(tmp_path / "log.csv", plants.first_order())


@pytest.fixture
def model(log, tmp_path):
    assert run("fit", log, *FIT, "-o", tmp_path / "m.json").stdout.startswith("next(x) = 0.8*x + 0.5*u")
    return tmp_path / "m.json"


def test_simulate_writes_a_row_for_each_row(model, tmp_path):
    columns = plants.first_order(100, seed=4)
    plan = plants.write_csv(tmp_path / "plan.csv", {"u": columns["u"], "x": [0.0] + [""] * 99})
    assert run("simulate", model, plan, "--band", "-o", tmp_path / "out.csv").exit_code == 0
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    np.testing.assert_allclose([float(row["x"]) for row in rows], columns["x"], atol=1e-12)
    assert all(float(row["x_low"]) <= float(row["x"]) <= float(row["x_high"]) for row in rows)


def test_evaluate_prints_a_table_or_json(model, log):
    assert "25 steps" in run("evaluate", model, log, "--horizon", 25).stdout
    errors = json.loads(run("evaluate", model, log, log, "--json").stdout)["errors"]
    assert errors["free_run"]["model"]["x"] < 1e-12 < errors["free_run"]["no_change"]["x"]


def test_show_picks_and_refit_adapts(model, tmp_path):
    assert run("show", model, "--pick", 1, "-o", tmp_path / "small.json").exit_code == 0
    assert symplant.load(tmp_path / "small.json").equations.size < symplant.load(model).equations.size
    worn = plants.write_csv(tmp_path / "worn.csv", plants.first_order(gain=0.35))
    assert "0.35*u" in run("refit", model, worn, "-o", model).stdout


def test_a_settings_file_gives_defaults(log, tmp_path):
    settings = tmp_path / "fit.toml"
    settings.write_text('states = ["x"]\ninputs = "u"\ndt = 0.1\neffort = 0.25\norder = { x = 1 }\nterms = 1\n')
    assert not run("fit", log, "--settings", settings).stdout.startswith("next(x) = 0.8*x + 0.5*u")
    assert run("fit", log, "--settings", settings, "--terms", 2).stdout.startswith("next(x) = 0.8*x + 0.5*u")
    settings.write_text("state = 'x'")
    assert "did you mean 'states'" in run("fit", log, "--settings", settings).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--states", "xx"], "xx"),
        ([*ROLES, "--order", "two"], "order must be a whole number"),
        ([*ROLES, "-o", "no/such/folder/m.json"], "cannot write no/such/folder/m.json"),
        ([*ROLES, "-o", "log.csv"], "would be overwritten"),
    ],
)
def test_a_mistake_gives_one_message_before_any_search(arguments, message, log, monkeypatch):
    monkeypatch.chdir(log.parent)
    monkeypatch.setattr("symplant.identification.choosing.Chooser.choice", None)
    before, result = log.read_text(), run("fit", "log.csv", *arguments)
    assert result.exit_code == 1 and message in result.stderr and result.stdout == ""
    assert log.read_text() == before


def test_help_loads_nothing_heavy():
    code = "import sys, symplant.cli.main; print({'numba', 'numpy', 'scipy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_one_seed_gives_one_model_on_any_number_of_workers(tmp_path):
    columns = plants.drive(lambda x, u: 0.8 * np.sin(x[-1]) + u[-2] * abs(u[-2]), noise=0.02)
    log = plants.write_csv(tmp_path / "log.csv", columns)
    for jobs in (1, 2, 4):
        arguments = ["fit", log, *ROLES, "--effort", 0.25, "--seed", 7, "--jobs", jobs, "-o", tmp_path / f"{jobs}.json"]
        assert process(*arguments, env=os.environ | {"PYTHONHASHSEED": str(jobs)}).wait() == 0
    assert len({(tmp_path / f"{jobs}.json").read_text() for jobs in (1, 2, 4)}) == 1


@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
def test_ctrl_c_keeps_the_best_model_so_far(model, tmp_path):
    log = plants.write_csv(tmp_path / "noisy.csv", plants.first_order(noise=0.01))
    log.write_text(log.read_text() + ",\n0.1,\n0.1,0.1\n")
    run("fit", log, *ROLES, "--seconds", 2, "-o", tmp_path / "first.json")  # so that Ctrl-C finds nothing compiling
    arguments = ["fit", log, *ROLES, "--seconds", 100_000, "-o", tmp_path / "stopped.json"]
    with process(
        *arguments, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as fit:
        assert "empty cell" in fit.stderr.readline()  # said once the fit has begun
        time.sleep(5)
        fit.send_signal(signal.SIGINT)
        assert "keeping the best model" in fit.communicate(timeout=120)[1] and fit.returncode == 0
    assert symplant.load(tmp_path / "stopped.json").evaluate(log).one_step["x"] < 0.05


@pytest.mark.parametrize("system", ["robot"])
def test_the_demo_learns_the_truth_and_saves_a_plot(system, tmp_path):
    result = run("demo", system, "-o", tmp_path)
    assert "True equations" in result.stdout and (tmp_path / f"{system}.png").read_bytes().startswith(b"\x89PNG")
    from symplant.workflows.demos import DEMOS

    assert max(symplant.load(tmp_path / f"{system}.json").evaluate(DEMOS[system].fresh_log(9)).one_step.values()) < 1e-3
    assert max(symplant.load(tmp_path / f"{system}.json").evaluate(tmp_path / f"{system}.csv").free_run.values()) < 1e-3


@pytest.mark.parametrize(
    "command", [["fit", "-o", "curves.csv"], ["watch", "-o", "m", "--checkpoint", "curves.csv"], ["compare", "-o", "."]]
)
def test_no_output_replaces_the_settings_file(command, log, monkeypatch):
    monkeypatch.chdir(log.parent)
    (settings := log.with_name("curves.csv")).write_text("states = 'x'")
    assert "would be overwritten" in run(*command, log, "--settings", settings).stderr
    assert settings.read_text() == "states = 'x'"


def test_no_output_replaces_a_part_of_a_bag(tmp_path):
    (part := tmp_path / "run_0.db3").write_text("rows")
    assert "would be overwritten" in run("fit", tmp_path, *ROLES, "-o", part).stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")  # noqa: PTH110
def test_a_full_disk_gives_one_message(log, tmp_path):
    symplant.Model.from_equations({"x": "0.5*x + u"}, inputs="u").save(tmp_path / "m.json")
    for arguments in (["show", tmp_path / "m.json"], ["simulate", tmp_path / "m.json", log]):
        assert run(*arguments, "-o", "/dev/full").stderr == "Error: cannot write /dev/full: No space left on device\n"
    with open("/dev/full", "w") as full, process("inspect", log, stdout=full, stderr=subprocess.PIPE) as command:  # noqa: PTH123
        assert command.stderr.read() == "Error: cannot write the output: No space left on device\n"
    assert command.returncode == 1
