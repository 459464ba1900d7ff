"""Runs `driftwell impute` and `driftwell adapt`, from the input files to the outputs."""

import shlex
import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from driftwell.cli.tables.dialect import Dialect, find_column, require_column, suggested
from driftwell.cli.tables.files import TableFile, check_outputs, open_table
from driftwell.core import checks
from driftwell.core.files import replacing
from driftwell.estimators.adapt.adapter import FlowAdapter, movable_columns
from driftwell.estimators.impute.imputer import MOST_WIDTH, FlowImputer
from driftwell.estimators.tables.frames import InputTable, gaps_in, printable
from driftwell.estimators.tables.gap_codes import SuspectedCodes
from driftwell.particles.transport import MOST_COLUMNS

MOST_DRAWS, MOST_LISTED = 1_000, 12


def impute_file(
    path: Path,
    output: Path,
    draws: int | None,
    report: Path | None,
    dialect: Dialect,
    seed: int,
    force: bool,
) -> str:
    """Writes the filled tables, and returns what to print."""
    numbers = () if draws is None else range(1, checks.count("--draws", draws, 1, MOST_DRAWS) + 1)
    outputs = [output.with_stem(f"{output.stem}-{number}") for number in numbers] or [output]
    check_outputs([path], outputs, report, force)
    file = open_table(path, dialect, MOST_WIDTH, output)
    dialect.require_columns(file.table.column_names)
    imputer = FlowImputer(kinds=dialect.kinds_among(file.table.column_names), random_state=seed)
    try:
        with warnings.catch_warnings(action="ignore"):  # the summary names an empty column
            warnings.simplefilter("error", SuspectedCodes)
            imputer.fit(file.table)
    except SuspectedCodes as error:
        raise _about_codes(error, path, "pass") from None
    _require_clear(file, [name for name, kind in imputer.kinds_.items() if kind == "category"])
    tables = imputer.sample(file.table, draws) if draws else [imputer.transform(file.table)]
    before, after = InputTable(file.table), InputTable(tables[0])
    filled = [gaps_in(a) & ~gaps_in(b) for a, b in zip(before.columns, after.columns, strict=True)]
    summary = f"{imputer.summary()}\nfilled {np.sum(filled):,} cells in {len(before):,} rows"
    columns = zip(after.names, before.columns, after.columns, filled, strict=True)
    plots = {
        name: {"observed": old[~gaps_in(old)], "filled": new[rows]}
        for name, old, new, rows in columns
        if report and rows.any()
    }
    return _write(file, path, dict(zip(outputs, tables, strict=True)), summary, report, plots)


def adapt_file(
    path: Path,
    target_path: Path,
    output: Path,
    label: str | None,
    keep: Sequence[str],
    report: Path | None,
    dialect: Dialect,
    seed: int,
    force: bool,
) -> str:
    """Writes the moved source, and returns what to print."""
    check_outputs([path, target_path], [output], report, force)
    held = dict.fromkeys([*keep, *([] if label is None else [label])], "other")
    dialect = dialect._replace(kinds={**dialect.kinds, **held})
    file = open_table(path, dialect, MOST_COLUMNS, output)
    source, names = file.table, file.table.column_names
    kinds, table = dialect.kinds_among(names), InputTable(source)
    other = open_table(target_path, dialect._replace(kinds=kinds)).table
    dialect.require_columns([*names, *(n for n in other.column_names if not find_column(n, names))])
    numbers = [name for name in names if kinds.get(name, "number") in ("number", "whole")]
    found = {name: find_column(name, other.column_names) for name in numbers}
    target = pa.table({name: other[own] for name, own in found.items() if own is not None})
    by_index = table.by_index("kinds", kinds)
    indices = movable_columns(table, InputTable(target) if target else None, by_index)
    if not (moved := [names[index] for index in indices]):
        raise ValueError(f"{path} has no numeric column to move: --kind COLUMN=number names one")
    for name in (name for name in moved if name not in target.column_names):
        raise ValueError(
            f"{target_path}: there is no column {name!r}: {suggested(name, other.column_names)}. "
            "--keep leaves a column out"
        )
    labels = None
    if label is not None:
        _require_clear(file, [label := require_column(label, names)])
        labels = table.columns[names.index(label)]
    adapter = FlowAdapter(kinds=kinds, random_state=seed)
    try:
        result = adapter.fit_transform(source, labels, X_target=target)
    except SuspectedCodes as error:
        faulty = path if error.table == "X" else target_path
        raise _about_codes(error, faulty, "first run driftwell impute with") from None
    sets = {"target": target, "after": result, "before": source}
    plots = {c: {key: part[c].to_numpy() for key, part in sets.items()} for c in moved if report}
    return _write(file, path, {output: result}, adapter.summary(), report, plots, exact=True)


def _require_clear(file: TableFile, names: Collection[str]) -> None:
    for name in (name for name in names if name in file.doubts):
        raise ValueError(file.doubts[name])


def _about_codes(error: SuspectedCodes, path: Path, remedy: str) -> ValueError:
    codes = [(printable(name), code) for name, found in error.codes.items() for code in found]
    found = ", ".join(f"{code} in column {name!r}" for name, code in codes[:MOST_LISTED])
    options = (shlex.quote(f"{name}={code}") for name, code in codes[:MOST_LISTED])
    return ValueError(
        f"{path}: far from the other values, and like a code for a gap, is {found}. If it is one, "
        f"{remedy} --gap {' --gap '.join(options)}. If it was measured, pass --kind "
        f"{shlex.quote(f'{codes[0][0]}=number')}"
    )


def _write(
    file: TableFile,
    source: Path,
    tables: Mapping[Path, pa.Table],
    summary: str,
    report: Path | None,
    plots: Mapping[str, Mapping[str, np.ndarray]],
    exact: bool = False,
) -> str:
    """Writes all of the tables and the report, or none of them, and returns what to print."""
    with ExitStack() as pending:
        for path, table in tables.items():
            file.write(table, pending.enter_context(replacing(path)), exact)
        if report:
            from driftwell.report.table_page import render_table_page  # Matplotlib loads slowly

            shown = {printable(c): {k: _shown(v) for k, v in plots[c].items()} for c in plots}
            page = render_table_page(source.name, summary, shown)
            pending.enter_context(replacing(report)).write_text(page, "utf-8", "replace")
    first, *others = tables
    wrote = f"{first} to {others[-1]}" if others else first
    return f"{file.remark}{summary}\nwrote {wrote}" + f" and {report}" * bool(report)


def _shown(cells: np.ndarray) -> np.ndarray:
    return np.array([printable(cell) for cell in cells], object) if cells.dtype == object else cells
