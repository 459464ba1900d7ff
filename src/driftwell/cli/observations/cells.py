"""Takes numbers and labels out of an open table, and names the row of any that will not do."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from driftwell.cli.observations.columns import Columns
from driftwell.cli.tables.dialect import folded
from driftwell.cli.tables.files import TableFile
from driftwell.core.arrays import Floats

NUMERIC_TYPES = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean


class Cells:
    """Each method takes a column's meaning. `used` maps those that were read to their headers."""

    def __init__(self, file: TableFile, columns: Columns) -> None:
        self._file, self.columns = file, columns
        self.used: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._file.table)

    def refuse(self, meaning: str, is_faulty: NDArray[np.bool_], fault: str) -> None:
        """Fails if any row is marked, with a message that ends in `fault`."""
        if count := int(is_faulty.sum()):
            place = self._file.place(int(is_faulty.argmax()))
            others = f" (the first of {count:,})" * (count > 1)
            raise ValueError(f"{place}{others}, column {self.columns[meaning]!r}, {fault}")

    def numbers(self, meaning: str, gaps: bool = False) -> Floats:
        """Returns a column of numbers. If `gaps` are allowed, they are NaN."""
        column = self._column(meaning)
        is_empty = column.null_count == len(column)
        if not (is_empty or any(test(column.type) for test in NUMERIC_TYPES)):
            raise ValueError(
                f"the column {self.used[meaning]!r} must hold numbers, found {column.type}"
            )
        values = column.cast(pa.float64(), safe=False).to_numpy()
        self.refuse(meaning, np.isinf(values), "is infinite")
        if not gaps:
            self.require_values(meaning, np.isnan(values))
        return values

    def labels(self, meaning: str) -> NDArray[np.str_]:
        """Returns a column as text, which is empty in each gap."""
        try:
            column = self._column(meaning)
            texts = column.cast(pa.string()).fill_null("").to_numpy().astype(str)
        except pa.ArrowException:
            raise ValueError(f"the column {self.used[meaning]!r} must hold labels") from None
        return np.where(column.is_null(nan_is_null=True).to_numpy(), "", texts)

    def decoded(
        self, meaning: str, codes: Mapping[str, int], wanted: NDArray[np.bool_], advice: str
    ) -> NDArray[np.int64]:
        """Returns the code of each `wanted` row's word. The keys of `codes` are `plain_word`s."""
        labels = self.labels(meaning)
        self.require_values(meaning, wanted & (labels == ""))
        words, which = np.unique(labels, return_inverse=True)
        is_unknown = wanted & np.array([plain_word(word) not in codes for word in words])[which]
        first = labels[is_unknown.argmax()].item()
        self.refuse(meaning, is_unknown & (labels == first), f"has {first!r:.40}: {advice}")
        return np.array([codes.get(plain_word(word), 0) for word in words])[which]

    def require_values(self, meaning: str, is_gap: NDArray[np.bool_]) -> None:
        self.refuse(meaning, is_gap, "has no value: fill it in, or remove the row")

    def _column(self, meaning: str) -> pa.ChunkedArray:
        header = self.used[meaning] = self.columns[meaning]
        if header in self._file.doubts:
            raise ValueError(self._file.doubts[header])
        return self._file.table.column(self.columns.headers.index(header))


def plain_word(label: str) -> str:
    """Spells alike labels that differ in case, spacing or a full stop, or as 1.0 does from +1."""
    word = folded(label).removesuffix(".").replace("\N{MINUS SIGN}", "-")
    return re.sub(r"^\+?(-?\d+)([.,]0*)?$", r"\1", word)
