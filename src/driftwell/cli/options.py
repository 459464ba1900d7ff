"""Defines the options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

SeedOption = Annotated[int | None, typer.Option(help="The random seed.  [default: 0]")]
Force = Annotated[bool, typer.Option("--force", help="Replace files that are in the way.")]
OutputFile = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]
Problem = Annotated[Path, typer.Argument(help="A problem file in TOML.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress bar.")]

Separator = Annotated[str | None, typer.Option(help="Between cells, if it is misjudged.")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark, '.' or ','.")]
Gaps = Annotated[
    list[str] | None, typer.Option("--gap", help="A further mark of a gap: -999, or COLUMN=-999.")
]
Levels = Annotated[
    list[str] | None, typer.Option("--level", help="Text that is no gap: NA, or COLUMN=NA.")
]
