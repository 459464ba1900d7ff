"""Files: atomic writes, and safetensors archives with versioned JSON metadata."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

PathLike = str | os.PathLike[str]
METADATA_KEY = "driftwell"


class Archive(NamedTuple):
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path that takes the place of `path` only if the block succeeds."""
    target = Path(path)
    require_parent(target)
    scratch = target.with_name(f".{target.stem}-{secrets.token_hex(4)}{target.suffix}")
    try:
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def require_parent(path: Path) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")


def require_free(path: Path, force: bool) -> None:
    """Fails, before any long work, if writing to `path` would fail or lose a file."""
    require_parent(path)
    if path.exists() and not force:
        raise ValueError(f"{path} exists: choose another name, or pass --force to replace it")


def require_folder(folder: Path) -> None:
    """Fails, before any long work, if `folder` neither is a folder nor can be made one."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise ValueError(f"the output must be a folder, and {existing} is a file")


def write_archive(
    path: PathLike, kind: str, version: int, header: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    text = json.dumps({"kind": kind, "version": version, **header}, allow_nan=False)
    tensors = {name: np.array(array, order="C") for name, array in arrays.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(tensors, {METADATA_KEY: text}))


@contextmanager
def opened_archive(path: PathLike, newest: dict[str, int]) -> Iterator[Archive]:
    """`newest` gives the latest version of each kind. A part that the block misses is damage."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[METADATA_KEY])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        kind, version = str(header["kind"]), int(header["version"])
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a driftwell file, or is cut short ({error})") from error
    if kind not in newest:
        raise ValueError(f"{path} holds a {kind:.40}, and not a {' or '.join(newest)}")
    if version > newest[kind]:
        raise ValueError(
            f"{path} holds a {kind:.40} of format version {version}, which is newer than this "
            "driftwell: upgrade driftwell"
        )
    try:
        yield Archive(header, arrays)
    except (KeyError, IndexError, TypeError) as fault:
        raise ValueError(f"{path} is damaged: {type(fault).__name__}: {fault}") from fault
