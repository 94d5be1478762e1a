"""MATLAB files. Columns and rows are counted from 1 here, as in MATLAB."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from symplant.logs.formats import Format
from symplant.logs.formats.variables import MAX_DEPTH, spread, variable_names, wanted_variables
from symplant.logs.roles import Roles
from symplant.logs.table import Table

_HDF5_VERSION = 2
_NUMERIC_CLASSES = {b"double", b"single", b"logical"} | {
    b"%sint%d" % (u, n) for u in (b"", b"u") for n in (8, 16, 32, 64)
}
_ADVICE = ". MATLAB's table, timetable and timeseries objects cannot be read; save plain arrays, or use writetable"


def tables(path: Path, roles: Roles | None) -> Iterator[Table]:
    from scipy.io import matlab

    with path.open("rb") as file:
        is_hdf5 = matlab.matfile_version(file)[0] == _HDF5_VERSION
        variables = _load_hdf5(path, roles) if is_hdf5 else _load_classic(file, roles)
    columns = {
        key: column
        for name, value in variables.items()
        for key, column in spread(str(path), name, value, lambda position: f"({position + 1})")
    }
    yield Table.of_columns(str(path), columns, first_row=1, advice=_ADVICE)


def _load_classic(file: Any, roles: Roles | None) -> dict[str, Any]:
    from scipy.io import matlab

    roots = None if roles is None else variable_names(roles)
    loaded = matlab.loadmat(file, variable_names=roots, simplify_cells=True)
    if roots and not set(roots) <= loaded.keys():
        return _load_classic(file, None)
    return {
        name: value
        for name, value in loaded.items()
        if not name.startswith("__") and not isinstance(value, matlab.MatlabOpaque)
    }


def _load_hdf5(path: Path, roles: Roles | None) -> dict[str, Any]:
    import h5py

    def load(group: Any, names: list[str], depth: int) -> dict[str, Any]:
        variables: dict[str, Any] = {}
        # MATLAB writes no links, and following one would read another file.
        for name in (name for name in names if isinstance(group.get(name, getlink=True), h5py.HardLink)):
            node = group[name]
            if isinstance(node, h5py.Group):
                if node.attrs.get("MATLAB_class") == b"struct" and depth < MAX_DEPTH:
                    variables[name] = load(node, list(node), depth + 1)
            elif node.attrs.get("MATLAB_class") in _NUMERIC_CLASSES and not node.attrs.get("MATLAB_empty"):
                variables[name] = np.transpose(node[()])
        return variables

    with h5py.File(path, "r") as file:
        return load(file, wanted_variables(file, roles), 0)


FORMAT = Format("a MATLAB file", (".mat",), tables, extra="matlab")
