"""Running one input. A target's name and a number decide all of it, so those two repeat a fault."""

import random
import warnings

import click
from fuzz.targets import TARGETS

from symplant import SymplantError


def is_accepted(target, case):
    """Whether it gave a result, and not a refusal. Any other end is a fault, and is raised."""
    try:
        with warnings.catch_warnings(action="ignore"):
            TARGETS[target](random.Random(f"{target} {case}"))
    except click.MissingParameter:  # a settings file without states
        return False
    except SymplantError as error:
        assert len(str(error).split()) >= 3, f"the message {error!r} names no cause"
        return False
    return True
