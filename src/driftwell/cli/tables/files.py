"""Opens a table file of either format, and checks the names of the files to be written."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from driftwell.cli.tables.dialect import Dialect
from driftwell.cli.tables.parquet_file import ParquetFile
from driftwell.cli.tables.text_file import TextFile
from driftwell.cli.tables.text_table import SEPARATORS, TextTable
from driftwell.core.files import require_apart, require_free, require_input
from driftwell.estimators.tables.identifiers import names_an_id_or_date

LARGEST_FILE, FIRST_BYTES = 2**28, 2**20
# These endings promise one of some separators, and the other endings of text promise nothing.
PROMISED_SEPARATORS = {".csv": ",;|", ".tsv": "\t", ".tab": "\t", ".psv": "|"}
TEXT_ENDINGS = (*PROMISED_SEPARATORS, "", ".txt", ".dat", ".data", ".out")

TableFile = TextFile | ParquetFile


def open_table(
    path: Path,
    dialect: Dialect,
    most_numeric: int | None = None,
    output: Path | None = None,
    kinds_of: Callable[[list[str]], Mapping[str, str]] = lambda names: {},
) -> TableFile:
    """Reads a table, unless it has too many numeric columns or `output` would mislabel it.

    `kinds_of` takes the names of a text file's columns, and gives the kinds that some must have.
    """
    require_input(path, "table", LARGEST_FILE)
    if most_numeric is not None:
        _require_narrow(path, dialect, most_numeric)
    if is_parquet(path):
        return ParquetFile(path, dialect)
    text = TextTable(path, dialect)
    if output and output.suffix.lower() != path.suffix.lower() and len(text.names) > 1:
        allowed = PROMISED_SEPARATORS.get(output.suffix.lower(), SEPARATORS)
        if text.separator in SEPARATORS and text.separator not in allowed:
            raise _mislabelled(path, output)
    return TextFile(text, dialect._replace(kinds={**dialect.kinds, **kinds_of(text.names)}))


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
    """Counts the numeric columns in the start of a file, since reading all of it takes long."""
    fields = []
    # A fault in the start is left for the full reading to explain.
    with suppress(ValueError, pa.ArrowException):
        if is_parquet(path):
            fields = list(pq.read_schema(path))
        elif path.stat().st_size > FIRST_BYTES:
            start = TextTable(path, dialect, FIRST_BYTES)
            if len(start.names) > most:
                table = TextFile(start, dialect).table
                fields = [f for f in table.schema if len(table[f.name].drop_null().unique()) > 1]
    names = [f.name for f in fields if pa.types.is_floating(f.type)]
    kinds = zip(names, dialect.kinds_for(names), strict=True)
    count = sum(k not in ("group", "other") and not names_an_id_or_date(n) for n, k in kinds)
    if count > most:
        raise ValueError(
            f"{path} has {count:,} numeric columns, and at most {most:,} can be used: "
            "split the table, or leave some out with --kind COLUMN=other"
        )
