"""Turns a table file into the data of a fit, and says how it was read."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from driftwell.cli.observations.cells import Cells
from driftwell.cli.observations.columns import Columns, listed, option_for
from driftwell.cli.observations.data_kinds import (
    inferred_kind,
    read_exits,
    read_series,
    read_snapshots,
)
from driftwell.cli.problems.file_model import FileModel
from driftwell.cli.suggestions import suggestion
from driftwell.cli.tables.dialect import Dialect
from driftwell.cli.tables.files import open_table
from driftwell.core import checks
from driftwell.fitting.data.base import Conditions, Data

KINDS = "series", "snapshots", "exits"


class TableOptions(NamedTuple):
    """The options that say how to read the data.

    `kind` is that of --data, and `roles` holds the column of --time and the like, where one was
    given. `columns` and `walls` are the options --column and --wall as they were typed.
    """

    dialect: Dialect
    kind: str | None
    roles: Mapping[str, str | None]
    columns: Sequence[str]
    walls: Sequence[str]


def read_observations(
    path: Path, model: FileModel, free: Sequence[str], options: TableOptions
) -> tuple[Data, list[str]]:
    """Returns the data, and lines that tell the user what was made of each column."""
    if options.kind is not None:
        checks.choice("--data", options.kind.lower(), KINDS)
    for header, kind in options.dialect.kinds.items():
        if kind != "other":
            raise ValueError(f"in a fit, --kind takes only {header}=other, found {kind!r}")
    names = [*model.scope.variables, *model.scope.parameters]
    given = _given_columns(options, names)

    def columns_of(headers: list[str]) -> Columns:
        return Columns(headers, names, given, options.dialect.kinds_among(headers))

    file = open_table(path, options.dialect, kinds_of=lambda headers: columns_of(headers).kinds())
    options.dialect.require_columns(headers := file.table.column_names)
    cells = Cells(file, columns_of(headers))
    try:
        data, account = _data(cells, model, free, options)
        if unused := [meaning for meaning in given if meaning not in cells.used]:
            raise ValueError(f"{option_for(unused[0])} has no use in {account}: see --data")
    except ValueError as error:
        raise ValueError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    data.names = tuple(model.scope.variables)
    notes = _notes(cells, data.conditions)
    return data, [f"read {len(cells):,} rows as {account}", *file.remark.splitlines(), *notes]


def _given_columns(options: TableOptions, names: Sequence[str]) -> dict[str, str]:
    given = {f"--{role}": header for role, header in options.roles.items() if header is not None}
    for option in options.columns:
        name, _, header = (part.strip() for part in option.partition("="))
        if not header:
            raise ValueError(f"--column takes NAME=COLUMN, found {option!r}")
        if name not in names:
            hint = suggestion(name, names)
            raise ValueError(f"--column names {name!r}, which is no variable or parameter: {hint}")
        given[name] = header
    return given


def _data(
    cells: Cells, model: FileModel, free: Sequence[str], options: TableOptions
) -> tuple[Data, str]:
    """Returns the data, and what they are in a few words."""
    if not len(cells):
        raise ValueError("it has no rows")
    variables, times = model.scope.variables, cells.numbers("--time")
    for name in (name for name in free if name in cells.columns):
        raise ValueError(
            f"{name} is free, and is also the column {cells.columns[name]!r}: "
            "take it off the free parameters, or pass --kind COLUMN=other"
        )
    conditions = {n: cells.numbers(n) for n in model.scope.parameters if n in cells.columns}
    left_out = options.dialect.kinds_among(cells.columns.headers)
    stated = options.kind or ("exits" if options.walls else None)
    kind = stated.lower() if stated else inferred_kind(cells, variables, times, left_out)
    measurement: dict[str, Any] = model.measurement(free, conditions)
    if kind == "exits":
        return read_exits(cells, variables, times, conditions, options.walls, measurement)
    if measurement or options.walls:
        setting = f"fit.{min(measurement)}" if measurement else "--wall"
        raise ValueError(f"{setting} goes with exit times, and the data are read as {kind}")
    read = read_series if kind == "series" else read_snapshots
    return read(cells, variables, times, conditions)


def _notes(cells: Cells, conditions: Conditions) -> list[str]:
    roles = (f"{k.lstrip('-')} = {own!r}" for k, own in cells.used.items() if k not in conditions)
    notes = [f"columns: {', '.join(roles)}"]
    for name, values in conditions.items():
        notes.append(
            f"the column {cells.used[name]!r} sets the parameter {name} row by row, "
            f"to {len(np.unique(values)):,} value(s)"
        )
    if ignored := [own for own in cells.columns.headers if own not in cells.used.values()]:
        notes.append(f"ignored columns: {listed(ignored)}")
    for header in cells.columns.unknown():
        if meant := cells.columns.resembled_by(header):
            notes.append(f"if {header!r} holds {meant}, pass {option_for(meant)}")
    return notes
