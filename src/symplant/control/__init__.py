"""From a model and a task to a value function, a policy, and its proof in closed loop."""
