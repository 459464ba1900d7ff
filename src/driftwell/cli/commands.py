"""Defines the commands. Each imports JAX itself, so that `--help` is instant."""

from pathlib import Path
from typing import Annotated, Any

import typer

import driftwell
from driftwell.cli import fit_command, table_commands
from driftwell.cli.compile_cache import use_compile_cache
from driftwell.cli.options import Force, Output, OutputFile, Problem, Quiet, SeedOption
from driftwell.core.files import require_apart
from driftwell.core.interrupts import interruptible

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)

# After Ctrl-C these write what they have reached. The others write nothing.
SAVING_ON_INTERRUPT = ("solve", "sample")
NETCDF_ENDINGS = (".nc", ".nc4", ".netcdf", ".cdf", ".h5", ".hdf5", "")

Tol = Annotated[float | None, typer.Option(help="The KL divergence to reach.  [default: 1e-3]")]
MaxTime = Annotated[float | None, typer.Option(help="Seconds that the solve may take.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"driftwell {driftwell.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Move probability mass along velocity fields: solve, fit, sample, impute and adapt."""
    saves = context.invoked_subcommand in SAVING_ON_INTERRUPT
    context.with_resource(interruptible(exclusive=not saves))
    use_compile_cache()


@app.command()
def solve(
    problem: Problem,
    output: Output = Path("out"),
    tol: Tol = None,
    max_time: MaxTime = None,
    seed: SeedOption = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Solve a problem file. Writes the solution, moments, samples and a report."""
    from driftwell.cli.problems.problem_file import read_problem
    from driftwell.cli.results import FILES, solve_into

    require_apart([output / name for name in FILES], [problem])
    options = _given(tol=tol, max_time=max_time, seed=seed, progress=not quiet)
    solution, summary = solve_into(output, read_problem(problem), force, **options)
    print(summary)
    if solution.status == "interrupted":
        raise KeyboardInterrupt


@app.command()
def steady(
    problem: Problem,
    output: Output = Path("out"),
    rates: Annotated[int, typer.Option(min=0, help="How many of the slowest rates to find.")] = 0,
    tol: Tol = None,
    max_time: MaxTime = None,
    seed: SeedOption = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Find the steady law of a problem file. Writes the law, samples and a report."""
    from driftwell.cli.problems.problem_file import read_problem
    from driftwell.cli.steady_results import STEADY_FILES, steady_into

    require_apart([output / name for name in STEADY_FILES], [problem])
    options = _given(tol=tol, max_time=max_time, seed=seed, progress=not quiet)
    print(steady_into(output, read_problem(problem, needs_t1=False), force, rates, **options))


@app.command()
def passage(
    problem: Problem,
    output: Output = Path("out"),
    tol: Annotated[float | None, typer.Option(help="The error to reach.  [default: 1e-3]")] = None,
    max_time: MaxTime = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Find when and where paths are absorbed. Writes the exit times' density and a report."""
    from driftwell.cli.problems.problem_file import read_problem
    from driftwell.cli.steady_results import PASSAGE_FILES, passage_into

    require_apart([output / name for name in PASSAGE_FILES], [problem])
    options = _given(tol=tol, max_time=max_time, progress=not quiet)
    print(passage_into(output, read_problem(problem, needs_t1=False), force, **options))


app.command()(fit_command.fit)


@app.command()
def sample(
    model: Annotated[Path, typer.Argument(help="A Python file with a NumPyro `model`. It is run.")],
    data: Annotated[Path | None, typer.Option(help="The model's arguments, in JSON.")] = None,
    output: OutputFile = Path("posterior.nc"),
    particles: Annotated[int | None, typer.Option("--particles", "-n", help="How many.")] = None,
    all_draws: Annotated[bool, typer.Option("--all-draws", help="Write the whole chains.")] = False,
    max_time: MaxTime = None,
    seed: SeedOption = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Sample a posterior. Writes a NetCDF file that ArviZ reads."""
    from driftwell.cli.model_file import sample_file

    require_apart([output], [model, data])
    if output.suffix.lower() not in NETCDF_ENDINGS:
        raise ValueError(f"the output is a NetCDF file: give it the ending .nc, found {output}")
    options = _given(n=particles, max_time=max_time, seed=seed, progress=not quiet)
    result = sample_file(model, data, output, force, all_draws, **options)
    print(result.summary())
    print(f"wrote {output}")
    if result.status == "interrupted":
        raise KeyboardInterrupt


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
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Run a problem of the gallery, and compare the result with a reference."""
    from driftwell.cli.demos import listing, run_demo

    options = _given(dim=dim, tol=tol, max_time=max_time, seed=seed)
    print(listing() if name is None else run_demo(name, output, not quiet, options, force))


def _given(**options: float | None) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
