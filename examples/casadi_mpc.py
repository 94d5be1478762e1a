"""A learnt model inside a model predictive controller that tracks a figure of eight.

    pip install 'symplant[casadi]'
    python casadi_mpc.py

The controller knows only the learnt model, and drives the simulated robot that made the log.
"""

import casadi
import numpy as np

import symplant
from symplant.systems.robot import FASTEST, SLOWEST, random_log, robot

HORIZON, LAP = 12, 200  # in samples

model = symplant.fit(random_log(500, noise=0.0005), order=1)
print(model)
step = symplant.to_casadi(model)

problem = casadi.Opti()
states, inputs = problem.variable(3, HORIZON + 1), problem.variable(2, HORIZON)
start, path = problem.parameter(3), problem.parameter(2, HORIZON)
problem.minimize(casadi.sumsqr(states[:2, 1:] - path) + 1e-3 * casadi.sumsqr(casadi.diff(inputs, 1, 1)))
problem.subject_to(states[:, 0] == start)
problem.subject_to(states[:, 1:] == step.map(HORIZON)(states[:, :-1], inputs))
for row, (low, high) in enumerate(zip(SLOWEST, FASTEST, strict=True)):  # the model has seen no other commands
    problem.subject_to(problem.bounded(low, inputs[row, :], high))
problem.solver("ipopt", {"print_time": False, "expand": True}, {"print_level": 0, "sb": "yes"})
plan = problem.to_function("plan", [start, path, states, inputs], [states, inputs])

phase = 2 * np.pi * np.arange(1, LAP + HORIZON) / LAP
eight = np.array([np.sin(phase), 0.5 * np.sin(2 * phase)])
plant, state, distances = robot(), np.array([0.0, 0.0, np.pi / 4]), []
planned_states, planned_inputs = np.tile(state[:, None], HORIZON + 1), np.zeros((2, HORIZON))
for sample in range(LAP):
    planned_states, planned_inputs = plan(state, eight[:, sample : sample + HORIZON], planned_states, planned_inputs)
    state = plant.step(state, planned_inputs.full()[:, 0])
    distances.append(np.hypot(*(state[:2] - eight[:, sample])))
print(f"the robot stayed within {1000 * max(distances):.1f} mm of the path")
