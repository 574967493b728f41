"""The values that say which other row a row was set aside for."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api.columns import conversation_text, previews


def two_decimals(shares: Any) -> pa.Array:
    """Shares from 0 to 1 as text. They are rounded down, so that `1.00` means all."""
    hundredths = np.floor(np.asarray(shares) * 100 + 1e-9).astype(np.int64)
    return pa.array([f"{number / 100:.2f}" for number in range(101)]).take(hundredths)


def notes(words: list[Any], values: pa.Array) -> pa.Array:
    """For each of `values`: the words, each a string or an array, and then the value's start."""
    starts = previews(conversation_text(values, without=["system"]))
    return pc.binary_join_element_wise(*words, ": ", starts, "")
