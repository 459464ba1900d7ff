"""Runs `driftwell solve`, and writes its folder of results."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import driftwell
from driftwell.cli.output_files import OutputFiles
from driftwell.cli.problems.problem_file import Job
from driftwell.core.arrays import Floats
from driftwell.core.errors import SolveError
from driftwell.core.interrupts import interruptible
from driftwell.solution.checkpoint import owner_of
from driftwell.solution.solution import Solution
from driftwell.solving.solve import solve

FILES = ("solution.safetensors", "moments.csv", "samples.csv", "report.html")
RESUMABLE = ("time_limit", "interrupted")
# Past this many variables, covariances would swamp the table.
MOST_VARIABLES_WITH_COVARIANCES = 10


def solve_into(folder: Path, job: Job, force: bool = False, **options: Any) -> tuple[Solution, str]:
    """Returns the solution and what to print. A checkpoint stays if a rerun could go on from it."""
    outputs = OutputFiles(folder, FILES[0], force)
    outputs.check(FILES)
    settings = job.settings | options
    owner = owner_of(job.equation, settings["method"])
    checkpoint = folder / f"checkpoint-{owner[:12]}.safetensors"
    solution = _solved(job, checkpoint, settings)
    if solution.status == "interrupted" and (folder / FILES[0]).exists():
        return solution, f"{solution.summary()}\nthe earlier results in {folder} were kept"
    _write_results(solution, job, outputs)
    if solution.status not in RESUMABLE:
        checkpoint.unlink(missing_ok=True)
    return solution, f"{solution.summary()}\nreport: {folder / 'report.html'}"


def _solved(job: Job, checkpoint: Path, settings: dict[str, Any]) -> Solution:
    """Solves the job. A failure that a rerun would repeat leaves no new file or folder behind."""
    folder, resumes = checkpoint.parent, checkpoint.exists()
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # With the progress on disk, there is no need to wait for a sweep to be finished roughly.
        with interruptible(at_once=True):
            return solve(job.equation, names=job.names, checkpoint=checkpoint, **settings)
    except (SolveError, ValueError) as error:
        reached = error.partial if isinstance(error, SolveError) else None
        if not (reached.status in RESUMABLE if reached else resumes):
            checkpoint.unlink(missing_ok=True)
        raise
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def _write_results(solution: Solution, job: Job, outputs: OutputFiles) -> None:
    # These import Matplotlib, which is slow.
    from driftwell.cli.law_survey import moments_with_errors, survey_of
    from driftwell.report.page import render_page

    times = np.unique(np.clip(job.times, solution.t0, solution.t1))
    draws = solution.snapshots(times, job.samples)
    columns = dict(zip(solution.names, draws.reshape(-1, solution.dim).T, strict=True))
    facts = {
        "Version": f"driftwell {driftwell.__version__}",
        "Time of this run": f"{solution.seconds:.1f} s",
        "Its steps": f"{solution.steps:,}",
    }
    means, covs, slices = survey_of(solution, times)
    lasts = slices[-1].t == solution.t1
    moments = moments_with_errors(solution.at(solution.t1), slices[-1]) if lasts else None
    page = render_page(solution, moments, slices, job.problem, facts)
    writers: list[Callable[[Path], object]] = [
        solution.save,
        partial(write_table, _moments(solution, times, means, covs)),
        partial(write_table, {"t": times.repeat(job.samples), **columns}),
        partial(write_page, page),
    ]
    outputs.write(dict(zip(FILES, writers, strict=True)))


def _moments(solution: Solution, times: Floats, means: Floats, covs: Floats) -> dict[str, Floats]:
    names, columns = solution.names, {"t": times}
    for i, name in enumerate(names):
        columns |= {f"mean_{name}": means[:, i], f"var_{name}": covs[:, i, i]}
    if len(names) <= MOST_VARIABLES_WITH_COVARIANCES:
        pairs = zip(*np.triu_indices(len(names), 1), strict=True)
        columns |= {f"cov_{names[i]}_{names[j]}": covs[:, i, j] for i, j in pairs}
    columns |= exit_columns(solution, times) if solution.loses_mass else {}
    return columns | solution.error.at(times)


def exit_columns(solution: Solution, times: Floats) -> dict[str, Floats]:
    """Leaves out the walls that absorb nothing."""
    columns, rates, exited = (
        {"survival": solution.survival(times)},
        solution.exit_rate(times),
        solution.exited(times),
    )
    for k, side in np.argwhere(solution.exited(solution.t1)):
        wall = f"{solution.names[k]}_{('low', 'high')[side]}"
        columns |= {f"exit_rate_{wall}": rates[:, k, side], f"exited_{wall}": exited[:, k, side]}
    return columns


def write_page(page: str, path: Path) -> None:
    path.write_text(page, encoding="utf-8")


def write_table(columns: dict[str, Floats], path: Path) -> None:
    # Names are identifiers, so none needs quoting and none can start a spreadsheet formula.
    table = np.column_stack(list(columns.values()))
    np.savetxt(path, table, "%.12g", ",", header=",".join(columns), comments="", encoding="utf-8")
