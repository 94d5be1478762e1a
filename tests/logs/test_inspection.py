import shlex

import numpy as np
import pandas as pd
from click.testing import CliRunner

from symplant.cli.inspect import inspect
from symplant.logs import inspect_log, wrap


def test_a_table_is_described_and_its_command_survives_the_shell(tmp_path):
    k = np.delete(np.arange(200), [50, 51])
    columns = {"Time [ms]": 10 * k, "run": k // 100, "it's $(x)": np.sin(k / 9), "heading": wrap(k / 10), "a=b": k**2}
    columns |= {"motor pwm": k // 20, "mode": 3, "spare": np.nan, "note": "fine"}
    pd.DataFrame(columns).to_csv(path := tmp_path / "my run.csv")
    result = CliRunner().invoke(inspect, [str(path)])
    for fact in ("198 samples", "100 Hz", "1 gap of up to 0.03 s", "constant: mode=3", "empty: spare", "that wraps"):
        assert fact in result.stdout
    assert shlex.split(result.stdout.splitlines()[-1]) == [
        *("symplant", "fit", str(path), "--states", "it's $(x),heading,a_b=a=b", "--inputs", "motor pwm"),
        *("--angles", "heading", "--time", "Time [ms]", "--trajectory", "run", "-o", "model.json"),
    ]


def test_without_time_the_user_is_asked_for_dt(tmp_path):
    (path := tmp_path / "a.csv").write_text("Bench 7\n\nx;u\nm;V\n1,5;0\n2,5;1\n")
    found = inspect_log(path)
    assert [(each.name, each.high) for each in found.groups[0].signals] == [("x", 2.5), ("u", 1)]
    assert "add --dt" in str(found)


def test_nothing_moves_and_names_cannot_steer_the_terminal(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,y\x1b[2J\n" + "1,2\n" * 200)
    found = inspect_log(path)
    assert found.command is None and "nothing to fit" in str(found) and "\x1b" not in str(found)


def test_arrays_of_different_lengths_are_listed_apart(tmp_path):
    np.savez(path := tmp_path / "a.npz", t=np.arange(50) / 10, x=np.arange(50) ** 2, gains=[1, 2, 3])
    found = inspect_log(path)
    assert [group.samples for group in found.groups] == [50, 3]
    assert found.arguments[1:5] == ["--states", "x", "--time", "t"]
