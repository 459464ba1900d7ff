"""Opens any file that driftwell stored."""

import math
from dataclasses import replace
from typing import Any

from driftwell.core.files import PathLike
from driftwell.core.storage import Archive, opened_archive
from driftwell.distributions.conversion import as_distribution
from driftwell.equations.base import Equation
from driftwell.particles import transport_file
from driftwell.particles.transport import Transport
from driftwell.solution import checkpoint, files, passage
from driftwell.solution.result import Result
from driftwell.solution.solution import Solution
from driftwell.solving.solve import solve

NEWEST = files.VERSIONS | {
    module.KIND: module.VERSION for module in (transport_file, checkpoint, passage)
}


def load(path: PathLike, problem: Equation | None = None, initial: Any = None) -> Any:
    """Reads a stored `Solution`, `Law`, `Passage` or `Transport`. No code in the file is run.

    A checkpoint gives its best solution, or else the part of one that was reached.

    Args:
        problem: a solution's equation, which `verify`, `entropy_production` and `refine` need.
            One that differs from what was solved is refused.
        initial: its start, if that was not one of driftwell's own. `problem` also supplies it.
    """
    with opened_archive(path, NEWEST) as archive:
        kind = archive.header["kind"]
        if kind == checkpoint.KIND:
            finished, begun = (checkpoint.part(archive, name) for name in checkpoint.PARTS)
            if (reached := finished or begun) is None:
                raise ValueError(
                    f"{path} holds no solution yet: its solve stopped before the first time "
                    "window was trained. Solve again, with it as the checkpoint"
                )
            return _solution(reached, problem, initial)
        if kind == passage.KIND:
            return passage.Passage.restored(archive)
        if kind == files.LAW:
            law = _solution(archive, problem, initial).at(archive.header["t"])
            return replace(law, is_steady=bool(archive.header.get("steady")))
        if kind == files.SOLUTION:
            if archive.header["version"] == 1 and not _ends_whole(archive):
                raise ValueError(f"{path} is damaged: its arrays contradict each other")
            return _solution(archive, problem, initial)
        run, moves = transport_file.read(archive)
        return Transport(**vars(run), moves=moves)


def _ends_whole(archive: Archive) -> bool:
    """Version 1 has no checksum, but an end that was lost takes these two arrays with it."""
    header, arrays = archive
    return bool(arrays["trained"].any() == bool(header["field"]) and arrays["start/weights"].any())


def _solution(archive: Archive, problem: Equation | None, initial: Any) -> Solution:
    if problem is not None and not isinstance(problem, Equation):
        raise ValueError(f"problem must be an equation, found {problem!r:.80}")
    own = (problem.initial if problem else None) if initial is None else as_distribution(initial)
    result = files.read(archive, own)
    if problem and result.signature and archive.header.get("steady"):
        problem = problem.restated(t1=float(result.signature.t1))
    if problem is not None and (difference := _difference(problem, result)):
        raise ValueError(f"problem must be the one that was solved, and has another {difference}")
    if own is not None and result.signature and not result.signature.fits_start(own):
        raise ValueError(f"the start must be the one that was solved from, found {own!r:.80}")
    path = result.path.given(problem) if problem else result.path
    return Solution(**vars(replace(result, path=path, problem=problem)), solver=solve)


def _difference(problem: Equation, result: Result) -> str | None:
    """Names the way in which a problem differs from the one that was solved, if any."""
    signature = result.signature
    if problem.dim != result.dim:
        return f"dimension: {problem.dim}, for {result.dim}"
    if problem.domain != result.path.domain:
        return "domain"
    if signature and not math.isclose(problem.t1, signature.t1):
        return f"t1: {problem.t1:g}, for {signature.t1:g}"
    return "drift or diffusion" if signature and not signature.fits_terms(problem) else None
