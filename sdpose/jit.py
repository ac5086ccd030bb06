"""The Numba decorator for all compiled kernels: cached on disk, and releasing the GIL."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba


def jit(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call. Without a writable cache directory, every process compiles it anew."""
    kernel = numba.njit(function, nogil=True, fastmath=True, error_model="numpy")
    # Both raise RuntimeError: for a user with no home directory, and if no cache directory is writable.
    with suppress(RuntimeError):
        if not os.environ.get("NUMBA_CACHE_DIR") and not os.access(Path(__file__).parent, os.W_OK):
            Path.home()  # without one, Numba would create a directory named `~` in the working directory
        kernel.enable_caching()
    return kernel
