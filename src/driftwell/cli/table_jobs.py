"""`driftwell impute` and `driftwell adapt`."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from driftwell.cli.table_files import Dialect, is_parquet, named, opened_table
from driftwell.core import checks
from driftwell.core.files import replacing, require_free
from driftwell.estimators.adapter import FlowAdapter, movable
from driftwell.estimators.frames import Frame, gaps_in
from driftwell.estimators.imputer import FlowImputer

MOST_DRAWS = 1_000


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
    _check_outputs(path, outputs, report, force)
    file = opened_table(path, dialect)
    kinds = {named(name, file.table.column_names): kind for name, kind in dialect.kinds.items()}
    with warnings.catch_warnings(action="ignore"):  # the summary names an empty column
        imputer = FlowImputer(kinds=kinds, random_state=seed).fit(file.table)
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
    _check_outputs(path, [output], report, force)
    kept = [*keep, *([] if label is None else [label])]
    file = opened_table(path, dialect._replace(kinds=dict.fromkeys(keep, "other")))
    source, target = file.table, opened_table(target_path, dialect).table
    kept = [named(name, source.column_names) for name in kept]
    frame = Frame(source)
    moved = [frame.names[index] for index in movable(frame) if frame.names[index] not in kept]
    if not moved:
        raise ValueError(f"{path} has no numeric column to move")
    try:
        target = target.select([named(name, target.column_names) for name in moved])
    except ValueError as error:
        raise ValueError(f"{target_path}: {error}. --keep leaves a column out") from None
    target, adapter = target.rename_columns(moved), FlowAdapter(random_state=seed)
    labels = None if label is None else frame.columns[frame.names.index(kept[-1])]
    result = adapter.fit_transform(source.select(moved), labels, X_target=target)
    columns = [result[name] if name in moved else source[name] for name in frame.names]
    others = [name for name in frame.names if name not in moved]
    summary = (
        f"columns moved: {_listed(moved)}\ncolumns kept: {_listed(others)}\n{adapter.summary()}"
    )
    with ExitStack() as pending:
        file.write(pa.table(columns, frame.names), pending.enter_context(replacing(output)), True)
        if report:
            sets = {"target": target, "after": result, "before": source}
            shown = {c: {k: table[c].to_numpy() for k, table in sets.items()} for c in moved}
            _write_report(pending.enter_context(replacing(report)), path, summary, shown)
    return f"{file.remark}{summary}\n{_wrote([output], report)}"


def _check_outputs(path: Path, outputs: list[Path], report: Path | None, force: bool) -> None:
    if is_parquet(path) != is_parquet(outputs[0]):
        raise ValueError(f"the output keeps the input's format: give it the ending {path.suffix}")
    if report and report.suffix.lower() != ".html":
        raise ValueError(f"--report must end in .html, found {report}")
    for target in (*outputs, *filter(None, [report])):
        require_free(target, force)


def _write_report(
    path: Path, source: Path, summary: str, columns: dict[str, dict[str, np.ndarray]]
) -> None:
    from driftwell.report.table_page import render_table_page  # Matplotlib is slow to import

    path.write_text(render_table_page(source.name, summary, columns), "utf-8", "replace")


def _listed(names: list[str]) -> str:
    return ", ".join(names[:12]) + f" and {len(names) - 12} more" * (len(names) > 12) or "none"


def _wrote(outputs: list[Path], report: Path | None) -> str:
    tables = f"{outputs[0]}" + f" to {outputs[-1]}" * (len(outputs) > 1)
    return f"wrote {tables}" + f" and {report}" * bool(report)
