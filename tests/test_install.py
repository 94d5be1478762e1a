"""First runs: without a home folder, side by side, after one that was killed, and stopped by Ctrl-C."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import plants
import pytest

import symplant

pytestmark = pytest.mark.skipif(os.name == "nt", reason="uses HOME and signals")
FOLDER_VARIABLES = ("HOME", "SYMPLANT_CACHE", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "MPLCONFIGDIR", "NUMBA_CACHE_DIR")
EVALUATE = ("evaluate", "model.json", "log.csv", "--json")


@pytest.fixture
def start(tmp_path):
    """Starts the command beside a log and its exact model, with only the folders that are named."""
    plants.write_csv(tmp_path / "log.csv", plants.first_order())
    symplant.Model.from_equations("next(x) = 0.8*x + 0.5*u", inputs="u", dt=0.1).save(tmp_path / "model.json")
    usual = {name: value for name, value in os.environ.items() if name not in FOLDER_VARIABLES}

    def started(*arguments, **variables):
        return subprocess.Popen(
            [sys.executable, "-m", "symplant", *arguments],
            cwd=tmp_path,
            env=usual | {name: str(value) for name, value in variables.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    return started


def notes_of(evaluation):
    """What it said on the way to the right answer."""
    output, notes = evaluation.communicate()
    assert evaluation.returncode == 0, notes
    assert json.loads(output)["errors"]["free_run"]["model"]["x"] < 1e-12
    return notes


def test_without_a_home_nothing_is_written_into_the_installation_or_the_working_folder(start, tmp_path):
    installed = tmp_path / "installed"
    shutil.copytree(Path(symplant.__file__).parent, installed / "symplant", ignore=shutil.ignore_patterns("*.pyc"))
    before = set(tmp_path.rglob("*"))
    # Not even root can make a folder inside a file.
    variables = {"HOME": tmp_path / "log.csv" / "home", "PYTHONPATH": installed, "PYTHONDONTWRITEBYTECODE": 1}
    report = start("report", "model.json", "log.csv", "-o", "report.html", **variables)
    assert "until SYMPLANT_CACHE names a writable folder" in report.communicate()[1] and report.returncode == 0
    assert set(tmp_path.rglob("*")) - before == {tmp_path / "report.html"}


def test_first_runs_share_a_cache_and_mend_a_file_that_was_cut_short(start, tmp_path):
    cache = tmp_path / "cache"
    together = [start(*EVALUATE, SYMPLANT_CACHE=cache) for _ in range(2)]
    assert "only the first time" in "".join(map(notes_of, together))
    for path in cache.glob("*/*"):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "compiling" in notes_of(start(*EVALUATE, SYMPLANT_CACHE=cache))
    assert "compiling" not in notes_of(start(*EVALUATE, SYMPLANT_CACHE=cache))


def test_ctrl_c_does_not_wait_for_the_compiler(start, tmp_path):
    arguments = ("fit", "log.csv", "--states", "x", "--inputs", "u", "-o", "fitted.json")
    with start(*arguments, SYMPLANT_CACHE=tmp_path / "cache") as fit:
        assert "compiling" in fit.stderr.readline()
        fit.send_signal(signal.SIGINT)
        assert "stopped while compiling" in fit.stderr.read() and fit.wait() == 130
    assert not (tmp_path / "fitted.json").exists()
