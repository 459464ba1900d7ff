"""Opens any file that driftwell stored."""

from typing import Any

from driftwell.core.files import PathLike
from driftwell.core.storage import opened_archive
from driftwell.equations.base import Equation
from driftwell.matching import checkpoint, solution_file
from driftwell.matching.solution import restored
from driftwell.particles import transport_file
from driftwell.particles.transport import Transport

NEWEST = {module.KIND: module.VERSION for module in (solution_file, transport_file, checkpoint)}


def load(path: PathLike, problem: Equation | None = None, initial: Any = None) -> Any:
    """Reads what `Solution.save` or `Transport.save` wrote. No code in the file is run.

    A checkpoint gives its best solution, or else the part of one that was reached.

    Args:
        problem: a solution's equation, which `verify`, `entropy_production` and `refine` need.
        initial: its start, if that was not one of driftwell's own. `problem` also supplies it.
    """
    with opened_archive(path, NEWEST) as archive:
        if archive.header["kind"] == checkpoint.KIND:
            finished, begun = (checkpoint.part(archive, name) for name in checkpoint.PARTS)
            return restored(finished or begun or archive, problem, initial)
        if archive.header["kind"] == solution_file.KIND:
            return restored(archive, problem, initial)
        run, moves = transport_file.read(archive)
        return Transport(**vars(run), moves=moves)
