"""SMILES files: a molecule, perhaps a CXSMILES block between bars, and perhaps an id."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk
from seqassets.sources.files.text_stream import Block, TextStream, malformed, mask, open_text
from seqassets.sources.formats import suffix_of
from seqassets.sources.ranges import FileRange, line_ranges
from seqassets.sources.request import Request, match_key

_SAMPLE_BYTES = 1 << 16
_HEADER_WITHIN = 5
_HEADER = re.compile(r"\w*smiles\w*(\s.*)?", re.IGNORECASE)
# No SMILES holds these, so a line that has one in that place is delimited text or prose.
_FOREIGN = ',;"|`'
_MOLECULE = re.compile(r"(?=[A-Za-z[*])(Cl|Br|[BCNOPSFIbcnops*]|\[[^]]+\]|[-=#$:()/\\.%<>\d])+")


class _Start(NamedTuple):
    """What the first lines of a file show."""

    header: int
    """The line of the header, or 0."""
    titles: list[int]
    """Without a header, the lines above the first molecule."""
    names: list[str]
    """The columns after the SMILES, if there are several."""
    has_tabs: bool


def read(request: Request) -> Iterator[Chunk]:
    has_blocks = suffix_of(request.file.path) == ".cxsmiles"
    with open_text(request.file, request.range) as stream:
        text = stream.peek(_SAMPLE_BYTES).data.decode(errors="ignore")
        lines = enumerate(map(str.strip, text.split("\n")), 1)
        first = [(number, line) for number, line in lines if line and not line.startswith("#")]
        start = _start(stream, first)
        for block in stream.blocks():
            chunk = _parse(stream, block, start, has_blocks)
            has_blocks = "cx_block" in chunk.rows.schema.names
            yield chunk


def ranges(request: Request) -> Iterator[FileRange]:
    return line_ranges(request.file)


def _start(stream: TextStream, lines: list[tuple[int, str]]) -> _Start:
    """Titles may stand above a header, and molecules may not."""
    above = list(takewhile(lambda line: not _MOLECULE.fullmatch(line[1].split()[0]), lines))
    headers = (each for each in above[:_HEADER_WITHIN] if _HEADER.fullmatch(each[1]))
    header, words = next(headers, (0, ""))
    below = [(number, line) for number, line in lines if number > header][:50]
    _check_first_words(stream, [(number, line.split()) for number, line in below])
    has_tabs = "\t" in words
    names = [name.strip() for name in words.split("\t" if has_tabs else None)[1:]]
    # Where spaces divide the columns, the header's words may be one name, as an id's may.
    fitting = [line for _, line in below if len(line.split()) == len(names) + 1]
    distinct = set(map(match_key, names)) - {"smiles", ""}
    if len(distinct) < max(len(names), 2) or not (has_tabs or 2 * len(fitting) > len(below)):
        names = []
    elif "id" in distinct:
        names = ["id" if match_key(name) == "id" else name for name in names]
    else:
        names[0] = "id"
    has_titles = not header and len(above) <= min(_HEADER_WITHIN, len(lines) - 1)
    return _Start(header, [number for number, _ in above if has_titles], names, has_tabs)


def _check_first_words(stream: TextStream, lines: list[tuple[int, list[str]]]) -> None:
    odd = [(number, words) for number, words in lines if not _MOLECULE.fullmatch(words[0])]
    swapped = [number for number, words in odd if any(map(_MOLECULE.fullmatch, words[1:]))]
    if 2 * len(swapped) > len(lines):
        raise SeqassetsError(
            f"{stream.file.name}, line {swapped[0]} has its SMILES after something else. Set "
            "format: csv and delimiter:, and without a header names: [id, smiles]."
        )


def _parse(stream: TextStream, block: Block, start: _Start, has_blocks: bool) -> Chunk:
    lines = pc.utf8_trim_whitespace(block.lines())
    numbers = block.line + np.arange(len(lines))
    # A bond cannot come first, so "#" at the start of a line is always a comment.
    kept = mask(pc.not_equal(lines, "")) & ~mask(pc.starts_with(lines, "#"))
    kept &= numbers > start.header
    if not kept.all():
        lines, numbers = lines.filter(kept), numbers[kept]
    smiles, rest = _first_word(lines)
    columns = {"smiles": smiles, "id": rest}
    causes = np.zeros(len(lines), object)
    starts_with_bar = pc.starts_with(rest, "|")
    if has_blocks or starts_with_bar.true_count:
        parts = pc.extract_regex(rest, r"^(?P<block>\|[^|]*\|)\s*(?P<id>.*)$")
        ids = pc.if_else(starts_with_bar, pc.struct_field(parts, "id"), rest)
        columns["id"] = pc.if_else(pc.equal(ids, ""), None, ids)
        columns["cx_block"] = pc.struct_field(parts, "block")
        causes[mask(starts_with_bar) & mask(parts.is_null())] = (
            "the CXSMILES block has no closing bar"
        )
    if start.names:
        columns |= _cells(lines, columns["id"], start)
    causes[np.isin(numbers, start.titles)] = "a title, or not a SMILES"
    for character in _FOREIGN:
        if character.encode() in block.data:
            causes[mask(pc.match_substring(smiles, character))] = f"a SMILES has no {character}"
    bad = causes.astype(bool)
    skipped = [malformed(numbers[i], causes[i], lines[i].as_py()) for i in np.flatnonzero(bad)]
    rows = pa.record_batch(columns)
    return stream.chunk(rows.filter(~bad) if skipped else rows, numbers[~bad], skipped)


def _cells(lines: pa.StringArray, rest: pa.StringArray, start: _Start) -> dict[str, pa.Array]:
    """The columns after the SMILES. The last takes the rest of the line."""
    count = len(start.names)
    if start.has_tabs:
        # `rest` has lost the tabs of any empty cells at its start.
        after_tab = pc.struct_field(pc.extract_regex(lines, r"\t(?P<rest>.*)"), "rest")
        cells = pc.split_pattern(pc.coalesce(after_tab, rest), "\t", max_splits=count - 1)
    else:
        cells = pc.utf8_split_whitespace(rest, max_splits=count - 1)
    cells = pc.list_slice(cells, 0, count, return_fixed_size_list=True)
    columns = (pc.utf8_trim_whitespace(pc.list_element(cells, n)) for n in range(count))
    return {
        name: pc.if_else(pc.equal(column, ""), None, column)
        for name, column in zip(start.names, columns, strict=True)
    }


def _first_word(lines: pa.StringArray) -> tuple[pa.StringArray, pa.StringArray]:
    """Each line's first word, and the rest of it or null."""
    words = pc.utf8_split_whitespace(lines, max_splits=1)
    offsets = words.offsets.to_numpy()
    second = pa.array(offsets[:-1] + 1, mask=np.diff(offsets) < 2)
    return words.values.take(offsets[:-1]), words.values.take(second)
