"""Stored results: safetensors archives with versioned JSON metadata."""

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


class Archive(NamedTuple):
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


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
