"""SMILES files: a molecule, perhaps a CXSMILES block between bars, and perhaps an id."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk
from seqassets.sources.files.line_ranges import line_ranges
from seqassets.sources.files.text_stream import Block, TextStream, malformed, mask, open_text
from seqassets.sources.formats import suffix_of
from seqassets.sources.ranges import FileRange
from seqassets.sources.request import Request

_SAMPLE_BYTES = 1 << 16
_HEADER_WITHIN = 5
_HEADER = re.compile(r"\w*smiles\w*(\s.*)?", re.IGNORECASE)
# No SMILES holds these, so a line that has one in that place is delimited text or prose.
_FOREIGN = ',;"|`'
_MOLECULE = re.compile(r"(?=[A-Za-z[*])(Cl|Br|[BCNOPSFIbcnops*]|\[[^]]+\]|[-=#$:()/\\.%<>\d])+")


def read(request: Request) -> Iterator[Chunk]:
    has_blocks = suffix_of(request.file.path) == ".cxsmiles"
    with open_text(request.file, request.range) as stream:
        text = stream.peek(_SAMPLE_BYTES).data.decode(errors="ignore")
        lines = enumerate(map(str.strip, text.split("\n")), 1)
        first = [(number, line) for number, line in lines if line and not line.startswith("#")]
        header = _header_line(stream, first[:_HEADER_WITHIN])
        _check_first_words(stream, [(n, line.split()) for n, line in first if n > header][:50])
        for block in stream.blocks():
            chunk = _parse(stream, block, header, has_blocks)
            has_blocks = "cx_block" in chunk.rows.schema.names
            yield chunk


def ranges(request: Request) -> Iterator[FileRange]:
    return line_ranges(request.file)


def _header_line(stream: TextStream, lines: list[tuple[int, str]]) -> int:
    """The line of the header, or 0. Titles may stand above it, and molecules may not."""
    for number, line in lines:
        if _MOLECULE.fullmatch(line.split()[0]):
            break
        if _HEADER.fullmatch(line):
            if len(line.split("\t" if "\t" in line else None)) > 2:
                stream.warnings.append(
                    f"{stream.file.name} has more than two columns, and id holds all but the "
                    "first. Set format: csv and delimiter: to read them apart."
                )
            return number
    return 0


def _check_first_words(stream: TextStream, lines: list[tuple[int, list[str]]]) -> None:
    odd = [(number, words) for number, words in lines if not _MOLECULE.fullmatch(words[0])]
    swapped = [number for number, words in odd if any(map(_MOLECULE.fullmatch, words[1:]))]
    if 2 * len(swapped) > len(lines):
        raise SeqassetsError(
            f"{stream.file.name}, line {swapped[0]} has its SMILES after something else. Set "
            "format: csv and delimiter:, and without a header names: [id, smiles]."
        )
    if odd and odd[0] == lines[0] and not set(_FOREIGN) & set(word := odd[0][1][0]):
        stream.warnings.append(
            f'{stream.file.name}, line {odd[0][0]}: "{word[:60]}" does not look like a SMILES, '
            "and was read as one. If the line is a title, start it with #."
        )


def _parse(stream: TextStream, block: Block, header: int, has_blocks: bool) -> Chunk:
    lines = pc.utf8_trim_whitespace(block.lines())
    numbers = block.line + np.arange(len(lines))
    # A bond cannot come first, so "#" at the start of a line is always a comment.
    kept = mask(pc.not_equal(lines, "")) & ~mask(pc.starts_with(lines, "#")) & (numbers > header)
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
    for character in _FOREIGN:
        if character.encode() in block.data:
            causes[mask(pc.match_substring(smiles, character))] = f"a SMILES has no {character}"
    bad = causes.astype(bool)
    skipped = [malformed(numbers[i], causes[i], lines[i].as_py()) for i in np.flatnonzero(bad)]
    rows = pa.record_batch(columns)
    return stream.chunk(rows.filter(~bad) if skipped else rows, numbers[~bad], skipped)


def _first_word(lines: pa.StringArray) -> tuple[pa.StringArray, pa.StringArray]:
    """Each line's first word, and the rest of it or null."""
    words = pc.utf8_split_whitespace(lines, max_splits=1)
    offsets = words.offsets.to_numpy()
    second = pa.array(offsets[:-1] + 1, mask=np.diff(offsets) < 2)
    return words.values.take(offsets[:-1]), words.values.take(second)
