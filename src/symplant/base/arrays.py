"""Names for the array types in signatures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
# A structured array, and one element of it. Kernels read the fields as attributes.
Records = NDArray[Any]
Record = Any
