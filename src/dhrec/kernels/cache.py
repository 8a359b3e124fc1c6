"""Keeping compiled kernels between runs.

Numba's own cache looks only at the file that defines a kernel, so it misses a changed callee in another
file. It also fails the call when it cannot write. This one is keyed on every file of this package, and a
fault in it only costs a compilation.
"""

import hashlib
import logging
import os
import pickle
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching
from numba.core.runtime import rtsys

_SOURCES = sorted(Path(__file__).parent.rglob("*.py"))
SOURCE_KEY = hashlib.sha256(b"\0".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]

_DAMAGE = (pickle.UnpicklingError, EOFError)


def private_folder() -> Path:
    """This user's folder among the temporary files. A cache holds code, so no one else may write there."""
    folder = Path(tempfile.gettempdir()) / f"dhrec-kernels-{os.geteuid()}"
    folder.mkdir(0o700, exist_ok=True)
    own, parent = folder.lstat(), folder.parent.stat()
    private = stat.S_ISDIR(own.st_mode) and own.st_uid == os.geteuid() and not own.st_mode & 0o077
    replaceable = parent.st_uid not in (0, os.geteuid()) or (
        parent.st_mode & 0o022 and not parent.st_mode & stat.S_ISVTX
    )
    if not private or replaceable:
        raise PermissionError(f"{folder} is open to other users")
    return folder


class _TemporaryLocator(caching.InTreeCacheLocator):
    """The last resort, where neither the installation nor the home folder can be written."""

    def get_cache_path(self) -> str:
        return str(private_folder() / self.get_suitable_cache_subpath(self._py_file))


class _Naming(caching.CompileResultCacheImpl):
    _locator_classes = (*caching.CacheImpl._locator_classes, *([_TemporaryLocator] if os.name == "posix" else []))

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}.source-{SOURCE_KEY}"


@cache
def _say_not_kept() -> None:
    logging.getLogger("dhrec").warning(
        "Compiled kernels cannot be saved, so each run compiles them again. "
        "To avoid that, set NUMBA_CACHE_DIR to a folder that can be written."
    )


class _DiskCache(caching.FunctionCache):
    _impl_class = _Naming

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own method first imports all that a compilation needs. A compiled kernel needs only the runtime.
        rtsys.initialize(context)
        with suppress(OSError):
            try:
                return self._load_overload(signature, context)
            except _DAMAGE:
                self.flush()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except (OSError, *_DAMAGE):
            _say_not_kept()
        self._remove_outdated()

    def _remove_outdated(self) -> None:
        name = self._impl.filename_base.partition("-")[0]
        with suppress(OSError):
            for file in Path(self.cache_path).glob(f"{name}-*.nb[ic]"):
                if SOURCE_KEY not in file.name:
                    file.unlink()


class _NoCache(caching.NullCache):
    def save_overload(self, signature: Any, compiled: Any) -> None:
        _say_not_kept()


def cache_for(function: Callable[..., Any]) -> Any:
    try:
        return _DiskCache(function)
    except RuntimeError:
        # Numba found no folder that can be written.
        return _NoCache()


def has_empty_cache(kernel: Any) -> bool:
    """Whether the kernel has a cache that another process could fill, and that is still empty."""
    return isinstance(kernel._cache, _DiskCache) and not Path(kernel._cache._cache_file._index_path).exists()
