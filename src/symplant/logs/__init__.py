"""Files and arrays in, a checked `Log` out."""

from symplant.logs.angles import wrap
from symplant.logs.inspection import Inspection, inspect_log
from symplant.logs.log import Log, read, read_with, undeclared_angles
from symplant.logs.roles import Roles

__all__ = ["Inspection", "Log", "Roles", "inspect_log", "read", "read_with", "undeclared_angles", "wrap"]
