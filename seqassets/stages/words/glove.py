"""Reading GloVe's text format: on each line a word, and then its numbers."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.stage_api import SeqassetsError, read_lines
from seqassets.stage_api.columns import Numbers

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# word2vec and fastText put the number of words and the width first.
_HEADER = re.compile(r"\d+ \d+")


def read_glove(
    path: Path, name: str, words: Sequence[str]
) -> tuple[int, dict[str, NDArray[np.float32]]]:
    """The file's width, and the vector of each of these words that it has."""
    wanted, width, vectors = pa.array(words, pa.string()), 0, {}
    for lines, numbers in _blocks(path, name):
        spaces = pc.count_substring(lines, " ").to_numpy()
        if not (width := width or int(spaces[0])):
            raise _bad_line(name, numbers[0], "has no spaces between its fields")
        # Only the lines that are wanted or that look odd are taken apart.
        first_fields = pc.list_element(pc.split_pattern(lines, " ", max_splits=1), 0)
        for index in np.flatnonzero(np.asarray(pc.is_in(first_fields, wanted)) | (spaces != width)):
            word, vector = _parse(lines[index].as_py(), width, name, numbers[index])
            vectors[word] = vector
    if not width:
        raise SeqassetsError(f"{name} holds no vectors. Set path: to a GloVe text file.")
    return width, {word: vectors[word] for word in words if word in vectors}


def _blocks(path: Path, name: str) -> Iterator[tuple[pa.Array, Numbers]]:
    for lines, numbers in read_lines(path, name):
        lines = pc.ascii_rtrim(lines, " \t\n")
        if len(lines) and numbers[0] == 1 and _HEADER.fullmatch(lines[0].as_py()):
            lines, numbers = lines[1:], numbers[1:]
        if len(lines):
            yield lines, numbers


def _parse(line: str, width: int, name: str, number: int) -> tuple[str, NDArray[np.float32]]:
    word, *fields = line.rsplit(" ", width)
    # A word may hold spaces, as ". . ." does, but one that ends in a number is a longer vector.
    is_longer = " " in word and _NUMBER.fullmatch(word.rpartition(" ")[2])
    if len(fields) < width or is_longer:
        cause = f"has {line.count(' ')} numbers, but the first has {width}"
        raise _bad_line(name, number, cause)
    if wrong := [field for field in fields if not _NUMBER.fullmatch(field)]:
        raise _bad_line(name, number, f'has "{wrong[0][:40]}" in place of a number')
    return word, np.array(fields, np.float32)


def _bad_line(name: str, number: int, cause: str) -> SeqassetsError:
    return SeqassetsError(
        f"{name}, line {number} {cause}. Each line must be a word and then equally many numbers, "
        "with single spaces between them. Mend the file, or download it again."
    )
