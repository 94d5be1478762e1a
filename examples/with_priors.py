"""A model that obeys what you know, where the log says little.

    python with_priors.py

The robot in this short log only ever drives roughly east, at nearly one speed. The priors say what holds at
every heading, and the model is then tried on a drive in all directions.
"""

import numpy as np

import symplant
from symplant.systems.plant import random_steps, record
from symplant.systems.robot import random_log, robot

PRIORS = [
    "next(x) == x when v_f == 0",  # it stays where it is unless it drives
    "next(y) == y when v_f == 0",
    "next(phi) == phi when v_a == 0",
    "next(x) == x when phi == pi/2 and v_a == 0",  # it does not slide sideways
    "next(x) == x when phi == -pi/2 and v_a == 0",
    "next(y) == y when phi == 0 and v_a == 0",
    "next(y) == y when phi == pi and v_a == 0",
]

commands = random_steps(80, [0.27, -0.15], [0.3, 0.15], 2, np.random.default_rng(0))
log, elsewhere = record(robot(), [0, 0, 0], commands, noise=0.002), random_log(500)

models = {"without priors": symplant.fit(log, order=1), "with priors": symplant.fit(log, order=1, priors=PRIORS)}
errors = {}
for title, model in models.items():
    by_state = model.evaluate(elsewhere, horizon=25).n_step
    errors[title] = np.hypot(by_state["x"], by_state["y"])
    print(f"{title}, the position is off by {errors[title]:.3f} m within 5 s:\n{model}\n")

for status in models["with priors"].priors:
    print(f"{status.statement}: {status}")
symplant.write_report(models["with priors"], elsewhere, "with_priors.html")
