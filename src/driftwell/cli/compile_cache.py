"""Keeps compiled code from one command to the next."""

from contextlib import suppress
from pathlib import Path

import jax
import platformdirs

LARGEST_CACHE = 2**27


def use_compile_cache() -> None:
    """A folder or a size that the user gave to JAX is left as it is."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = platformdirs.user_cache_path("driftwell")
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if jax.config.values["jax_compilation_cache_max_size"] == -1:
        jax.config.update("jax_compilation_cache_max_size", LARGEST_CACHE)
    with suppress(OSError):
        _clear_undated(folder)


def _clear_undated(folder: Path) -> None:
    """JAX stores nothing more once an entry lacks the file with its time of last use.

    A kill can leave such an entry, and a cache that had no limit holds nothing else.
    """
    for entry in folder.glob("*-cache"):
        if not entry.with_name(f"{entry.name.removesuffix('-cache')}-atime").exists():
            entry.unlink(missing_ok=True)
