import math
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation

from symplant.base.errors import SymplantError, SymplantWarning
from symplant.logs import inspect_log, read, read_with, wrap
from symplant.logs.signals import EULER_ANGLES, euler_angle

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.filterwarnings("ignore:.* were put on one clock")]
START = 1_700_000_000 * 10**9
ROLES = {"states": "x=/pose.pose.position.x,yaw=/pose.pose.orientation.yaw", "inputs": "u=/cmd.data*2"}


class Bag:
    """Collects messages, at seconds from the start, and writes them in the format that the file's name implies."""

    def __init__(self, path):
        self.path, self.messages = path, []
        self.store = get_typestore(Stores.ROS1_NOETIC if path.suffix == ".bag" else Stores.LATEST)

    def make(self, kind, *values):
        return self.store.types[kind.replace("/", "/msg/")](*values)

    def header(self, nanoseconds):
        stamp = self.make("builtin_interfaces/Time", *divmod(nanoseconds, 10**9))
        return self.make("std_msgs/Header", *([0] if self.path.suffix == ".bag" else []), stamp, "")

    def add(self, topic, seconds, message):
        self.messages.append((START + round(seconds * 1e9), topic, message))

    def poses(self, times, arrival=lambda t: t, origin=START):
        """A body at x = 3t with a heading of 5t."""
        for t in times:
            position = self.make("geometry_msgs/Point", 3.0 * t, 0.0, 0.0)
            heading = self.make("geometry_msgs/Quaternion", 0.0, 0.0, math.sin(2.5 * t), math.cos(2.5 * t))
            header = self.header(0 if origin is None else origin + round(t * 1e9))
            pose = self.make("geometry_msgs/Pose", position, heading)
            self.add("/pose", arrival(t), self.make("geometry_msgs/PoseStamped", header, pose))
        return self

    def commands(self, times):
        """The commands 0, 1, 2, ..."""
        for number, t in enumerate(times):
            self.add("/cmd", t, self.make("std_msgs/Float64", float(number)))
        return self

    def write(self):
        is_ros1 = self.path.suffix == ".bag"
        plugin = rosbag2.StoragePlugin.MCAP if "mcap" in self.path.name else rosbag2.StoragePlugin.SQLITE3
        serialize = self.store.serialize_ros1 if is_ros1 else self.store.serialize_cdr
        with (
            rosbag1.Writer(self.path) if is_ros1 else rosbag2.Writer(self.path, version=9, storage_plugin=plugin) as out
        ):
            kinds = {topic: message.__msgtype__ for _, topic, message in self.messages}
            connections = {
                topic: out.add_connection(topic, kind, typestore=self.store) for topic, kind in kinds.items()
            }
            for when, topic, message in sorted(self.messages, key=lambda entry: entry[0]):
                out.write(connections[topic], when, serialize(message, kinds[topic]))
        return self.path


@pytest.fixture
def bag(tmp_path):
    return Bag(tmp_path / "run.bag")


@pytest.mark.parametrize(("name", "inside"), [("a.bag", ""), ("sql", ""), ("sql", "sql.db3"), ("mcap", "mcap.mcap")])
def test_states_are_interpolated_and_commands_held(tmp_path, name, inside):
    path = Bag(tmp_path / name).poses(np.arange(300) * 0.007).commands(0.203 + np.arange(30) * 0.05).write() / inside
    log = read(path, **ROLES)
    assert (log.dt, len(log), log.on_even_clock()) == (0.05, 30, log)
    assert_allclose(log.times, 0.203 + np.arange(30) * 0.05)
    assert_allclose(log["x"], 3 * log.times)
    assert_allclose(wrap(log["yaw"] - 5 * log.times), 0, atol=1e-9)
    assert_array_equal(log["u"], 2 * np.arange(30))
    assert_array_equal(read(path, **ROLES, dt=0.025)["u"], 2 * np.arange(30).repeat(2))


def test_jitter_does_not_shift_commands_by_a_row(bag):
    sent = 0.1 + np.arange(60) * 0.05 + np.random.default_rng(0).uniform(-0.002, 0.002, 60)
    log = read(bag.poses(np.arange(330) * 0.01).commands(sent).write(), **ROLES)
    assert_array_equal(np.diff(log["u"]), 2)


@pytest.mark.parametrize("silent", ["/pose", "/cmd"])
def test_gaps_are_never_bridged(bag, silent):
    poses, commands = np.arange(300) * 0.01, np.arange(60) * 0.05
    bag.poses(poses[(silent != "/pose") | (np.abs(poses - 1.5) > 0.225)])
    bag.commands(commands[(silent != "/cmd") | (np.abs(commands - 1.5) > 0.225)])
    with pytest.warns(SymplantWarning, match=f"9 more fall in gaps of {silent}"):
        log = read(bag.write(), **ROLES)
    assert_allclose([log.times[rows][[0, -1]] for rows in log.segments()], [[0, 1.25], [1.75, 2.95]])


def test_a_command_sent_only_on_change_is_held_to_the_end(bag):
    log = read(bag.poses(np.arange(100) * 0.01).commands([0, 0.015, 0.495]).write(), **ROLES)
    assert_array_equal(log["u"], [0] * 2 + [2] * 48 + [4] * 50)


@pytest.mark.parametrize("origin", [START, None])
def test_one_topic_keeps_its_own_samples_with_or_without_stamps(bag, origin):
    times = np.arange(20) * 0.01 + np.tile([0, 0.001], 10)
    log = read(bag.poses(times, origin=origin).write(), states="/pose/pose/position/x")
    assert_allclose(log.times, times)
    assert_array_equal(log.states[:, 0], 3 * times)


def test_arrivals_are_translated_to_the_clock_of_a_slow_simulation(bag):
    bag.poses(np.arange(200) * 0.01, arrival=lambda t: 2 * t, origin=5 * 10**9).commands(2 * np.arange(20) * 0.1)
    log = read(bag.write(), **ROLES)
    assert log.dt == 0.1
    assert_allclose(log["x"], 0.3 * np.arange(20), atol=1e-9)
    assert_array_equal(log["u"], 2 * np.arange(20))


def test_joints_are_found_by_name_in_any_order(bag):
    for k in range(12):
        names = [["hip", "knee"], ["knee", "hip"], ["gripper"]][k % 3]
        values = np.array([k if name == "knee" else -1.0 for name in names], dtype=float)
        joints = bag.make("sensor_msgs/JointState", bag.header(0), names, values, np.zeros(0), np.zeros(0))
        bag.add("/joints", (k - k // 3) * 0.1, joints)
    path = bag.write()
    assert read(path, states="knee=/joints.position[knee]")["knee"].tolist() == [0, 1, 3, 4, 6, 7, 9, 10]
    assert "/joints.position[knee]" in str(inspect_log(path))
    with pytest.raises(SymplantError, match="no message of /joints holds"):
        read(path, states="/joints.position[toe]")


@pytest.mark.parametrize(
    ("states", "message"),
    [
        ("/pos.pose.position.x", "no topic '/pos'; did you mean '/pose'"),
        ("/pose.pose.postion.x", "did you mean 'position'"),
        ("/pose.pose.orientation", "not a number; choose from x, y, z, w, roll, pitch, yaw"),
        ("/pose.header.frame_id", "of type string"),
        ("/pose.pose[0]", "not an array"),
        ("/pose.__class__", "no field"),
        ("/pose.pose.position.x,/cmd.data", "ends at 0.900 s, before '/cmd.data' starts"),
    ],
)
def test_refusals_name_the_cause(bag, states, message):
    with pytest.raises(SymplantError, match=message):
        read(bag.poses(np.arange(10) * 0.1).commands([5, 6]).write(), states=states)


def test_a_bag_cut_short_is_refused(bag):
    path = bag.poses(np.arange(10) * 0.1).write()
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(SymplantError, match=r"cannot read .*run\.bag as a ROS bag"):
        read(path, **ROLES)


def test_the_roles_of_a_bag_also_read_a_table_of_the_short_names(bag, tmp_path):
    log = read(bag.poses(np.arange(100) * 0.01).commands(np.arange(20) * 0.05).write(), **ROLES)
    log.write_csv(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().startswith("time,u,x,yaw\n")
    assert_array_equal(read_with(tmp_path / "out.csv", log.roles).inputs, log.inputs)


def test_a_table_written_from_a_bag_keeps_its_gaps(bag, tmp_path):
    log = read(bag.poses(np.r_[0:100, 150:250] * 0.01).commands(np.arange(50) * 0.05).write(), **ROLES)
    log.write_csv(tmp_path / "out.csv")
    with pytest.warns(SymplantWarning, match="a gap of 0.55 s"):
        again = read_with(tmp_path / "out.csv", log.roles)
    assert len(log.bounds) == 3 and again.dt == log.dt
    assert_array_equal(again.bounds, log.bounds)


def test_inspect_suggests_roles_that_read(bag):
    found = inspect_log(bag.poses(np.arange(300) * 0.01).commands(np.arange(60) * 0.05).write())
    assert "/pose: 300 samples, 100 Hz" in str(found) and "an angle that wraps" in str(found)
    options = dict(zip(found.arguments[1::2], found.arguments[2::2], strict=True))
    log = read(found.arguments[0], options["--states"], options["--inputs"], options["--angles"])
    assert (log.roles.variables, log.roles.angles) == (("x", "yaw", "data_cmd"), ("yaw",))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(-3.1, 3.1), st.floats(-1.5, 1.5), st.floats(-3.1, 3.1), st.sampled_from([1, -1, 0.5]))
def test_euler_angles_agree_with_scipy(roll, pitch, yaw, length):
    quaternion = length * np.roll(Rotation.from_euler("ZYX", [yaw, pitch, roll]).as_quat(), 1)
    assert_allclose([euler_angle(name, quaternion)[0] for name in EULER_ANGLES], [roll, pitch, yaw], atol=1e-9)


def test_a_quaternion_of_zeros_is_missing():
    assert np.isnan(euler_angle("yaw", [0, 0, 0, 0])).all()


def test_ulog(tmp_path):
    def record(kind, payload):
        return struct.pack("<Hc", len(payload), kind) + payload

    parts = [b"ULog\x01\x12\x35\x01" + struct.pack("<Q", 10**6)]
    parts += [
        record(b"F", b"attitude:uint64_t timestamp;float[4] q;"),
        record(b"F", b"motor:uint64_t timestamp;float pwm;"),
    ]
    parts += [
        record(b"A", struct.pack("<BH", *ids) + name)
        for ids, name in [((0, 0), b"attitude"), ((0, 1), b"motor"), ((1, 2), b"motor")]
    ]
    for k in range(40):
        when = 10**6 + 10_000 * k
        parts.append(record(b"D", struct.pack("<HQ4f", 0, when, math.cos(k / 100), math.sin(k / 100), 0, 0)))
        if k % 2 == 0:
            parts += [record(b"D", struct.pack("<HQf", number, when, number * k)) for number in (1, 2)]
    (path := tmp_path / "flight.ulg").write_bytes(b"".join(parts))
    log = read(path, states="roll=attitude.q.roll", inputs="a=motor.pwm,b=motor:1.pwm")
    assert log.dt == 0.02
    assert_allclose(log["roll"], np.arange(20) * 0.04, atol=1e-6)
    assert_array_equal(log.inputs, np.outer(np.arange(20), [2, 4]))
    assert "motor:1.pwm" in str(inspect_log(path))
    with pytest.raises(SymplantError, match="did you mean 'attitude'"):
        read(path, states="atitude.q.roll")
    with pytest.raises(SymplantError, match="no field 'pwn'; did you mean 'pwm'"):
        read(path, states="motor.pwn")
