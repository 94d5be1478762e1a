"""Where compiled kernels are kept between runs."""

import functools
import hashlib
import os
import pickle
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from symplant.base.errors import SymplantError
from symplant.base.files import check_writable, make_folder, replacing, sealed, unsealed


class KernelCache(NullCache):
    """One sealed file for each signature and processor.

    Numba's own cache numbers its files in an index, which two first runs can cross, so that a kernel gets the
    code for other types. It also fails for good on a file that is cut short, and needs a folder that it can write.
    """

    def __init__(self, function: Any):
        self._name = f"{function.__module__}.{function.__qualname__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own cache first loads all that a compiler needs, which takes a third of a second. Finished code
        # that never allocates needs none of it.
        try:
            content = unsealed(self._path(signature, context.codegen()).read_bytes())
        except (OSError, SymplantError):
            return None
        return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        if can_be_kept() and not result.library.has_dynamic_globals:
            with suppress(SymplantError), replacing(self._path(signature, result.codegen)) as scratch:
                scratch.write_bytes(sealed(serialize.dumps(result._reduce())))

    def _path(self, signature: Any, codegen: Any) -> Path:
        variant = hashlib.sha256(repr((signature, codegen.magic_tuple())).encode())
        return _folder() / f"{self._name}-{variant.hexdigest()[:16]}"


@functools.cache
def can_be_kept() -> bool:
    try:
        check_writable(make_folder(_folder()) / "kernel")
    except SymplantError:
        return False
    return True


@functools.cache
def _folder() -> Path:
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
    used = {package / "base" / "compiling.py"}
    for path, source in sources.items():
        if re.search(rb"from symplant\.base\.compiling import", source):
            modules = re.findall(r"from symplant\.(?!base)([\w.]+) import", source.decode())
            used |= {path, *(package / f"{module.replace('.', '/')}.py" for module in modules)}
    digest = hashlib.sha256(repr((sys.version, numba.__version__, os.environ.get("NUMBA_BOUNDSCHECK"))).encode())
    for path in sorted(used & sources.keys()):
        digest.update(sources[path])
    return digest.hexdigest()[:16]
