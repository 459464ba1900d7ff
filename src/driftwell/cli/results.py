"""The folder that `driftwell solve` writes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from driftwell.cli.problem_file import Job
from driftwell.core.arrays import Floats
from driftwell.core.errors import SolveError
from driftwell.core.files import replacing, require_folder
from driftwell.equations.base import Equation
from driftwell.matching.checkpoint import owner_of
from driftwell.matching.solution import Solution

FILES = ("solution.safetensors", "moments.csv", "samples.csv", "report.html")
# Past this many variables, covariances would swamp the table.
MOST_VARIABLES_WITH_COVARIANCES = 10


def check_folder(folder: Path, force: bool) -> None:
    """Fails before the solve. An earlier run's results may be replaced, and nobody else's files."""
    require_folder(folder)
    present = [name for name in FILES if (folder / name).exists()]
    if present and FILES[0] not in present and not force:
        raise ValueError(f"{folder / present[0]} exists: choose another folder, or pass --force")


@contextmanager
def checkpoint_in(folder: Path, equation: Equation, settings: dict[str, Any]) -> Iterator[Path]:
    """The same command finds the same file. It is removed once the block has succeeded."""
    owner = owner_of(equation, settings["method"])
    path, is_new = folder / f"checkpoint-{owner[:12]}.safetensors", not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield path
        path.unlink(missing_ok=True)
    except (SolveError, ValueError):
        path.unlink(missing_ok=True)
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise


def write_results(solution: Solution, job: Job, folder: Path) -> None:
    """No file is replaced until all four are complete."""
    from driftwell.report.page import render_page  # Matplotlib is slow to import

    times = np.unique(np.maximum(job.times, solution.t0))
    draws = solution.trajectories(times, job.samples)
    facts = {
        "Time of this run": f"{solution.seconds:.1f} s",
        "Its training steps": f"{solution.steps:,}",
    }
    with ExitStack() as pending:
        stored, moments, samples, report = (
            pending.enter_context(replacing(folder / f)) for f in FILES
        )
        solution.save(stored)
        _write_table(moments, _moments(solution, times))
        columns = dict(zip(solution.names, draws.reshape(-1, solution.dim).T, strict=True))
        _write_table(samples, {"t": times.repeat(job.samples), **columns})
        report.write_text(render_page(solution, job.title, facts, job.source), encoding="utf-8")


def _moments(solution: Solution, times: Floats) -> dict[str, Floats]:
    means, covs = solution.moments(times)
    names, columns = solution.names, {"t": times}
    for i, name in enumerate(names):
        columns |= {f"mean_{name}": means[:, i], f"var_{name}": covs[:, i, i]}
    if len(names) <= MOST_VARIABLES_WITH_COVARIANCES:
        pairs = zip(*np.triu_indices(len(names), 1), strict=True)
        columns |= {f"cov_{names[i]}_{names[j]}": covs[:, i, j] for i, j in pairs}
    return columns | solution.error.at(times)


def _write_table(path: Path, columns: dict[str, Floats]) -> None:
    # Names are identifiers, so none needs quoting and none can start a spreadsheet formula.
    table = np.column_stack(list(columns.values()))
    np.savetxt(path, table, "%.12g", ",", header=",".join(columns), comments="", encoding="utf-8")
