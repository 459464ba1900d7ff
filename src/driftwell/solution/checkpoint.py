"""The progress of a solve, on disk. docs/formats.md describes the file."""

import hashlib
import time
from pathlib import Path
from typing import Protocol

import jax
import numpy as np

from driftwell.core.files import holds_data, require_parent
from driftwell.core.storage import Archive, opened_archive, write_archive
from driftwell.equations.base import Equation
from driftwell.solution import files
from driftwell.solution.method import Method, Settings
from driftwell.solution.path import ProbabilityPath
from driftwell.solution.result import Result

KIND, VERSION = "checkpoint", 2
# These are the best whole sweep, and the one under way.
PARTS = ("finished", "begun")
SECONDS_BETWEEN_WRITES = 5.0

# A sweep's path, the length that each window should have had, and the training steps of each.
Progress = tuple[ProbabilityPath, tuple[float, ...], int]


class Spent(Protocol):
    """What a solve has taken so far."""

    steps: int

    @property
    def elapsed(self) -> float: ...


class Checkpoint:
    """Keeps a solve's progress in a file, which exists from the start. With no path it is idle."""

    def __init__(
        self, problem: Equation, method: Method, settings: Settings, budget: Spent
    ) -> None:
        self._path = None if settings.checkpoint is None else Path(settings.checkpoint)
        self._problem, self._settings, self._budget = problem, settings, budget
        self._unwritten: dict[str, tuple[Progress, Result]] | None = None
        self._written_at = time.monotonic()
        self._stored: list[Archive | None] = [None, None]
        if self._path:
            require_parent(self._path)
            self._owner = owner_of(problem, method)
            if holds_data(self._path):
                self._stored = self._own_parts(self._path)
            if not any(self._stored):
                self._unwritten = {}
                self.flush()

    def read(self) -> list[Progress | None]:
        """Returns the two parts as this solve found them, with None for one that was absent."""
        return [self._sweep(stored) for stored in self._stored]

    def note(self, finished: Progress | None, begun: Progress | None) -> None:
        """Takes the best whole sweep and the one under way, and writes them every few seconds."""
        settings, budget = self._settings, self._budget
        run = settings.tol, budget.steps, budget.elapsed, settings.names, self._problem
        noted = zip(PARTS, (finished, begun), strict=True)
        self._unwritten = {k: (s, Result(s[0], "interrupted", *run)) for k, s in noted if s}
        if time.monotonic() > self._written_at + SECONDS_BETWEEN_WRITES:
            self.flush()

    def flush(self) -> None:
        if not self._path or self._unwritten is None or jax.process_index():
            return
        whole = Archive({"owner": self._owner}, {})
        for name, ((_, lengths, steps), result) in self._unwritten.items():
            header, arrays = files.archived(result)
            whole.header[name] = header | {"window_steps": steps}
            for key, array in (arrays | {"lengths": np.array(lengths)}).items():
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

    def _sweep(self, stored: Archive | None) -> Progress | None:
        if stored is None:
            return None
        path = files.read(stored, self._problem.initial).path
        return (path, tuple(stored.arrays["lengths"]), int(stored.header["window_steps"]))


def owner_of(problem: Equation, method: Method) -> str:
    return hashlib.sha256(f"{problem.fingerprint()}{method}".encode()).hexdigest()


def part(archive: Archive, name: str) -> Archive | None:
    """Returns one of `PARTS`, as a solution file holds it."""
    if name not in archive.header:
        return None
    arrays = {key.partition("/")[2]: a for key, a in archive.arrays.items() if key.startswith(name)}
    return Archive(archive.header[name], arrays)
