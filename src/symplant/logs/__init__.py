"""Files and arrays in, a checked `Log` out."""

from symplant.logs.angles import wrap
from symplant.logs.log import Log, read, read_with, undeclared_angles
from symplant.logs.roles import Roles

__all__ = ["Log", "Roles", "read", "read_with", "undeclared_angles", "wrap"]
