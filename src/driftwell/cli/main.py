"""The command line. Commands import JAX themselves, so that `--help` is instant."""

import io
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import driftwell
from driftwell.cli import table_commands
from driftwell.cli.options import Force, OutputFile, SeedOption
from driftwell.core.errors import AccuracyWarning, SolveError

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)

Output = Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")]
Tol = Annotated[float | None, typer.Option(help="The KL divergence to reach.  [default: 1e-3]")]
MaxTime = Annotated[float | None, typer.Option(help="Seconds that the solve may take.")]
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
    """Move probability mass along velocity fields: solve, sample, impute and adapt."""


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
    from driftwell.cli.results import check_folder, solve_into

    _use_compile_cache()
    check_folder(output, force)
    options = _given(tol=tol, max_time=max_time, seed=seed)
    solution, summary = solve_into(output, read_problem(problem), progress=not quiet, **options)
    print(summary)
    if solution.status == "interrupted":
        raise typer.Exit(130)


@app.command()
def sample(
    model: Annotated[Path, typer.Argument(help="A Python file with a NumPyro `model`. It is run.")],
    data: Annotated[Path | None, typer.Option(help="The model's arguments, in JSON.")] = None,
    output: OutputFile = Path("posterior.nc"),
    particles: Annotated[int, typer.Option("--particles", "-n", help="How many.")] = 256,
    seed: SeedOption = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Sample a posterior. Writes a NetCDF file that ArviZ reads."""
    from driftwell.cli.model_file import sample_file

    _use_compile_cache()
    result = sample_file(
        model, data, output, force, n=particles, seed=seed or 0, progress=not quiet
    )
    print(
        f"{result.summary()}\n{result.status}: Stein discrepancy {result.ksd:.2g}\nwrote {output}"
    )
    if result.status == "interrupted":
        raise typer.Exit(130)


app.command()(table_commands.impute)
app.command()(table_commands.adapt)


@app.command()
def demo(
    name: Annotated[str | None, typer.Argument(help="Leave it out for a list.")] = None,
    output: Output = Path("out"),
    dim: Annotated[int | None, typer.Option(help="The dimension, where a demo has one.")] = None,
    tol: Tol = None,
    max_time: MaxTime = None,
    seed: SeedOption = None,
    quiet: Quiet = False,
) -> None:
    """Run a problem of the gallery, and compare the result with a reference."""
    from driftwell.cli.demos import listing, run_demo

    _use_compile_cache()
    options = _given(dim=dim, tol=tol, max_time=max_time, seed=seed)
    print(listing() if name is None else run_demo(name, output, not quiet, options))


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
    # XLA logs a false alarm about the processor for each program that it loads from the cache.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    warnings.simplefilter("ignore")
    warnings.simplefilter("always", AccuracyWarning)
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        app()
    except (ValueError, OSError, SolveError) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")
