"""Running exported code: compiling C, calling Octave and importing Python."""

import ctypes
import os
import runpy
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from symplant import export_code

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Wmissing-prototypes", "-Werror"]


def program(name):
    """A user may lack it. Continuous integration may not, or the exports would go untested."""
    if not shutil.which(name):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return name


def run(*command, folder=None):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr + done.stdout
    return done.stdout


def in_python(subject, folder, to="python"):
    export_code(subject, to, folder / f"by_{to}.py")
    return SimpleNamespace(**runpy.run_path(str(folder / f"by_{to}.py")))


def in_c(subject, folder, name="model"):
    """A function that calls the compiled `name_FUNCTION` on arrays, whole numbers and floats."""
    export_code(subject, "c", folder / f"{name}.c")
    run(program("gcc"), *STRICT, "-O1", "-shared", "-fPIC", f"{name}.c", "-lm", "-o", f"{name}.so", folder=folder)
    library = ctypes.CDLL(str(folder / f"{name}.so"))

    def converted(argument):
        if isinstance(argument, np.ndarray):
            assert argument.flags.c_contiguous and argument.dtype == float
            return ctypes.c_void_p(argument.ctypes.data)
        return ctypes.c_size_t(argument) if isinstance(argument, int) else ctypes.c_double(argument)

    def call(function, *arguments, returns=None):
        compiled = getattr(library, f"{name}_{function}")
        compiled.restype = returns
        return compiled(*map(converted, arguments))

    return call


def in_octave(folder, script, **arrays):
    """The variables after the script has run. Octave starts slowly, so ask it many things at once."""
    from scipy.io import loadmat, savemat

    savemat(folder / "given.mat", arrays)
    (folder / "check.m").write_text(f"load given.mat\n{script}\nsave -v6 found.mat\n")
    run(program("octave-cli"), "--no-init-file", "--no-history", "check.m", folder=folder)
    return loadmat(folder / "found.mat")
