"""From 20 s of a pendulum's random swinging to a controller that swings it up, as C code.

    python pendulum_controller.py

The motor is too weak to lift the weight, so the controller has to find out how to rock it.
"""

import math

import symplant
from symplant.systems.pendulum import pendulum, swinging_log

TASK = {
    "discount": 0.95,
    "reward": "-0.5*abs(angle - pi) - 0.01*abs(speed) - 0.05*abs(voltage)",
    "states": {
        "angle": {"range": [0, math.tau], "goal": math.pi, "tolerance": 0.1},
        "speed": {"range": [-30, 30], "goal": 0, "tolerance": 2},
    },
    "inputs": {"voltage": {"range": [-2, 2], "levels": 41}},
}

model = symplant.fit(swinging_log(400), order=1)
print(model)

policy = symplant.design_controller(model, TASK)
outcome = policy.evaluate(plant=pendulum(), starts=[[0, 0]])  # the pendulum itself, hanging at rest
print(outcome)

policy.plot("swing_up.png", outcome)
symplant.export_code(policy, "c", "swing_up.c")
print("swing_up.c defines swing_up_act(state, input), and swing_up.png shows the policy")
