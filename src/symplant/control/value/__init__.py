"""Policies that are greedy on a value function, which is found on a grid or as a formula."""
