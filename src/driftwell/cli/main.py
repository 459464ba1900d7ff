"""The command line. Commands import JAX themselves, so that `--help` is instant."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import driftwell
from driftwell.core.errors import AccuracyWarning, SolveError

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)

Output = Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")]
Tol = Annotated[float | None, typer.Option(help="The KL divergence to reach.  [default: 1e-3]")]
MaxTime = Annotated[float | None, typer.Option(help="Seconds that the solve may take.")]
SeedOption = Annotated[int | None, typer.Option(help="The random seed.  [default: 0]")]
Force = Annotated[bool, typer.Option("--force", help="Replace files that driftwell did not write.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress bar.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"driftwell {driftwell.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Solve Fokker-Planck and other mass-conserving equations without a mesh."""


@app.command()
def solve(
    problem: Annotated[Path, typer.Argument(help="A problem file in TOML.")],
    output: Output = Path("out"),
    tol: Tol = None,
    max_time: MaxTime = None,
    seed: SeedOption = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Solve a problem file. Writes the solution, moments, samples and a report."""
    from driftwell.cli.problem_file import read_problem
    from driftwell.cli.results import check_folder, summary, write_results

    _use_compile_cache()
    check_folder(output, force)
    job = read_problem(problem)
    settings = job.settings | _given(tol=tol, max_time=max_time, seed=seed)
    solution = driftwell.solve(job.equation, names=job.names, progress=not quiet, **settings)
    write_results(solution, job, output)
    print(f"{summary(solution)}\nreport: {output / 'report.html'}")
    if solution.status == "interrupted":
        raise typer.Exit(130)


def _given(**options: float | None) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _use_compile_cache() -> None:
    import jax
    import platformdirs

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("driftwell"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def main() -> None:
    """A failure is one line on standard error, and exit status 1."""
    warnings.simplefilter("ignore")
    warnings.simplefilter("always", AccuracyWarning)
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        app()
    except (ValueError, OSError, SolveError) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")
