"""Where compiled kernels are kept between runs."""

import functools
import hashlib
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import numba
import platformdirs

from symplant.base.errors import SymplantError
from symplant.base.files import check_writable, make_folder


@functools.cache
def can_be_kept() -> bool:
    try:
        check_writable(make_folder(folder()) / "kernel")
    except SymplantError:
        return False
    return True


@functools.cache
def folder() -> Path:
    if root := os.environ.get("SYMPLANT_CACHE"):
        return Path(root, _source_digest()).absolute()
    with suppress(RuntimeError):
        # A user without a home gets that error, or a folder called ~ in the working one.
        if (usual := platformdirs.user_cache_path("symplant")).is_absolute():
            return usual / _source_digest()
    raise SymplantError("there is no home folder")


def _source_digest() -> str:
    """Of the files with kernels, and of those from which they take constants."""
    package = Path(__file__).parent.parent
    sources = {path: path.read_bytes() for path in package.rglob("*.py")}
    used = {package / "base" / name for name in ("compiling.py", "quick_compiling.py", "lanes.py", "packing.py")}
    for path, source in sources.items():
        if re.search(rb"from symplant\.base\.compiling import", source):
            modules = re.findall(r"from symplant\.(?!base)([\w.]+) import", source.decode())
            used |= {path, *(package / f"{module.replace('.', '/')}.py" for module in modules)}
    digest = hashlib.sha256(repr((sys.version, numba.__version__, os.environ.get("NUMBA_BOUNDSCHECK"))).encode())
    for path in sorted(used & sources.keys()):
        digest.update(sources[path])
    return digest.hexdigest()[:16]
