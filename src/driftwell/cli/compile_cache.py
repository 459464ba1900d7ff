"""Keeps compiled code from one command to the next."""

import os
from contextlib import suppress

import platformdirs

from driftwell.core import LARGEST_CACHE


def use_compile_cache() -> None:
    """Turns on JAX's cache, unless the user has. Call it before JAX is imported."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = platformdirs.user_cache_path("driftwell")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(LARGEST_CACHE))
    # JAX stores nothing more once an entry lacks the file with its time of last use. A kill can
    # leave such an entry, and a cache that had no limit holds nothing else.
    with suppress(OSError):
        for entry in folder.glob("*-cache"):
            if not entry.with_name(f"{entry.name.removesuffix('-cache')}-atime").exists():
                entry.unlink(missing_ok=True)
