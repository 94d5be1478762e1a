"""From a ROS bag to a model, a report and C code.

    pip install 'symplant[ros]'
    python bag_to_c.py

It first records a bag of a simulated drive. With a bag of your own, start at `symplant.read`.
"""

import tempfile
from pathlib import Path

import numpy as np
from rosbags.rosbag1 import Writer
from rosbags.typesys import Stores, get_typestore

import symplant

DT = 0.05


def record_bag(path):
    """A cart with drag, whose motor follows random throttle commands."""
    random, store = np.random.default_rng(0), get_typestore(Stores.ROS1_NOETIC)
    kind, speed = "std_msgs/msg/Float64", 0.0
    with Writer(path) as bag:
        topics = [bag.add_connection(topic, kind, typestore=store) for topic in ("/throttle", "/speed")]
        for sample, throttle in enumerate(np.repeat(random.uniform(-1, 1, 40), 15)):
            for topic, value in zip(topics, (throttle, speed + random.normal(0, 0.002)), strict=True):
                bag.write(topic, 10**9 + round(sample * DT * 1e9), store.serialize_ros1(store.types[kind](value), kind))
            speed += DT * (4 * throttle - 1.5 * speed * abs(speed))


with tempfile.TemporaryDirectory() as folder:
    record_bag(Path(folder, "drive.bag"))
    log = symplant.read(Path(folder, "drive.bag"), states="speed=/speed.data", inputs="throttle=/throttle.data")

model = symplant.fit(log, order=1)
print(model)

symplant.write_report(model, log, "cart.html")
symplant.export_code(model, "c", "cart.c")
print("cart.c defines cart_step(state, input, next), and cart.html shows how well it does")
