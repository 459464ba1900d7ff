"""Replaces a file whole or not at all, and checks paths before any long work."""

import math
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType

from filelock import FileLock

from driftwell.core.interrupts import raise_if_interrupted

PathLike = str | os.PathLike[str]

# A writer holds a lock file of this name, and the names of its scratch files begin alike.
LOCK_NAME = ".driftwell-writing-{}.lock"

# Nested writes to one folder share a lock, since a process may open only so many files.
_LOCKS: ContextVar[Mapping[Path, Path]] = ContextVar("locks", default=MappingProxyType({}))


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path that takes the place of `path` only if the block succeeds.

    The scratch files that a killed process left in the same folder are cleared.
    """
    target = Path(path)
    require_parent(target)
    with _writing_in(target.parent) as lock:
        scratch = lock.with_name(f"{lock.stem}-{secrets.token_hex(8)}{target.suffix}")
        try:
            yield scratch
            with scratch.open("r+b") as written:
                os.fsync(written.fileno())
            # A private file stays private. There may be no old file, or a disk with no modes.
            with suppress(OSError):
                shutil.copymode(target, scratch)
            raise_if_interrupted()
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def _writing_in(folder: Path) -> Iterator[Path]:
    """Yields a lock file that is held for the block. The system frees it if the process dies."""
    if lock := _LOCKS.get().get(folder):
        yield lock
        return
    _clear_abandoned(folder)
    lock = folder / LOCK_NAME.format(secrets.token_hex(8))
    holder, token = FileLock(lock), _LOCKS.set({**_LOCKS.get(), folder: lock})
    try:
        # Where locks do not work, nothing is cleared either.
        with suppress(OSError):
            holder.acquire()
        yield lock
    finally:
        _LOCKS.reset(token)
        holder.release()
        lock.unlink(missing_ok=True)


def _clear_abandoned(folder: Path) -> None:
    for lock in folder.glob(LOCK_NAME.format("*")):
        # The error means that its writer is alive, or is another user.
        with suppress(OSError):
            with FileLock(lock, timeout=0):
                for scratch in folder.glob(f"{lock.stem}-*"):
                    scratch.unlink()
            lock.unlink()


def holds_data(path: PathLike) -> bool:
    """Tells whether replacing `path` would lose anything."""
    return Path(path).is_file() and Path(path).stat().st_size > 0


def require_input(path: Path, kind: str, largest: float = math.inf) -> None:
    """Fails if there is no file at `path`, or one of more than `largest` bytes."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no {kind} {path}")
    if path.stat().st_size > largest:
        raise ValueError(f"{path} is over the limit of {largest // 2**20} MiB for a {kind}")


def require_parent(path: Path) -> None:
    """Fails if no file can be written at `path`."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot write {path}: it is a device or a pipe, and not a file")
    _require_writable(path.parent)


def require_free(path: Path, force: bool) -> None:
    """Fails, before any long work, if writing to `path` would fail or lose a file."""
    require_parent(path)
    if path.exists() and not force:
        raise ValueError(f"{path} exists: choose another name, or pass --force to replace it")


def require_apart(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """Fails if an output is one of the inputs, under whatever name."""
    present = [path for path in inputs if path and path.exists()]
    for output in outputs:
        if output.exists() and any(output.samefile(path) for path in present):
            raise ValueError(f"{output} is an input too: choose another name for the output")


def require_folder(folder: Path) -> None:
    """Fails, before any long work, if `folder` neither is a folder nor can be made one."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise ValueError(f"the output must be a folder, and {existing} is a file")
    _require_writable(existing)


def _require_writable(folder: Path) -> None:
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"cannot write in the folder {folder}: permission is denied")
