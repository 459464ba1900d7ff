"""Defines the options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

SeedOption = Annotated[int | None, typer.Option(help="The random seed.  [default: 0]")]
Force = Annotated[bool, typer.Option("--force", help="Replace files that are in the way.")]
OutputFile = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]
