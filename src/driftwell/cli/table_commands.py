"""The arguments of `driftwell impute` and `driftwell adapt`."""

from pathlib import Path
from typing import Annotated

import typer

from driftwell.cli.options import Decimal, Force, Gaps, Levels, OutputFile, SeedOption, Separator

Report = Annotated[Path | None, typer.Option(help="Also draw each column, in this HTML file.")]
Method = Annotated[str, typer.Option(help="auto, or published for the paper's own.")]
Kinds = Annotated[
    list[str] | None,
    typer.Option("--kind", help="COLUMN=KIND: number, whole, category, group or other."),
]


def impute(
    table: Annotated[Path, typer.Argument(help="A CSV, TSV or Parquet file with gaps.")],
    output: OutputFile,
    draws: Annotated[
        int | None, typer.Option(help="Write so many numbered draws, and not the best guess.")
    ] = None,
    method: Method = "auto",
    kind: Kinds = None,
    report: Report = None,
    separator: Separator = None,
    decimal: Decimal = None,
    gap: Gaps = None,
    level: Levels = None,
    seed: SeedOption = None,
    force: Force = False,
) -> None:
    """Fill the gaps of a table. Every other cell keeps its text."""
    from driftwell.cli.tables.dialect import parse_dialect
    from driftwell.cli.tables.jobs import impute_file

    dialect = parse_dialect(separator, decimal, gap, kind, level)
    print(impute_file(table, output, draws, report, dialect, seed or 0, force, method))


def adapt(
    source: Annotated[Path, typer.Argument(help="The table to move.")],
    target: Annotated[Path, typer.Argument(help="The table that it should come to look like.")],
    output: OutputFile,
    label: Annotated[str | None, typer.Option(help="The source's column of classes.")] = None,
    keep: Annotated[list[str] | None, typer.Option(help="A column that must not move.")] = None,
    batch: Annotated[
        str | None, typer.Option(help="The source's column of batches, each adapted by itself.")
    ] = None,
    weight: Annotated[
        str | None, typer.Option(help="The column of row weights, in the source or in both.")
    ] = None,
    add_weights: Annotated[
        str | None, typer.Option(help="Add a column of this name, with each row's new weight.")
    ] = None,
    assume: Annotated[
        str | None, typer.Option(help="What changed, if it is known: measurement or sampling.")
    ] = None,
    method: Method = "auto",
    kind: Kinds = None,
    report: Report = None,
    separator: Separator = None,
    decimal: Decimal = None,
    gap: Gaps = None,
    level: Levels = None,
    seed: SeedOption = None,
    force: Force = False,
) -> None:
    """Make one table stand for another: move its numeric columns, or weigh its rows."""
    from driftwell.cli.tables.dialect import parse_dialect
    from driftwell.cli.tables.jobs import AdaptOptions, adapt_file

    dialect = parse_dialect(separator, decimal, gap, kind, level)
    options = AdaptOptions(label, keep or (), batch, weight, add_weights, assume, method)
    print(adapt_file(source, target, output, options, report, dialect, seed or 0, force))
