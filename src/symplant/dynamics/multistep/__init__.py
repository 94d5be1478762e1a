"""Tuning and scoring candidate equations by their error in simulation."""
