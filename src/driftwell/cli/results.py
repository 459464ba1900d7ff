"""The folder that `driftwell solve` writes."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from driftwell.cli.problem_file import Job
from driftwell.core.arrays import Floats
from driftwell.core.errors import SolveError
from driftwell.core.files import replacing, require_folder
from driftwell.matching.checkpoint import owner_of
from driftwell.matching.solution import Solution
from driftwell.matching.solve import solve

FILES = ("solution.safetensors", "moments.csv", "samples.csv", "report.html")
RESUMABLE = ("time_limit", "interrupted")
# Past this many variables, covariances would swamp the table.
MOST_VARIABLES_WITH_COVARIANCES = 10


def check_folder(folder: Path, force: bool) -> None:
    """Fails before the solve. An earlier run's results may be replaced, and nobody else's files."""
    require_folder(folder)
    present = [name for name in FILES if (folder / name).exists()]
    if present and FILES[0] not in present and not force:
        raise ValueError(f"{folder / present[0]} exists: choose another folder, or pass --force")


def solve_into(folder: Path, job: Job, **options: Any) -> tuple[Solution, str]:
    """Also gives what to print. The checkpoint stays if the same command could go on from it."""
    settings, is_new = job.settings | options, not folder.exists()
    owner = owner_of(job.equation, settings["method"])
    checkpoint = folder / f"checkpoint-{owner[:12]}.safetensors"
    resumes = checkpoint.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        solution = solve(job.equation, names=job.names, checkpoint=checkpoint, **settings)
        if solution.status == "interrupted" and (folder / FILES[0]).exists():
            return solution, f"{solution.summary()}\nthe earlier results in {folder} were kept"
        _write_results(solution, job, folder)
        if solution.status not in RESUMABLE:
            checkpoint.unlink(missing_ok=True)
        return solution, f"{solution.summary()}\nreport: {folder / 'report.html'}"
    except (SolveError, ValueError) as error:
        partial = error.partial if isinstance(error, SolveError) else None
        if not (partial.status in RESUMABLE if partial else resumes):
            checkpoint.unlink(missing_ok=True)
        raise
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def _write_results(solution: Solution, job: Job, folder: Path) -> None:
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
