"""Stored results: safetensors archives with versioned JSON metadata and a checksum."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from driftwell.core.files import PathLike, replacing

METADATA_KEY = "driftwell"
FIRST_VERSION_WITH_CHECKSUM = 2


class Archive(NamedTuple):
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


def write_archive(
    path: PathLike, kind: str, version: int, header: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    header = {"kind": kind, "version": version, **header}
    tensors = {name: np.array(array, order="C") for name, array in arrays.items()}
    text = json.dumps(header | {"checksum": _checksum(header, tensors)}, allow_nan=False)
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
    checksum = header.pop("checksum", None)
    if (checksum or version >= FIRST_VERSION_WITH_CHECKSUM) and checksum != _checksum(
        header, arrays
    ):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum")
    try:
        yield Archive(header, arrays)
    except (KeyError, IndexError, TypeError) as fault:
        raise ValueError(f"{path} is damaged: {type(fault).__name__}: {fault}") from fault


def _checksum(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    """The SHA-256 digest of the metadata, and of each array's name, type, shape and bytes."""
    names = sorted(arrays)
    layout = [[name, arrays[name].dtype.name, arrays[name].shape] for name in names]
    digest = hashlib.sha256(json.dumps([header, layout]).encode())
    for name in names:
        digest.update(arrays[name].astype(arrays[name].dtype.newbyteorder("<"), copy=False).data)
    return digest.hexdigest()
