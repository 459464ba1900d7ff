"""Writes that replace a file whole or not at all, and checks that come before long work."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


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
