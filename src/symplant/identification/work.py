"""Work, counted in about the seconds of a modest core. A budget of it ends a search at the same place in every run.

The factors were fitted to the times of searches on random machines.
"""

from symplant.identification.candidate import Candidate

_FOR_SETTING_UP, _FOR_A_PRODUCT = 1e-3, 2e-8
_FOR_A_SOURCE, _FOR_AN_ADJOINT, _FOR_AN_EQUATION = 1.5e-3, 1.5e-7, 0.03


def of_estimate(candidate: Candidate, rows: int, steps: int) -> float:
    system = candidate.system
    size, width = len(system.state_vector), len(system.parameters)
    stages = 2 if system.continuous and not system.is_linear else 1
    products = rows * (stages * (size**2 + 3 * width) + width * (size + len(system.states)))
    return _FOR_SETTING_UP * (1 + width / 5) + steps * (_FOR_SETTING_UP + _FOR_A_PRODUCT * products / 5)


def of_screening(candidate: Candidate, rows: int) -> float:
    adjoints = _FOR_AN_ADJOINT * rows * len(candidate.offered)
    sources = len(candidate.parts) + len(candidate.template.dynamic) + len(candidate.template.inputs)
    return 10 * (_FOR_SETTING_UP + adjoints) + (sources * (_FOR_A_SOURCE + adjoints) if candidate.is_centred else 0.0)


def of_round(candidate: Candidate, rows: int) -> float:
    """A screening and a few estimates."""
    return of_screening(candidate, rows) + 3 * of_estimate(candidate, rows, 5)


def of_evolving(candidate: Candidate) -> float:
    """Or of any other rewriting of whole equations."""
    return _FOR_AN_EQUATION * sum(map(bool, candidate.offered.values()))
