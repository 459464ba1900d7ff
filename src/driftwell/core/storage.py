"""Stores results as safetensors archives, with versioned JSON metadata and a checksum."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from driftwell.core.files import PathLike, holds_data, replacing, require_input

METADATA_KEY = "driftwell"
FIRST_VERSION_WITH_CHECKSUM = 2
# An array of a type that NumPy lacks gives TypeError or AttributeError.
UNREADABLE = (safetensors.SafetensorError, AttributeError, KeyError, TypeError, ValueError)

Arrays = dict[str, np.ndarray]


class Archive(NamedTuple):
    header: dict[str, Any]
    arrays: Arrays


def packed(prefix: str, owner: object, names: Iterable[str]) -> Arrays:
    """Returns attributes as arrays prefix/name. A list goes under prefix/name/0, /1 and so on."""
    arrays: Arrays = {}
    for name in names:
        value = getattr(owner, name)
        if isinstance(value, list):
            arrays |= {f"{prefix}/{name}/{index}": item for index, item in enumerate(value)}
        elif value is not None:
            arrays[f"{prefix}/{name}"] = np.asarray(value)
    return arrays


def unpacked(prefix: str, arrays: Arrays) -> dict[str, Any]:
    """Undoes `packed`."""
    values: dict[str, Any] = {}
    # Shorter keys come first, so that name/10 follows name/9.
    for key in sorted((k for k in arrays if k.startswith(f"{prefix}/")), key=lambda k: (len(k), k)):
        name, _, index = key.removeprefix(f"{prefix}/").partition("/")
        values[name] = [*values.get(name, []), arrays[key]] if index else arrays[key]
    return values


def packed_each(prefix: str, owners: Sequence[object], names: Iterable[str]) -> Arrays:
    """Returns the attributes of several objects as arrays prefix/name/index."""
    lists = {name: [getattr(owner, name) for owner in owners] for name in names}
    return packed(prefix, SimpleNamespace(**lists), lists)


def unpacked_each(prefix: str, arrays: Arrays) -> list[dict[str, Any]]:
    """Undoes `packed_each`."""
    lists = unpacked(prefix, arrays)
    return [dict(zip(lists, each, strict=True)) for each in zip(*lists.values(), strict=True)]


def write_archive(
    path: PathLike, kind: str, version: int, header: dict[str, Any], arrays: Arrays
) -> None:
    """Writes an archive. It replaces a driftwell file or an empty one, and no other."""
    header = {"kind": kind, "version": version, **header}
    tensors = {name: np.array(array, order="C") for name, array in arrays.items()}
    text = json.dumps(header | {"checksum": _checksum(header, tensors)}, allow_nan=False)
    with replacing(path) as scratch:
        if holds_data(path) and stored_header(path) is None:
            raise ValueError(
                f"{path} exists, and is not a driftwell file: delete it, or choose another path"
            )
        scratch.write_bytes(safetensors.numpy.save(tensors, {METADATA_KEY: text}))


def stored_header(path: PathLike) -> dict[str, Any] | None:
    """Returns the metadata, unchecked, or None if `path` is not a driftwell file."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return _header(file)
    except (OSError, *UNREADABLE):
        return None


@contextmanager
def opened_archive(path: PathLike, newest: dict[str, int]) -> Iterator[Archive]:
    """Yields a checked archive. A key that the block then fails to find is reported as damage.

    `newest` maps each accepted kind to its latest format version.
    """
    require_input(Path(path), "file")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = _header(file)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except UNREADABLE as error:
        raise ValueError(
            f"{path} is not a driftwell file, or is damaged or cut short ({error!s:.200})"
        ) from error
    kind, version = header["kind"], header["version"]
    if version > newest.get(kind, version):
        raise ValueError(
            f"{path} holds a {kind:.40} of format version {version}, which is newer than this "
            "driftwell: upgrade driftwell"
        )
    checksum = header.pop("checksum", None)
    is_unchecked = checksum is None and version < FIRST_VERSION_WITH_CHECKSUM
    if not is_unchecked and checksum != _checksum(header, arrays):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum")
    if kind not in newest:
        raise ValueError(f"{path} holds a {kind:.40}, and not a {' or '.join(newest)}")
    try:
        yield Archive(header, arrays)
    except (KeyError, IndexError, TypeError) as fault:
        raise ValueError(f"{path} is damaged: {type(fault).__name__}: {fault}") from fault


def _header(file: safetensors.safe_open) -> dict[str, Any]:
    header = json.loads((file.metadata() or {})[METADATA_KEY])
    if not (isinstance(header["kind"], str) and isinstance(header["version"], int)):
        raise ValueError("its metadata has no kind and version")
    return header


def _checksum(header: dict[str, Any], arrays: Arrays) -> str:
    """Returns the SHA-256 of the metadata, and of each array's name, type, shape and bytes."""
    names = sorted(arrays)
    layout = [[name, arrays[name].dtype.name, arrays[name].shape] for name in names]
    digest = hashlib.sha256(json.dumps([header, layout]).encode())
    for name in names:
        digest.update(arrays[name].astype(arrays[name].dtype.newbyteorder("<"), copy=False).data)
    return digest.hexdigest()
