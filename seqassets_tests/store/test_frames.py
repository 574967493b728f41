import numpy as np
import pyarrow as pa
import pytest

from seqassets.store.storage.frames import BadFrames, pack, unpack_all


def test_token_ids_pack_smaller_than_zstandard_alone_makes_them(tmp_path):
    ids = (np.random.default_rng(0).zipf(1.1, 400_000) % 150_000).astype(np.int32).tobytes()
    plain, packed = tmp_path / "plain", tmp_path / "packed"
    plain.write_bytes(ids)
    for cuts in ([3, 4, 8, 1002], []):
        pack(plain, packed, cuts)
        content = packed.read_bytes()
        assert unpack_all(content) == ids
    assert len(content) < 0.95 * len(pa.Codec("zstd", 3).compress(ids))
    for damaged in (content[:-1], content[:-9] + bytes(9), content[:500] + b"??" + content[502:]):
        with pytest.raises(BadFrames):
            unpack_all(damaged)
