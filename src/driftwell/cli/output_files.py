"""Writes a command's files into a folder, over its own earlier results and nothing else."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from driftwell.core.files import holds_data, replacing, require_folder, require_parent
from driftwell.core.storage import Archive, opened_archive, stored_header, write_archive

RECORD_KIND, RECORD_VERSION = "outputs", 2
RECORD_KEY = "outputs"

Writers = Mapping[str, Callable[[Path], object]]


@dataclass(frozen=True)
class OutputFiles:
    """Knows its own files by their digests, so that one which was edited counts as the user's.

    The metadata of the archive named `record`, which may be one of the outputs, lists the digests.
    With `force`, the user's files are replaced too.
    """

    folder: Path
    record: str
    force: bool = False

    def check(self, names: Iterable[str]) -> None:
        """Fails if writing these files would fail, or lose one that is not an earlier result."""
        require_folder(self.folder)
        if not self.folder.exists():
            return
        recorded = self._recorded()
        for name in dict.fromkeys((self.record, *names)):
            require_parent(path := self.folder / name)
            if self.force or not holds_data(path):
                continue
            if not (stored_header(path) if name == self.record else _digest(path) in recorded):
                raise ValueError(
                    f"{path} exists, and is not on record as an unedited result of driftwell: "
                    "move it, choose another folder, or pass --force to replace it"
                )

    def write(self, writers: Writers) -> None:
        """Calls each writer with a path. No file is replaced until all are complete."""
        self.folder.mkdir(parents=True, exist_ok=True)
        others = [name for name in writers if name != self.record]
        with ExitStack() as pending:
            # The record is replaced first, and knows the old files as well as the new. So a kill
            # between two replacements leaves no file that the next run would take for the user's.
            scratch = {
                name: pending.enter_context(replacing(self.folder / name))
                for name in (*others, self.record)
            }
            for name, write in writers.items():
                write(scratch[name])
            self.check(others)
            old = {_digest(path) for name in others if (path := self.folder / name).exists()}
            new = {_digest(scratch[name]) for name in others}
            _add_to_record(scratch[self.record], sorted(new | (old & self._recorded())))

    def _recorded(self) -> set[str]:
        return set((stored_header(self.folder / self.record) or {}).get(RECORD_KEY, ()))


def _add_to_record(path: Path, digests: list[str]) -> None:
    archive = Archive({"kind": RECORD_KIND, "version": RECORD_VERSION}, {})
    if written := stored_header(path):
        with opened_archive(path, {written["kind"]: written["version"]}) as archive:
            pass
    header, arrays = archive
    write_archive(path, header["kind"], header["version"], header | {RECORD_KEY: digests}, arrays)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
