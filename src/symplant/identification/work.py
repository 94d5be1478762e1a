"""Work, counted in about the seconds of a modest core. A budget of it ends a search at the same place in every run.

The factors were fitted to the times of searches on random machines.
"""

import threading

from symplant.identification.candidate import Candidate

_FOR_SETTING_UP, _FOR_A_NODE, _FOR_A_PRODUCT = 1e-3, 1e-5, 5e-9
_FOR_A_SOURCE, _FOR_AN_ADJOINT, _FOR_AN_EQUATION = 1.5e-3, 1.5e-7, 0.03


class _Meter(threading.local):
    """The work of all the estimates that a thread has made."""

    reading = 0.0

    def add_estimate(self, candidate: Candidate, of_filter: float) -> None:
        self.reading += 2 * _FOR_SETTING_UP + _FOR_A_NODE * candidate.system.size + of_filter


meter = _Meter()


def of_step(candidate: Candidate, rows: int) -> float:
    """What one step of an estimate can be expected to take."""
    system = candidate.system
    size, width = len(system.state_vector), len(system.parameters)
    stages = 2 if system.continuous and not system.is_linear else 1
    products = rows * (stages * (size**2 + 3 * width) + width * (size + len(system.states)))
    return _FOR_SETTING_UP * (1 + width / 25) + _FOR_A_PRODUCT * products


def of_screening(candidate: Candidate, rows: int) -> float:
    adjoints = _FOR_AN_ADJOINT * rows * len(candidate.offered)
    sources = len(candidate.parts) + len(candidate.template.dynamic) + len(candidate.template.inputs)
    return 10 * (_FOR_SETTING_UP + adjoints) + (sources * (_FOR_A_SOURCE + adjoints) if candidate.is_centred else 0.0)


def of_round(candidate: Candidate, rows: int) -> float:
    """A screening and a few estimates."""
    return of_screening(candidate, rows) + 25 * of_step(candidate, rows)


def of_evolving(candidate: Candidate) -> float:
    """Or of any other rewriting of whole equations."""
    return _FOR_AN_EQUATION * sum(map(bool, candidate.offered.values()))
