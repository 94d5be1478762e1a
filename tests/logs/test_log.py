import csv
import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from symplant.base.errors import SymplantError, SymplantWarning
from symplant.logs import Log, Roles, read, read_with

pytestmark = pytest.mark.filterwarnings("error")
VALUES = np.arange(12.0).reshape(4, 3)


def test_roles_survive_json():
    roles = Roles("p=/pose.pitch*0.5, q", ["u"], "p=deg", time="t", trajectory="run")
    again = Roles.from_dict(json.loads(json.dumps(roles.to_dict())))
    assert again == roles
    assert (again.states, again.signal("p"), again.angle_units) == (("p", "q"), ("/pose.pitch", 0.5), {"p": "deg"})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "no states"),
        ({"states": "x", "inputs": "x"}, "'x' is named twice"),
        ({"states": "phi", "angles": "phy"}, "did you mean 'phi'"),
        ({"states": "x", "dt": 0}, "positive"),
        ({"states": "x", "dt": "fast"}, "positive"),
        ({"states": [1]}, "list of names"),
        ({"states": "x", "angles": "x=grad"}, "x=rad or x=deg"),
        ({"states": "x=y*0"}, "other than zero"),
        ({"states": "x", "stats": 1}, "unknown key"),
        ({"states": "x", "signals": 3}, "map names to text"),
    ],
)
def test_bad_roles_are_refused(given, message):
    with pytest.raises(SymplantError, match=message):
        Roles.from_dict(given)


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (lambda: Log(VALUES, states="a,b", inputs="u"), "a b u"),
        (lambda: Log(VALUES.tolist(), inputs=["u"]), "x0 x1 u"),
        (lambda: Log(VALUES, states=2), "x0 x1 x2"),
        (lambda: Log(VALUES, inputs=1), "x0 x1 x2"),
        (lambda: Log(VALUES[:, ::-1], states=["x2", "x1"], inputs="x0"), "x2 x1 x0"),
        (lambda: Log(VALUES[:, :2], inputs=VALUES[:, 2], dt=0.1), "x0 x1 x2"),
        (lambda: Log(VALUES[:, :2], states="a,b", inputs=VALUES[:, 2:], time=np.arange(4)), "a b x2"),
        (lambda: Log(states=VALUES[:, :2].astype(int), inputs=list(VALUES[:, 2])), "x0 x1 x2"),
        (lambda: Log(pd.DataFrame(VALUES, columns=list("abu")), inputs="u"), "a b u"),
        (lambda: Log(pd.DataFrame(VALUES), states="a,b", inputs="u"), "a b u"),
        (
            lambda: Log(pd.DataFrame(VALUES[:, :2], columns=["a", "b"]), inputs=pd.Series(VALUES[:, 2], name="u")),
            "a b u",
        ),
        (lambda: read(dict(zip("abu", VALUES.T, strict=True)), states="a,b", inputs="u"), "a b u"),
        (lambda: Log(VALUES[:, :2], states="x1,x2", inputs=VALUES[:, 2]), "x1 x2 x3"),
        (lambda: read_with(VALUES, Roles("x1,x2", "u")), "x1 x2 u"),
        (lambda: read_with(VALUES, Roles("a,b", "u")), "a b u"),
    ],
)
def test_natural_spellings_give_the_same_log(make, names):
    log = make()
    assert log.roles.variables == tuple(names.split())
    assert_array_equal(log.states, VALUES[:, :2])
    assert_array_equal(log.inputs, VALUES[:, 2:])
    assert log.states.dtype == np.float64 and log.states.flags.c_contiguous


def test_recordings_are_never_joined(tmp_path):
    first, second = 0.8 ** np.arange(3), 500 * 0.8 ** np.arange(4)
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path, values in zip(paths, (first, second), strict=True):
        pd.DataFrame({"x": values}).to_csv(path, index=False)
    both = {"x": np.r_[first, second], "run": list("aaabbbb")}
    for log in (
        Log([first, second]),
        Log([first, second], inputs=[first, second]),
        read(paths, states="x"),
        read(both, states="x", trajectory="run"),
        Log(both["x"], trajectory=both["run"]),
    ):
        assert log.segments() == [slice(0, 3), slice(3, 7)]
    assert read(paths, states="x").where(4) == f"{paths[1]}, row 3"


def test_missing_cells_stay_missing_and_the_source_is_untouched():
    values = np.array([1, np.inf, np.nan, 4])
    assert_array_equal(Log(values).states[:, 0], [1, np.nan, np.nan, 4])
    assert values[1] == np.inf
    frame = pd.DataFrame({"x": pd.array([1, None, 3], dtype="Int64"), "u": [True, None, False]})
    assert_array_equal(Log(frame).states, [[1, 1], [np.nan, np.nan], [3, 0]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Log(VALUES, states="a,b"), "3 columns, and 2"),
        (lambda: Log(VALUES, inputs=np.zeros(5)), "same number of rows"),
        (lambda: Log(np.zeros((2, 2, 2))), r"shape \(2, 2, 2\)"),
        (lambda: Log([]), "empty"),
        (lambda: Log(np.zeros((0, 2))), "no rows"),
        (lambda: Log([VALUES, VALUES[:, :2]]), "another has 2"),
        (lambda: Log(np.array([1j, 2])), "real numbers"),
        (lambda: Log({"speed": [1, 2]}, states="sped"), "no column 'sped'; did you mean 'speed'"),
        (lambda: Log({"x": [1, "fast"]}), "row 1, column 'x': 'fast' is not a number"),
        (lambda: Log({"N": [1, 2]}, states="N,n"), "no column 'n'"),
        (lambda: Log(), "no data"),
    ],
)
def test_bad_data_is_refused(make, message):
    with pytest.raises(SymplantError, match=message):
        make()


def test_a_written_log_reads_back_exactly(tmp_path):
    names = ["N", "n", "lambda", "motor rpm", "motor_rpm", "gyro[0]", "θ", 'a,"b"', "@cmd"]
    values = np.random.default_rng(0).normal(size=(4, len(names))) * 1e-7
    values[1, 2] = np.nan
    columns = dict(zip(names, values.T, strict=True)) | {"run": ["=1+1", "=1+1", "a,b", "a,b"], "t": [0, 0.1, 0, 0.1]}
    log = read(columns, states=names[1:], inputs=names[:1], time="t", trajectory="run")
    log.write_csv(tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["run"] for row in rows] == ["'=1+1", "'=1+1", "a,b", "a,b"]
    assert rows[1]["lambda"] == "" and "'@cmd" in rows[0]
    again = read_with(tmp_path / "out.csv", log.roles)
    assert_array_equal(again.states, log.states)
    assert_array_equal(again.bounds, [0, 2, 4])


@pytest.mark.parametrize("states", ["x=mm*0.001", "mm=mm*0.001"])
def test_a_scaled_signal_is_scaled_once(tmp_path, states):
    log = read({"mm": [1000, 2000]}, states=states)
    log.write_csv(tmp_path / "out.csv")
    assert_allclose(read_with(tmp_path / "out.csv", log.roles).states[:, 0], [1, 2])


def test_with_values_leaves_the_original_alone():
    log = Log(VALUES, states="a,b", inputs="u", angles="b=rad")
    other = log.with_values(states=log.states + 1, bounds=[0, 1, 4])
    assert_array_equal(other["a"], log["a"] + 1)
    assert (list(other.columns()), log.bounds.tolist(), other.periods) == (["u", "a", "b"], [0, 4], {"b": math.tau})


def test_pandas_index_can_be_the_time():
    index = pd.date_range("2024-03-31 00:59:59", periods=4, freq="500ms", tz="Europe/London", name="t")
    assert_array_equal(Log(pd.DataFrame({"x": range(4)}, index=index), time="t").times, [0, 0.5, 1, 1.5])


def test_labels_that_change_on_every_row_are_reported():
    with pytest.warns(SymplantWarning, match="row 0: .* differs from both"):
        Log(np.arange(6), trajectory=list("ababab"))


def test_reading_and_writing_csv_does_not_import_pandas(tmp_path):
    (tmp_path / "a.csv").write_text("run,t,x\na,1700000000.1,1\n\na,1700000000.2,\na,1700000000.3,3\n")
    script = (
        "import sys; from symplant.logs import read;"
        "read('a.csv', states='x', time='t', trajectory='run').write_csv('b.csv'); print('pandas' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "False"


@pytest.mark.parametrize("time", ["t_ms", "t=t_ms", "s=t_ms*0.001", "t_ms=t_ms*0.002", "clock_us=t_ms"])
@pytest.mark.parametrize("step", [None, 0.001])
def test_a_written_time_keeps_its_meaning(tmp_path, time, step):
    log = read({"t_ms": [0, 2, 4], "x": [1, 2, 3], "y": [7, 8, 9]}, states="x=y,y=x*2", time=time)
    if step:
        with pytest.warns(SymplantWarning, match="resampled"):
            log = log.on_even_clock(step)
    log.write_csv(tmp_path / "out.csv")
    again = read_with(tmp_path / "out.csv", log.roles)
    assert_allclose(again.times, log.times)
    assert_allclose(again.states, log.states)


def test_recordings_without_labels_stay_apart_in_a_file(tmp_path):
    Log([{"x": [1.0, 2.0, 3.0]}, {"x": [4.0, 5.0]}], states="x", dt=1).write_csv(tmp_path / "out.csv")
    assert read(tmp_path / "out.csv", states="x", trajectory="trajectory").bounds.tolist() == [0, 3, 5]
