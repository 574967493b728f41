"""FASTA files of proteins, DNA or RNA: a `>` line that names a sequence, and then its lines."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk, Skipped
from seqassets.sources.files.text_stream import Block, TextStream, malformed, mask, open_text
from seqassets.sources.request import Request

_HEADER = r"^>\s*(?P<id>\S*)\s*(?P<description>(?s:.*))"
# Besides letters, a sequence has * for a stop, and - or . for a gap in an alignment.
_FOREIGN = r"(?P<character>[^A-Za-z*.\-])"


def read(request: Request) -> Iterator[Chunk]:
    with open_text(request.file) as stream:
        for block in stream.blocks():
            if not block.last:
                # The last record may go on in the next block.
                cut = block.data.rfind(b"\n>") + 1
                stream.push_back(block.data[cut:])
                block = Block(block.data[:cut], block.line, last=False)
            yield _parse(stream, block)


def _parse(stream: TextStream, block: Block) -> Chunk:
    """The block ends where a record does."""
    lines = pc.utf8_trim_whitespace(block.lines())
    is_comment = mask(pc.starts_with(lines, ";")) | mask(pc.starts_with(lines, "#"))
    kept = np.flatnonzero(mask(pc.not_equal(lines, "")) & ~is_comment)
    lines = lines.take(kept)
    is_header = mask(pc.starts_with(lines, ">"))
    if len(lines) and not is_header[0]:
        raise SeqassetsError(
            f'{stream.file.name}, line {block.line + kept[0]}: "{lines[0].as_py()[:60]}" comes '
            "before any line that starts with >, so this is not FASTA. If the line is a title, "
            "start it with #. For bare sequences, one to a line, set format: text."
        )
    headers, numbers = lines.filter(is_header), block.line + kept[is_header]
    stream.check_sizes(np.diff(block.offsets[kept[is_header]], append=len(block.data)) - 1, numbers)

    # Without the headers, a record's first line moves up by as many places as it has above it.
    starts = np.append(np.flatnonzero(is_header), len(lines)) - np.arange(len(headers) + 1)
    wrapped = pa.ListArray.from_arrays(starts.astype(np.int32), lines.filter(~is_header))
    sequences = pc.binary_join(wrapped, "")
    good, foreign = mask(pc.ascii_is_alpha(sequences)), None
    if not good.all():
        sequences = pc.replace_substring_regex(sequences, r"[ \t]+", "")
        foreign = pc.struct_field(pc.extract_regex(sequences, _FOREIGN), "character")
        good = mask(foreign.is_null()) & mask(pc.not_equal(sequences, ""))
    skipped = [
        _set_aside(numbers[n], headers[n].as_py(), foreign and foreign[n].as_py())
        for n in np.flatnonzero(~good)
    ]
    names = pc.extract_regex(headers, _HEADER).flatten()
    columns = [*(pc.if_else(pc.equal(part, ""), None, part) for part in names), sequences]
    rows = pa.record_batch(columns, ["id", "description", "sequence"])
    return stream.chunk(rows.filter(good) if skipped else rows, numbers[good], skipped)


def _set_aside(line: int, header: str, foreign: str | None) -> Skipped:
    if foreign is None:
        return Skipped(int(line), "empty", f"no sequence: {header[:180]}", malformed=False)
    return malformed(line, f"a sequence has no {foreign!r}", header)
