"""The hashes are of what Diffusion-LM's own code gives with `src1_valid.txt` as training split."""

import json
from hashlib import sha256

import pytest

from seqassets_tests.stages.words.steps import TOKENS, matrix, packed

HASHES = {
    "vocab": "5d0643949d8f5597755bf2ea952d9cbd8d8d6627b25277887017b1c24a91eedb",
    "block": "47f0c283d85887d918385619bdb9d03fe9f90f4b60845d79b9de456453de31f2",
    "pad": "fcc0eebb750dec2ccf4e46baa2020a4f8064df87567e6c867aef9931edb95e9f",
    "pair_vocab": "78f11b680700b68360c8c5e2bb70a0ad1487f6ba89f59f07e326ce3a028f43f9",
    "input_ids": "11e38c2b3397f8733072a71a45c6fa1293587340095fa3054859ec288efd78eb",
    "src_ids": "7b1bdb0c2c598922fa560370738094daf4de360f7685259caf8e750ee8401c75",
    "src_mask": "62c7ae51b05c1dfa7ffa1f7a3adf7b3af8391a741845a68b93c833715df91fd6",
    "gold": "7e48201d5b98f075443b54eb2ef8cc7d6514bc896da534a32e6b5b818cb82ad4",
    "src": "bf6d4080fd8d05de5674edfe58bc312529f859e239cc499c53e07635c0dbfdd7",
}


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("shard_rows", [100_000, 700])
def test_e2e_gives_the_originals_results(lab, data, shard_rows, workers):
    words = {"use": "split_words", "column": "text", "input": "raw"}
    lab.define(
        {"path": str(data / "text/e2e/src1_valid.txt"), "format": "e2e", "shard_rows": shard_rows},
        words=words,
        vocab={"use": "vocab"},
        tokens=TOKENS,
        blocks=packed("block", 64),
        padded=packed("pad", 64) | {"input": "tokens"},
        pairs=words | {"source_column": "source"},
        scoring={"use": "export", "format": "references"},
        pair_vocab={"use": "vocab"},
        pair_tokens=TOKENS | {"vocab": "pair_vocab"},
        pair_rows=packed("pad", 64),
    ).build(workers=workers)
    found = {
        **{
            name: (lab.asset(name).path / "vocab.json").read_bytes()
            for name in ("vocab", "pair_vocab")
        },
        **{
            name: (lab.asset("scoring").path / f"train_{name}").read_bytes()
            for name in ("gold", "src")
        },
        **{name: matrix(lab, "pair_rows", name) for name in ("input_ids", "src_ids", "src_mask")},
        "block": matrix(lab, "blocks"),
        "pad": matrix(lab, "padded"),
    }
    assert {name: sha256(content).hexdigest() for name, content in found.items()} == HASHES
    assert json.loads(found["vocab"])["\n"] == 20
    assert lab.version("words").counts == {"words": 120_997}
    assert lab.version("vocab").counts == {"distinct": 1115, "size": 318}
    assert lab.version("blocks").counts == {"dropped_ids": 37}
    assert lab.version("padded").counts == {"truncated": 4}
    assert lab.version("scoring").counts["sources"] == 547
    assert lab.asset("blocks").vocab_size == 318
