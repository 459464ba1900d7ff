"""The progress of a solve, on disk. docs/formats.md describes the file."""

import hashlib
import time
from pathlib import Path

import jax

from driftwell.core.files import PathLike, holds_data, require_parent
from driftwell.core.storage import Archive, opened_archive, write_archive
from driftwell.equations.base import Equation
from driftwell.matching.outcome import Outcome
from driftwell.matching.paths import flow_file as solution_file
from driftwell.matching.track import Sweep
from driftwell.matching.training.method import Method

KIND, VERSION = "checkpoint", 2
# The best whole sweep, and the one under way.
PARTS = ("finished", "begun")
SECONDS_BETWEEN_WRITES = 5.0

Part = tuple[Sweep, Outcome] | None


class Checkpoint:
    """Keeps a solve's progress in a file, which exists from the start. With no path it is idle."""

    def __init__(self, path: PathLike | None, problem: Equation, method: Method) -> None:
        self._path, self._problem = None if path is None else Path(path), problem
        self._unwritten: tuple[Part, Part] | None = None
        self._written_at = time.monotonic()
        self._stored: list[Archive | None] = [None, None]
        if self._path:
            require_parent(self._path)
            self._owner = owner_of(problem, method)
            if holds_data(self._path):
                self._stored = self._own_parts(self._path)
            if not any(self._stored):
                self._unwritten = None, None
                self.flush()

    def read(self) -> list[Sweep | None]:
        """The two parts as this solve found them, or None for each that there was not."""
        return [self._sweep(stored) for stored in self._stored]

    def note(self, finished: Part, begun: Part) -> None:
        self._unwritten = finished, begun
        if time.monotonic() > self._written_at + SECONDS_BETWEEN_WRITES:
            self.flush()

    def flush(self) -> None:
        if not self._path or not self._unwritten or jax.process_index():
            return
        whole = Archive({"owner": self._owner}, {})
        for name, noted in zip(PARTS, self._unwritten, strict=True):
            if noted:
                header, arrays = solution_file.archived(noted[1], self._problem)
                whole.header[name] = header | {"window_steps": noted[0].steps}
                for key, array in (arrays | {"lengths": noted[0].lengths}).items():
                    whole.arrays[f"{name}/{key}"] = array
        write_archive(self._path, KIND, VERSION, *whole)
        self._unwritten, self._written_at = None, time.monotonic()

    def _own_parts(self, path: Path) -> list[Archive | None]:
        """Fails if writing to `path` would lose anything but this problem's progress."""
        advice = "delete it, or choose another path"
        try:
            with opened_archive(path, {KIND: VERSION}) as archive:
                parts = [part(archive, name) for name in PARTS]
        except ValueError as error:
            raise ValueError(f"{error}. It cannot be this solve's checkpoint: {advice}") from error
        if any(parts) and archive.header.get("owner") != self._owner:
            raise ValueError(
                f"{path} is no checkpoint of this problem and method, under this version of JAX: "
                f"{advice}"
            )
        return parts

    def _sweep(self, stored: Archive | None) -> Sweep | None:
        if stored is None:
            return None
        outcome = solution_file.read(stored, self._problem.initial)
        steps = int(stored.header["window_steps"])
        return Sweep(outcome.flow, stored.arrays["lengths"], outcome.error, steps)


def owner_of(problem: Equation, method: Method) -> str:
    return hashlib.sha256(f"{problem.fingerprint()}{method}".encode()).hexdigest()


def part(archive: Archive, name: str) -> Archive | None:
    """One of `PARTS`, as a solution file holds it."""
    if name not in archive.header:
        return None
    arrays = {key.partition("/")[2]: a for key, a in archive.arrays.items() if key.startswith(name)}
    return Archive(archive.header[name], arrays)
