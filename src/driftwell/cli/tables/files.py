"""Opens a table file of either format, and checks the names of the files to be written."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from driftwell.cli.tables.cell_text import MARKS, reading_of
from driftwell.cli.tables.dialect import Dialect
from driftwell.cli.tables.parquet_file import ParquetFile, measured_columns
from driftwell.cli.tables.text_file import TextFile
from driftwell.cli.tables.text_table import TextTable
from driftwell.core.files import require_apart, require_free
from driftwell.estimators.tables.identifiers import names_an_id_or_date

LARGEST_FILE, FIRST_BYTES = 2**28, 2**20
# The endings of text tables, and the separators that each allows if it promises any.
TEXT_ENDINGS = {".csv": ",;|", ".tsv": "\t", ".tab": "\t", ".psv": "|"} | dict.fromkeys(
    ["", ".txt", ".dat", ".data", ".out"], ""
)

TableFile = TextFile | ParquetFile


def opened_table(
    path: Path, dialect: Dialect, most_numeric: int | None = None, output: Path | None = None
) -> TableFile:
    """Refuses early a file with too many numeric columns, or that `output` would mislabel."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no table {path}")
    if path.stat().st_size > LARGEST_FILE:
        raise ValueError(f"{path} is over the limit of {LARGEST_FILE // 2**20} MiB for a table")
    separator = {"tab": "\t", "\\t": "\t"}.get(dialect.separator or "", dialect.separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise ValueError(f"--separator must be one character or 'tab', found {separator!r}")
    if most_numeric is not None:
        _require_narrow(path, dialect._replace(separator=separator), most_numeric)
    if is_parquet(path):
        return ParquetFile(path, dialect)
    text = TextTable(path, separator, dialect.gaps)
    if output and output.suffix.lower() != path.suffix.lower() and len(text.names) > 1:
        allowed = TEXT_ENDINGS.get(output.suffix.lower())
        if allowed and text.separator in ",;|\t" and text.separator not in allowed:
            raise _mislabelled(path, output)
    return TextFile(path, text, dialect)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def check_outputs(
    inputs: list[Path], outputs: list[Path], report: Path | None, force: bool
) -> None:
    """Fails, before any long work, if a file would be lost or get another format's ending."""
    source, output, written = inputs[0], outputs[0], [*outputs, *filter(None, [report])]
    if report and report.resolve() in map(Path.resolve, outputs):
        raise ValueError(f"-o and --report both name {report}: give each a file of its own")
    require_apart(written, inputs)
    is_text = output.suffix.lower() in (*TEXT_ENDINGS, source.suffix.lower())
    if not (is_parquet(output) if is_parquet(source) else is_text):
        raise _mislabelled(source, output)
    if report and report.suffix.lower() != ".html":
        raise ValueError(f"--report must end in .html, found {report}")
    for path in written:
        require_free(path, force)


def _mislabelled(source: Path, output: Path) -> ValueError:
    return ValueError(
        f"the output keeps the format of {source}, which the ending of {output} would misname: "
        f"write to {output.with_suffix(source.suffix)}"
    )


def _require_narrow(path: Path, dialect: Dialect, most: int) -> None:
    """Judges by the start of the file. A fault there is left for the full reading to explain."""
    names: list[str] = []
    with suppress(ValueError, pa.ArrowException):
        if is_parquet(path):
            names = measured_columns(path)
        elif path.stat().st_size > FIRST_BYTES:
            start = TextTable(path, dialect.separator, dialect.gaps, FIRST_BYTES)
            if len(start.names) > most:
                names = [n for i, n in enumerate(start.names) if _varies(start.column(i))]
    kinds = zip(names, dialect.kinds_for(names), strict=True)
    count = sum(
        kind not in ("group", "other") and not names_an_id_or_date(name) for name, kind in kinds
    )
    if count > most:
        raise ValueError(
            f"{path} has {count:,} numeric columns, and at most {most:,} can be used: "
            "split the table, or leave some out with --kind COLUMN=other"
        )


def _varies(cells: pa.Array) -> bool:
    """Whether these are numbers, and not all the same. The last may have been cut short."""
    readings = (reading_of(cells[:-1], decimal) for decimal in MARKS)
    values = (r.values[~np.isnan(r.values)] for r in readings if not len(r.strays))
    return any(len(np.unique(found)) > 1 for found in values)
