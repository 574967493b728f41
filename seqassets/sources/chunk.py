"""What every reader yields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


@dataclass(frozen=True)
class Skipped:
    """A record of a source file that gave no row."""

    line: int
    reason: str
    value: str
    malformed: bool = True
    """Whether it counts towards `max_bad_rows`. A record that is merely empty does not."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one file, with the records between them that gave none."""

    rows: pa.RecordBatch
    lines: NDArray[np.int64]
    """The line on which each row starts, from 1; in a file without lines, the record's number."""
    skipped: Sequence[Skipped] = ()
    warnings: Sequence[str] = ()
    position: int = 0
    """How many of the file's bytes on disk have been read, for progress."""
    name_lists: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By key, the lists of names that this chunk's rows and later ones refer to."""
    split: str | None = None
    """The split of these rows, where it is not the file's, as for a folder inside an archive."""
    is_tidy: bool = False
    """Whether Arrow parsed these rows, with no work in Python for each."""
