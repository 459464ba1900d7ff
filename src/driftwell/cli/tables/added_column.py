"""Adds a last column of numbers to a text table that has been written."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from driftwell.cli.tables.cell_text import matching
from driftwell.cli.tables.dialect import Dialect
from driftwell.cli.tables.text_table import NewCells, TextTable


class WideningTable(TextTable):
    """A text table that can be written with one more column, and is otherwise kept as it is."""

    def write_with(self, path: Path, name: str, values: np.ndarray, decimal: str | None) -> None:
        """Writes the values with the given decimal mark, or else with the table's own."""
        mark = decimal or ("," if self._has_decimal_commas() else ".")
        texts = [f"{value:.6e}" if value < 1e-3 else f"{value:.6f}" for value in values.tolist()]
        texts = [text.replace(".", mark) for text in texts]
        if self._rows[0] != self._header:
            self._rows, texts = np.r_[self._header, self._rows], [name, *texts]
        cells = pa.array([self._quoted(text) for text in texts])

        def added(block: slice) -> NewCells:
            return np.arange(len(cells[block])), cells[block]

        def unchanged(_: slice) -> NewCells:
            return added(slice(0))

        self.write(path, [*[unchanged] * len(self.names), added])

    def _header_and_rows(self, filled: np.ndarray, ends: np.ndarray) -> tuple[int, np.ndarray]:
        self._header, rows = super()._header_and_rows(filled, ends)
        return self._header, rows

    def _has_decimal_commas(self) -> bool:
        # Three digits after a comma could be thousands.
        pattern, columns = r"^[-+]?[\d.]+,(\d\d?|\d{4,})$", range(len(self.names))
        return any(matching(self.column(index)[:1_000], pattern).any() for index in columns)

    def _quoted(self, text: str) -> str:
        is_plain = not set(text) & {self.separator, '"', "\r", "\n"}
        return text if is_plain else '"{}"'.format(text.replace('"', '""'))


def add_column(path: Path, dialect: Dialect, name: str, values: np.ndarray) -> None:
    """Rewrites a text table in place, with the values as its last column."""
    WideningTable(path, dialect).write_with(path, name, values, dialect.decimal)
