"""The reference files that the E2E challenge's scorer reads."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api import Batch, Output


def write_references(split: str, batches: Iterable[Batch], out: Output) -> None:
    """Any row may join any group, so a split's references are held in memory."""
    pairs = [(_lines(batch, "src_words", out), _lines(batch, "words", out)) for batch in batches]
    sources, texts = (pa.concat_arrays(column) for column in zip(*pairs, strict=True))
    groups = sources.dictionary_encode()
    numbers = groups.indices.to_numpy()
    offsets = np.concatenate([[0], np.cumsum(np.bincount(numbers))])
    gold = pa.LargeListArray.from_arrays(offsets, texts.take(np.argsort(numbers, kind="stable")))
    with out.file(f"{split}_gold").open("w", encoding="utf-8", newline="") as file:
        file.writelines("\n".join(group.as_py()) + "\n\n" for group in gold)
    with out.file(f"{split}_src").open("w", encoding="utf-8", newline="") as file:
        file.writelines(f"{source}\n" for source in groups.dictionary.to_pylist())
    out.count("sources", len(gold))


def _lines(batch: Batch, column: str, out: Output) -> pa.Array:
    joined = pc.binary_join(batch.rows[column].cast(pa.list_(pa.string())), " ")
    lines = pc.utf8_trim_whitespace(joined).fill_null("")
    # Either would shift every later reference into the wrong group.
    unfit = pc.match_substring_regex(lines, r"^$|[\r\n]")
    if unfit.true_count:
        out.refuse(
            batch.origins[pc.index(unfit, True).as_py()],
            f'"{column}" is blank or has a line break inside, and a reference is one line. '
            "Correct the source, or filter such rows out.",
        )
    return lines.cast(pa.large_string())
