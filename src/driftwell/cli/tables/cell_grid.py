"""Locates the cells of a delimited text, so that they can be replaced in place."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_RETURN, _FEED = b"\r\n"


class CellGrid:
    """The cells of a UTF-8 text, held as offsets into its bytes.

    A record is one line, or several if a quoted cell has line breaks. `widths` holds the number of
    cells in each record.
    """

    def __init__(self, data: bytes, separator: str) -> None:
        self._data, self._separator = data, separator
        ends, lengths, ends_record = _delimiters(data, separator.encode())
        # A cell's start and end, then the next cell's, and so on.
        self._offsets = np.zeros(2 * len(ends), np.int32)
        self._offsets[1::2], self._offsets[2::2] = ends, (ends + lengths)[:-1]
        self._firsts = np.r_[0, np.flatnonzero(ends_record) + 1]
        self.widths = np.diff(self._firsts)

    def cells(self, records: np.ndarray | int, columns: np.ndarray | int) -> pa.Array:
        """Returns those cells with their quotes. A cell past the end of its record is empty."""
        places = 2 * (self._firsts[records] + columns)
        indices = pa.array(places, mask=columns >= self.widths[records])
        return _pieces(self._data, self._offsets).take(indices).fill_null("")

    def line(self, record: int | np.integer) -> int:
        """Returns the record's line number as an editor shows it."""
        start = self._start(record)
        feeds, returns, both = (self._data.count(end, 0, start) for end in (b"\n", b"\r", b"\r\n"))
        return feeds + returns - both + 1

    def replaced(
        self, first: int, stop: int, records: np.ndarray, columns: np.ndarray, texts: pa.Array
    ) -> str:
        """Returns the text of the records from `first` to `stop`, with those cells replaced."""
        order = np.lexsort((columns, records))
        records, columns, texts = records[order], columns[order], texts.take(order)
        last = self.widths[records] - 1
        places = 2 * (self._firsts[records] + np.minimum(columns, last))
        cuts = np.empty(2 * len(records) + 2, np.int32)
        cuts[0], cuts[-1] = self._start(first), self._start(stop)
        cuts[1:-1:2] = self._offsets[places + (columns > last)]
        cuts[2:-1:2] = self._offsets[places + 1]
        if (columns > last).any():
            # A record that stops short gets the separators that lead up to its new cell.
            before = np.where(np.diff(records, prepend=-1) == 0, np.roll(columns, 1), 0)
            lacking = (columns - np.maximum(before, last)).clip(0)
            padding = pc.binary_repeat(self._separator, lacking)
            texts = pc.binary_join_element_wise(padding, texts, "")
        is_cell = pa.array(np.arange(len(cuts) - 1) % 2 == 1)
        pieces = pc.replace_with_mask(_pieces(self._data, cuts), is_cell, texts)
        return pc.binary_join(pa.ListArray.from_arrays([0, len(pieces)], pieces), "")[0].as_py()

    def _start(self, record: int | np.integer) -> int:
        is_past = record == len(self.widths)
        return len(self._data) if is_past else int(self._offsets[2 * self._firsts[record]])


def _pieces(data: bytes, offsets: np.ndarray) -> pa.Array:
    """Returns the texts between consecutive offsets, without copying them."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def _delimiters(data: bytes, separator: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each delimiter's offset, its length, and whether it also ends a record."""
    if b'"' in data:
        # A quote counts only at the start of a cell, so that 5" is a length.
        quoted = rb'(?:\A|(?<=[\r\n])|(?<=%s)) *+"(?:[^"]++|"")*+"' % re.escape(separator)
        hidden = bytearray(data)
        for start, end in map(re.Match.span, re.finditer(quoted, data)):
            hidden[start:end] = b'"' * (end - start)
        data = bytes(hidden)
    # The text's own end is one more end of a record.
    codes = np.frombuffer(data + b"\r" + bytes(len(separator)), np.uint8)
    is_end = codes == separator[0]
    for shift, code in enumerate(separator[1:], 1):
        is_end &= np.roll(codes, -shift) == code
    is_end |= codes == _RETURN
    is_end |= codes == _FEED
    ends = np.flatnonzero(is_end).astype(np.int32)
    ends = ends[(codes[ends] != _FEED) | (codes[ends - 1] != _RETURN)]
    ends_record = (codes[ends] == _RETURN) | (codes[ends] == _FEED)
    lengths = np.where(ends_record, np.int8(1), np.int8(len(separator)))
    return ends, lengths + ((codes[ends] == _RETURN) & (codes[ends + 1] == _FEED)), ends_record
