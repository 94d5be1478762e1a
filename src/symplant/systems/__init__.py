"""Simulated machines, for demos, tests and benchmarks."""
