"""The arguments of `driftwell fit`."""

from pathlib import Path
from typing import Annotated

import typer

from driftwell.cli.options import (
    Decimal,
    Force,
    Gaps,
    Levels,
    Output,
    Problem,
    Quiet,
    SeedOption,
    Separator,
)
from driftwell.core.files import require_apart


def fit(
    problem: Problem,
    table: Annotated[Path, typer.Argument(help="The data, in a CSV, TSV or Parquet file.")],
    output: Output = Path("out"),
    free: Annotated[
        list[str] | None, typer.Option(help="The parameters to fit, as a,b.  [default: fit.free]")
    ] = None,
    bound: Annotated[
        list[str] | None, typer.Option(help="NAME=LOW:HIGH. Either end may be left out.")
    ] = None,
    data: Annotated[
        str | None, typer.Option(help="What the rows are: series, snapshots or exits.")
    ] = None,
    time: Annotated[str | None, typer.Option(help="The column of times.")] = None,
    choice: Annotated[str | None, typer.Option(help="The column of each exit's wall.")] = None,
    censored: Annotated[
        str | None, typer.Option(help="The column that marks trials with no exit.")
    ] = None,
    path: Annotated[str | None, typer.Option(help="The column that labels each path.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(help="NAME=COLUMN, for a variable or a parameter.")
    ] = None,
    wall: Annotated[
        list[str] | None, typer.Option(help="WORD=WALL, as left=low, 2=y_high or none=censored.")
    ] = None,
    kind: Annotated[
        list[str] | None, typer.Option(help="COLUMN=other leaves a column out.")
    ] = None,
    separator: Separator = None,
    decimal: Decimal = None,
    gap: Gaps = None,
    level: Levels = None,
    tol: Annotated[
        float | None,
        typer.Option(help="The numerical error in standard errors: 0.1, or 0.2 above 3-D."),
    ] = None,
    max_time: Annotated[float | None, typer.Option(help="Seconds that the fit may take.")] = None,
    seed: SeedOption = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Fit a problem file's parameters to data. Writes the estimates and a report."""
    from driftwell.cli.fit_results import FIT_FILES, FitOptions, fit_into
    from driftwell.cli.observations.reading import TableOptions
    from driftwell.cli.problems.problem_file import read_problem
    from driftwell.cli.tables.dialect import parse_dialect

    require_apart([output / name for name in FIT_FILES], [problem, table])
    dialect = parse_dialect(separator, decimal, gap, kind, level)
    roles = {"time": time, "choice": choice, "censored": censored, "path": path}
    reading = TableOptions(dialect, data, roles, column or [], wall or [])
    options = FitOptions(free or [], bound or [], tol, max_time, seed or 0, not quiet)
    print(fit_into(output, read_problem(problem, needs_t1=False), table, reading, options, force))
