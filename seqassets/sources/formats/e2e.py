"""The E2E corpus as Diffusion-LM keeps it: lines of `source||text`."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.sources.chunk import Chunk
from seqassets.sources.files.text_stream import malformed, open_text
from seqassets.sources.request import Request


def read(request: Request) -> Iterator[Chunk]:
    with open_text(request.file) as stream:
        for block in stream.blocks():
            # The line end stays: it becomes a token that Diffusion-LM's evaluation looks for.
            lines, numbers = block.filled_lines()
            bars = pc.count_substring(lines, "||").to_numpy()
            # Three bars can be cut in two places.
            bars = bars + pc.count_substring(lines, "|||").to_numpy()
            skipped = [
                malformed(numbers[n], f"expected one ||, found {bars[n]}", lines[n].as_py())
                for n in np.flatnonzero(bars != 1)
            ]
            halves = pc.split_pattern(lines.filter(bars == 1), "||")
            columns = {"source": pc.list_element(halves, 0), "text": pc.list_element(halves, 1)}
            yield stream.chunk(pa.record_batch(columns), numbers[bars == 1], skipped)
