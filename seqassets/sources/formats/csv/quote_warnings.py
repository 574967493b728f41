"""Warnings for quotes that a file's writer may have meant otherwise than they were read."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.sources.chunk import Skipped
from seqassets.sources.files.text_stream import Block, mask
from seqassets.sources.formats import suffix_of
from seqassets.sources.formats.csv.layout import Layout
from seqassets.sources.request import Request


@dataclass(frozen=True)
class Parsed:
    """A block's records, with what their quotes did."""

    columns: list[pa.StringArray]
    """Not trimmed."""
    lines: NDArray[np.int64]
    skipped: list[Skipped]
    bounds: NDArray[np.int64]
    """Among the block's lines, the index of each record's first, and of the one after the last."""
    quoted: Callable[[], NDArray[np.bool_]] | None
    """Works out, by row and column, whether a cell is quoted. None if no cell is."""
    backslash_line: int = 0
    """The first line that seems to escape a quote with a backslash, or 0."""


class QuoteWarnings:
    """Gives each kind of warning once for a file, at the first line that calls for it."""

    def __init__(self, request: Request, layout: Layout) -> None:
        self._request, self._layout = request, layout
        settings = request.file.settings
        self._unsettled = {
            key for key in ("escape", "quotes", "trim") if getattr(settings, key) is None
        }
        # Running text has commas, and any line is a row of one column. There, a cell of several
        # lines passes for rows by chance.
        quotes_commas = layout.delimiter == "," and layout.has_quoted_delimiter
        if quotes_commas or (not layout.delimiter and suffix_of(request.file.path) != ".tsv"):
            self._unsettled.discard("quotes")

    def find(
        self, block: Block, parsed: Parsed, trimmed: pa.RecordBatch, kept: NDArray[np.bool_]
    ) -> list[str]:
        """The block's new warnings, in the order of its lines."""
        found = {
            "escape": "escape" in self._unsettled and self._backslash(parsed),
            "quotes": "quotes" in self._unsettled and self._joined_rows(block, parsed),
            "trim": "trim" in self._unsettled and self._trimmed_space(parsed, trimmed, kept),
        }
        self._unsettled -= {key for key, warning in found.items() if warning}
        warnings = sorted(warning for warning in found.values() if warning)
        return [f"{self._request.file.name}, line {line} {text}" for line, text in warnings]

    def _backslash(self, parsed: Parsed) -> tuple[int, str] | None:
        if not parsed.backslash_line:
            return None
        return parsed.backslash_line, (
            "seems to escape a quote with a backslash, as Spark does, but the backslash was read "
            f"as text. Set escape: backslash in {self._request.place}, or escape: quote to "
            "confirm this."
        )

    def _joined_rows(self, block: Block, parsed: Parsed) -> tuple[int, str] | None:
        """The first record of several lines, each of which is empty or has a row's cells."""
        layout, bounds = self._layout, parsed.bounds
        is_joined = np.diff(bounds) > 1
        if not is_joined.any():
            return None
        codes = np.frombuffer(block.data, np.uint8)
        delimiters = np.flatnonzero(codes == ord(layout.delimiter or "\t"))
        cells = np.diff(np.searchsorted(delimiters, block.offsets)) + 1
        fits = (len(layout.names) <= cells) & (cells <= layout.width)
        misfits = np.flatnonzero(~fits & (np.diff(block.offsets) > 1))
        is_joined &= np.diff(np.searchsorted(misfits, bounds)) == 0
        if not is_joined.any():
            return None
        first, after = block.line + bounds[is_joined.argmax() :][:2]
        return int(first), (
            f"has a quote that closes on line {after - 1}, so these lines were read as one record, "
            f"though each has the cells of a row. Set quotes: false in {self._request.place} if "
            "quotes are plain text, or quotes: true to confirm this."
        )

    def _trimmed_space(
        self, parsed: Parsed, trimmed: pa.RecordBatch, kept: NDArray[np.bool_]
    ) -> tuple[int, str] | None:
        """The first quoted cell that lost space, in a column of text that reaches the rows."""
        if not parsed.quoted:
            return None
        request, names = self._request, self._layout.names
        changed = {
            index: mask(pc.not_equal(before, after)) & kept
            for index, (before, after, is_used) in enumerate(
                zip(parsed.columns, trimmed.columns, request.uses(names), strict=True)
            )
            if not before.equals(after)
            and is_used
            and not request.is_number(names[index], index + 1)
        }
        if not changed:
            return None
        quoted = parsed.quoted()
        lost = {index: rows & quoted[:, index] for index, rows in changed.items()}
        firsts = [(rows.argmax(), index) for index, rows in lost.items() if rows.any()]
        if not firsts:
            return None
        row, index = min(firsts)
        return int(parsed.lines[row]), (
            f'has space or a line break at an end of its quoted cell "{names[index]}", which was '
            f"trimmed. Set trim: false in {request.place} to keep it, or trim: true to "
            "confirm this."
        )
