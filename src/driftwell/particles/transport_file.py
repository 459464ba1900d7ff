"""Writes and reads the file of a transport, which docs/formats.md describes."""

from typing import get_args

from driftwell.core import checks
from driftwell.core.errors import Status
from driftwell.core.files import PathLike
from driftwell.core.storage import Archive, write_archive
from driftwell.particles.loop import Run
from driftwell.particles.moves import AffineMove, KernelMove, Move, SlicedMove

KIND, VERSION = "transport", 2
# The keys are part of the format, whatever the classes come to be called.
MOVES: dict[str, type[Move]] = {"affine": AffineMove, "sliced": SlicedMove, "kernel": KernelMove}


def write(run: Run, moves: tuple[Move, ...], path: PathLike) -> None:
    names = {kind: name for name, kind in MOVES.items()}
    arrays = {"particles": run.particles, "history": run.history}
    if run.trajectory is not None:
        arrays["trajectory"] = run.trajectory
    for index, move in enumerate(moves):
        arrays |= {f"move/{index}/{key}": array for key, array in move._asdict().items()}
    header = {"status": run.status, "moves": [names[type(move)] for move in moves]}
    write_archive(path, KIND, VERSION, header, arrays)


def read(archive: Archive) -> tuple[Run, tuple[Move, ...]]:
    header, arrays = archive
    checks.choice("status", header["status"], get_args(Status))
    moves = tuple(
        MOVES[name](*(arrays[f"move/{index}/{key}"] for key in MOVES[name]._fields))
        for index, name in enumerate(header["moves"])
    )
    run = Run(arrays["particles"], header["status"], arrays["history"], arrays.get("trajectory"))
    return run, moves
