import numpy as np
import pyarrow as pa
import pytest
from xxhash import xxh3_128_digest

from seqassets.columns.row_hashes import row_hashes


@pytest.mark.parametrize("seed", [0, 1, 42, 2**32 + 5, 2**64 - 1, 2**70 + 3, -1])
def test_values_of_every_length_have_the_reference_library_s_hash(seed):
    rng = np.random.default_rng(0)
    values = [rng.bytes(size) for size in rng.permutation(300).repeat(5)]
    found = row_hashes(pa.record_batch({"v": [b"before", *values]}).slice(1), ["v"], seed)
    assert [row.tobytes() for row in found] == [xxh3_128_digest(value, seed) for value in values]
