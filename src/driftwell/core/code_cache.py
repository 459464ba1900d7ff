"""Stores compiled code in the user's cache folder, under a digest of all that it depends on."""

import hashlib
import io
import os
import pickle
import platform
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import numpy as np
import platformdirs
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled

from driftwell.core import IMPORTED_AT, LARGEST_CACHE
from driftwell.core.files import replacing

# Their versions or their source are in every digest. Other code may change and keep its name.
LIBRARIES = ("jax", "jaxlib", "equinox", "optax", "numpy")


def path_for(*parts: Any) -> Path | None:
    """Returns the file for code that these parts define, or None if it must not be stored."""
    if not jax.config.values["jax_enable_compilation_cache"] or jax.process_count() > 1:
        return None
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    if not sources or any(path.stat().st_mtime > IMPORTED_AT for path in sources):
        return None
    describer = _Describer(text := io.BytesIO())
    # Otherwise the bytes would tell which equal objects are the same object.
    describer.fast = True
    try:
        describer.dump(
            (parts, _installation(tuple(sources)), str(jax.config.values), os.getenv("XLA_FLAGS"))
        )
    except pickle.PicklingError, TypeError, ValueError:
        return None
    name = hashlib.sha256(text.getvalue()).hexdigest()
    return platformdirs.user_cache_path("driftwell") / "solvers" / name


def read(path: Path | None) -> Compiled | None:
    """Returns None if nothing usable is stored."""
    # Whatever is wrong with a file, compiling afresh mends it.
    with suppress(Exception):
        if path:
            code, inputs, outputs = pickle.loads(path.read_bytes())
            with suppress(OSError):
                os.utime(path)
            structures = inputs, jax.tree.structure(outputs)
            return deserialize_and_load(code, *structures, execution_devices=jax.devices()[:1])
    return None


def write(path: Path | None, executable: Compiled) -> None:
    """Stores what it can, and drops what was used longest ago. A failure costs only time."""
    with suppress(Exception):
        if path:
            code, inputs, outputs = serialize(executable)
            # Equinox's structures do not survive pickling, and its objects do.
            outputs = outputs.unflatten([0] * outputs.num_leaves)
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(path) as scratch:
                scratch.write_bytes(pickle.dumps((code, inputs, outputs)))
            _trim(path.parent)


def _trim(folder: Path) -> None:
    found, total = [(path.stat(), path) for path in folder.iterdir()], 0
    for status, path in sorted(found, key=lambda pair: -pair[0].st_mtime):
        if (total := total + status.st_size) > LARGEST_CACHE:
            path.unlink()


class _Describer(pickle.Pickler):
    """Writes all of an object, with a traced function as its digest, and refuses foreign code."""

    def persistent_id(self, part: Any) -> str | None:
        if not isinstance(part, type | FunctionType):
            return getattr(part, "digest", None)
        if part.__module__.partition(".")[0] not in (*LIBRARIES, "driftwell", "builtins"):
            raise pickle.PicklingError(part)
        return None


@cache
def _installation(sources: tuple[Path, ...]) -> tuple[Any, ...]:
    """Describes the code and the machine. A home folder may be shared by unlike machines."""
    source = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    versions = [getattr(sys.modules.get(name), "__version__", None) for name in LIBRARIES]
    device = jax.local_devices()[0]
    processor = platform.node(), np.show_config("dicts")["SIMD Extensions"]
    machine = processor, os.process_cpu_count(), device.device_kind, device.client.platform_version
    return source.hexdigest(), versions, machine
