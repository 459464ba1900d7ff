"""`driftwell impute` and `driftwell adapt`."""

import shlex
import warnings
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from driftwell.cli.tables.dialect import Dialect, matched, named, suggested
from driftwell.cli.tables.files import TableFile, check_outputs, opened_table
from driftwell.core import checks
from driftwell.core.files import replacing
from driftwell.estimators.adapt.adapter import FlowAdapter, movable
from driftwell.estimators.impute.imputer import MOST_WIDTH, FlowImputer
from driftwell.estimators.tables.frames import Frame, gaps_in, printable
from driftwell.estimators.tables.gap_codes import SuspectedCodes
from driftwell.particles.transport import MOST_COLUMNS

MOST_DRAWS, MOST_LISTED = 1_000, 12
NUMBERS = ("number", "whole")


def parsed_kinds(options: Sequence[str]) -> dict[str, str]:
    for option in (option for option in options if "=" not in option):
        raise ValueError(f"--kind takes COLUMN=KIND, found {option!r}")
    return {name: kind.lower() for name, _, kind in (option.rpartition("=") for option in options)}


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
    file = opened_table(path, dialect, MOST_WIDTH, output)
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
    before, after = Frame(file.table), Frame(tables[0])
    filled = [gaps_in(a) & ~gaps_in(b) for a, b in zip(before.columns, after.columns, strict=True)]
    summary = f"{imputer.summary()}\nfilled {np.sum(filled):,} cells in {len(before):,} rows"
    with ExitStack() as pending:
        for table, target in zip(tables, outputs, strict=True):
            file.write(table, pending.enter_context(replacing(target)))
        if report:
            groups = zip(after.names, before.columns, after.columns, filled, strict=True)
            columns = {
                name: {"observed": old[~gaps_in(old)], "filled": new[rows]}
                for name, old, new, rows in groups
                if rows.any()
            }
            _write_report(pending.enter_context(replacing(report)), path, summary, columns)
    return f"{file.remark}{summary}\n{_wrote(outputs, report)}"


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
    file = opened_table(path, dialect, MOST_COLUMNS, output)
    source, names = file.table, file.table.column_names
    kinds, frame = dialect.kinds_among(names), Frame(source)
    other = opened_table(target_path, dialect._replace(kinds=kinds)).table
    dialect.require_columns([*names, *(n for n in other.column_names if not matched(n, names))])
    target = _matched(other, [name for name in names if kinds.get(name, "number") in NUMBERS])
    indices = movable(frame, Frame(target) if target else None, frame.by_index("kinds", kinds))
    if not (moved := [names[index] for index in indices]):
        raise ValueError(f"{path} has no numeric column to move: --kind COLUMN=number names one")
    for name in (name for name in moved if name not in target.column_names):
        raise ValueError(
            f"{target_path}: there is no column {name!r}: {suggested(name, other.column_names)}. "
            "--keep leaves a column out"
        )
    labels = None
    if label is not None:
        _require_clear(file, [label := named(label, names)])
        labels = frame.columns[names.index(label)]
    adapter = FlowAdapter(kinds=kinds, random_state=seed)
    try:
        result = adapter.fit_transform(source, labels, X_target=target)
    except SuspectedCodes as error:
        table = path if error.table == "X" else target_path
        raise _about_codes(error, table, "first run driftwell impute with") from None
    summary = adapter.summary()
    with ExitStack() as pending:
        file.write(result, pending.enter_context(replacing(output)), exact=True)
        if report:
            sets = {"target": target, "after": result, "before": source}
            shown = {c: {k: table[c].to_numpy() for k, table in sets.items()} for c in moved}
            _write_report(pending.enter_context(replacing(report)), path, summary, shown)
    return f"{file.remark}{summary}\n{_wrote([output], report)}"


def _matched(target: pa.Table, names: Sequence[str]) -> pa.Table:
    """The target's columns that have those names in any spelling, under those names."""
    found = {name: matched(name, target.column_names) for name in names}
    return pa.table({name: target[own] for name, own in found.items() if own is not None})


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


def _write_report(
    path: Path, source: Path, summary: str, columns: dict[str, dict[str, np.ndarray]]
) -> None:
    from driftwell.report.table_page import render_table_page  # Matplotlib is slow to import

    columns = {
        printable(name): {key: _shown(cells) for key, cells in groups.items()}
        for name, groups in columns.items()
    }
    path.write_text(render_table_page(source.name, summary, columns), "utf-8", "replace")


def _shown(cells: np.ndarray) -> np.ndarray:
    return np.array([printable(cell) for cell in cells], object) if cells.dtype == object else cells


def _wrote(outputs: list[Path], report: Path | None) -> str:
    tables = f"{outputs[0]}" + f" to {outputs[-1]}" * (len(outputs) > 1)
    return f"wrote {tables}" + f" and {report}" * bool(report)
