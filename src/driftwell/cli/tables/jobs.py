"""Runs `driftwell impute` and `driftwell adapt`, from the input files to the outputs."""

import shlex
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from driftwell.cli.tables.added_column import add_column
from driftwell.cli.tables.dialect import Dialect, find_column, require_column, suggested
from driftwell.cli.tables.files import TableFile, check_outputs, open_table
from driftwell.cli.tables.parquet_file import ParquetFile
from driftwell.cli.tables.text_file import TextFile
from driftwell.core import checks
from driftwell.core.files import replacing
from driftwell.estimators.adapt.adapter import ASSUMPTIONS, METHODS, FlowAdapter
from driftwell.estimators.adapt.inputs import movable_columns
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
    method: str = "auto",
) -> str:
    """Writes the filled tables, and returns what to print."""
    checks.choice("--method", method, METHODS)
    numbers = () if draws is None else range(1, checks.count("--draws", draws, 1, MOST_DRAWS) + 1)
    outputs = [output.with_stem(f"{output.stem}-{number}") for number in numbers] or [output]
    check_outputs([path], outputs, report, force)
    file = open_table(path, dialect, MOST_WIDTH, output)
    dialect.require_columns(file.table.column_names)
    kinds = dialect.kinds_among(file.table.column_names)
    imputer = FlowImputer(method=method, kinds=kinds, random_state=seed)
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
    count = f"{np.sum(filled):,} cells in {len(before):,} rows"
    summary = f"{imputer.summary()}\nfilled {count}"
    lead = f"Filled {count}." + " Each column's error below is an estimate." * (method == "auto")
    columns = zip(after.names, before.columns, after.columns, filled, strict=True)
    plots = {
        name: {"observed": old[~gaps_in(old)], "filled": new[rows]}
        for name, old, new, rows in columns
        if report and rows.any()
    }
    written = dict(zip(outputs, tables, strict=True))
    return file.remark + _write(file.write, path, written, lead, summary, report, plots)


class AdaptOptions(NamedTuple):
    """The options of `driftwell adapt` that say what to do, as against how to read and write."""

    label: str | None = None
    keep: Sequence[str] = ()
    batch: str | None = None
    weight: str | None = None
    add_weights: str | None = None
    assume: str | None = None
    method: str = "auto"


def adapt_file(
    path: Path,
    target_path: Path,
    output: Path,
    options: AdaptOptions,
    report: Path | None,
    dialect: Dialect,
    seed: int,
    force: bool,
) -> str:
    """Writes the adapted source, and returns what to print."""
    check_outputs([path, target_path], [output], report, force)
    _check_choices(options)
    held = [*options.keep, *(name for name in (options.label, options.batch) if name is not None)]
    counted = {} if options.weight is None else {options.weight: "number"}
    dialect = dialect._replace(kinds={**dialect.kinds, **dict.fromkeys(held, "other"), **counted})
    file = open_table(path, dialect, MOST_COLUMNS, output)
    source, names = file.table, file.table.column_names
    if (added := options.add_weights) is not None and (not added or find_column(added, names)):
        raise ValueError(f"--add-weights needs a name that {path} does not have, found {added!r}")
    kinds, table = dialect.kinds_among(names), InputTable(source)
    other = open_table(target_path, dialect._replace(kinds=kinds)).table
    dialect.require_columns([*names, *(n for n in other.column_names if not find_column(n, names))])
    rows = _row_arguments(file, table, other, options)
    kinds |= {require_column(name, names): "other" for name in counted}
    target, moved = _matched_columns(table, other, kinds, path, target_path)
    adapter = FlowAdapter(
        kinds=kinds, assume=options.assume, method=options.method, random_state=seed
    )
    try:
        result = adapter.fit_transform(source, X_target=target, **rows)
    except SuspectedCodes as error:
        faulty = path if error.table == "X" else target_path
        raise _about_codes(error, faulty, "first run driftwell impute with") from None
    sets = {"target": target, "after": result, "before": source}
    plots = {c: {key: part[c].to_numpy() for key, part in sets.items()} for c in moved if report}
    summary = adapter.summary()
    lead = (
        "The estimated divergence from the target was {:.2g}, and with the result's rows and "
        "weights it is {:.2g}.".format(*adapter.divergences_)
    )
    if adapter.kind_ == "none" and adapter.change_ != "none":
        summary += "\n--add-weights NAME writes the weights" * (added is None)
        summary += "\n--assume measurement moves the rows all the same" * (options.assume is None)

    def write(table: pa.Table, path: Path) -> None:
        if added is not None and isinstance(file, ParquetFile):
            table = table.append_column(added, pa.array(adapter.sample_weight_))
        file.write(table, path, exact=True)
        if added is not None and isinstance(file, TextFile):
            add_column(path, dialect, added, adapter.sample_weight_)

    return file.remark + _write(write, path, {output: result}, lead, summary, report, plots)


def _check_choices(options: AdaptOptions) -> None:
    checks.choice("--method", options.method, METHODS)
    if options.assume is not None:
        checks.choice("--assume", options.assume, ASSUMPTIONS)
    if options.method == "published" and options.label is None:
        raise ValueError("--method published moves each class by itself, so it needs --label")


def _row_arguments(
    file: TableFile, table: InputTable, target: pa.Table, options: AdaptOptions
) -> dict[str, np.ndarray]:
    """Returns the columns of labels, batches and weights, by the adapter's names for them."""
    found = {}
    wanted = {"y": options.label, "batches": options.batch, "sample_weight": options.weight}
    for argument, name in wanted.items():
        if name is not None:
            _require_clear(file, [name := require_column(name, table.names)])
            found[argument] = cells = table.columns[table.names.index(name)]
            if gaps_in(cells).any():
                raise ValueError(f"column {name!r} of the source has gaps: every row needs a value")
    if options.weight is not None and (name := find_column(options.weight, target.column_names)):
        found["target_weight"] = InputTable(target.select([name])).columns[0]
    return found


def _matched_columns(
    table: InputTable, other: pa.Table, kinds: Mapping[str, str], path: Path, target_path: Path
) -> tuple[pa.Table, list[str]]:
    """Returns the target under the source's column names, and the names of those to be moved."""
    numbers = [name for name in table.names if kinds.get(name, "number") in ("number", "whole")]
    found = {name: find_column(name, other.column_names) for name in numbers}
    target = pa.table({name: other[own] for name, own in found.items() if own is not None})
    by_index = table.by_index("kinds", kinds)
    indices = movable_columns(table, InputTable(target) if target else None, by_index)
    if not (moved := [table.names[index] for index in indices]):
        raise ValueError(f"{path} has no numeric column to move: --kind COLUMN=number names one")
    for name in (name for name in moved if name not in target.column_names):
        raise ValueError(
            f"{target_path}: there is no column {name!r}: {suggested(name, other.column_names)}. "
            "--keep leaves a column out"
        )
    return target, moved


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
    write: Callable[[pa.Table, Path], None],
    source: Path,
    tables: Mapping[Path, pa.Table],
    lead: str,
    summary: str,
    report: Path | None,
    plots: Mapping[str, Mapping[str, np.ndarray]],
) -> str:
    """Writes all of the tables and the report, or none of them, and returns what to print."""
    with ExitStack() as pending:
        for path, table in tables.items():
            write(table, pending.enter_context(replacing(path)))
        if report:
            from driftwell.report.table_page import render_table_page  # Matplotlib loads slowly

            shown = {printable(c): {k: _shown(v) for k, v in plots[c].items()} for c in plots}
            page = render_table_page(source.name, lead, summary, shown)
            pending.enter_context(replacing(report)).write_text(page, "utf-8", "replace")
    first, *others = tables
    wrote = f"{first} to {others[-1]}" if others else first
    return f"{summary}\nwrote {wrote}" + f" and {report}" * bool(report)


def _shown(cells: np.ndarray) -> np.ndarray:
    return np.array([printable(cell) for cell in cells], object) if cells.dtype == object else cells
