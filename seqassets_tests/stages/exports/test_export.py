import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqassets import SeqassetsError
from seqassets_tests.stages.words.steps import TOKENS, VOCAB, WORDS, matrix, packed

SPLITS = ("train", "valid")


def export(lab, **settings):
    lab.write("train.txt", "".join(f"{'a ' * (n % 4)}w{n}\n" for n in range(25)))
    lab.write("valid.txt", "w3 a\nz\n")
    lab.define(
        {"path": {split: f"{split}.txt" for split in SPLITS}, "shard_rows": 2},
        words=WORDS,
        vocab=VOCAB,
        tokens=TOKENS,
        rows=packed("pad", 8),
        files={"use": "export", **settings},
    ).build()
    return lab.store / "p/files"


def export_records(lab, records, **settings):
    lab.write("a.jsonl", "\n".join(map(json.dumps, records)))
    lab.define("a.jsonl", files={"use": "export", **settings}).build()
    return lab.asset("files").path


def assert_as_datatrove_writes(folder, split, rows, token_size, scratch):
    from datatrove.pipeline.tokens.megatron_tokenizer import MegatronTokenizedFile

    peer = MegatronTokenizedFile(str(scratch), split, token_size=token_size)
    for ids in rows:
        peer.write(ids)
    peer.close()
    for name in (f"{split}.bin", f"{split}.idx"):
        assert (folder / name).read_bytes() == (scratch / name).read_bytes()


def test_load_dataset_opens_parquet(lab, tmp_path):
    from datasets import load_dataset

    folder = export(lab, format="parquet")
    loaded = load_dataset(str(folder), cache_dir=tmp_path / "cache")
    assert list(loaded) == list(SPLITS)
    for split in SPLITS:
        assert loaded[split].to_list() == lab.asset("rows").arrow(split).to_pylist()
    assert "vocab_size: 30" in (folder / "README.md").read_text()


def test_a_file_that_sorts_first_renumbers_the_others_without_writing_them_again(lab, tmp_path):
    for n in range(1, 7):
        lab.write_rows(f"data/{n}.jsonl", [{"n": n}])
    lab.define("data/*.jsonl", files={"use": "export", "format": "parquet"}).build()
    for asset in ("raw", "files"):
        lab.project.push(f"p/{asset}", str(tmp_path / asset))
    lab.write_rows("data/0.jsonl", [{"n": 0}])
    # The last shard also holds the card.
    assert lab.build()["files"] == [0, 6]
    paths = sorted(lab.asset("files").path.glob("train/*"))
    assert [path.name for path in paths] == [f"0000{n}.parquet" for n in range(7)]
    assert [pq.read_table(path)["n"].to_pylist() for path in paths] == [[n] for n in range(7)]
    for asset in ("raw", "files"):
        sent = lab.project.push(f"p/{asset}", str(tmp_path / asset))["sent"]
        assert sum(name.endswith(".parquet") for name in sent) == 1
        paths = sorted((tmp_path / asset).rglob("*.parquet"))
        assert [pq.read_table(path)["n"].to_pylist() for path in paths] == [[n] for n in range(7)]


@pytest.mark.parametrize("format", ["jsonl", "csv", "npy", "megatron"])
def test_a_split_that_only_moves_is_not_written_again(lab, format):
    for name in ("a1", "b", "c"):
        lab.write_rows(f"{name}.jsonl", [{"input_ids": list(name[0].encode())}])
    source = {"path": {"train": "a*.jsonl", "valid": "b.jsonl", "test": "c.jsonl"}}
    lab.define(source, files={"use": "export", "format": format}).build()
    before = {shard.manifest.fingerprint for shard in lab.version("files").shards}
    lab.write_rows("a0.jsonl", [{"input_ids": [1]}])
    lab.build()
    assert lab.version("files").shards[2].manifest.fingerprint in before


def test_npy_has_every_column_of_numbers(lab):
    folder = export(lab, format="npy")
    for split in SPLITS:
        arrays = {path.stem: np.load(path, mmap_mode="r") for path in (folder / split).iterdir()}
        assert set(arrays) == {"input_ids", "attention_mask", "length"}
        for name, array in arrays.items():
            assert np.array_equal(array, matrix(lab, "rows", name, split))


def test_megatron_leaves_out_padding_and_equals_datatroves_files(lab, tmp_path):
    folder = export(lab, format="megatron")
    for split in SPLITS:
        rows = lab.column("tokens", "input_ids", split)
        assert_as_datatrove_writes(folder, split, rows, 2, tmp_path)


def test_megatron_has_int32_where_the_vocabulary_may_be_large(lab, tmp_path):
    rows = [[70_000, 1], [], [5]]
    folder = export_records(lab, [{"input_ids": ids} for ids in rows], format="megatron")
    assert_as_datatrove_writes(folder, "train", rows, 4, tmp_path)


@pytest.mark.parametrize(
    ("format", "second", "message"),
    [
        ("npy", {"input_ids": [1]}, '"input_ids" does not have the 2 items'),
        ("npy", {"input_ids": [1, None]}, '"input_ids" has a null'),
        ("megatron", {"input_ids": [1, -1]}, "The id -1 is not from 0"),
        ("references", {"words": ["a", "\n", "b"]}, '"words" is blank or has a line break'),
    ],
)
def test_a_row_that_the_format_cannot_hold_is_named(lab, format, second, message):
    first = {"input_ids": [1, 2], "words": ["a"], "src_words": ["b"]}
    with pytest.raises(SeqassetsError, match=f"a.jsonl, line 2: {message}"):
        export_records(lab, [first, first | second], format=format)


@pytest.mark.parametrize(
    ("column", "harmless", "hiding"),
    [
        ("labels", [-100, 6, -100], [-100, -100, -100]),
        ("labels", [5, 6, 0], [9]),
        ("completion_mask", [1, 1, 0], [1, 0, 0]),
    ],
)
def test_megatron_asks_before_it_learns_from_masked_ids(lab, tmp_path, column, harmless, hiding):
    row = {"input_ids": [5, 6, 0], "attention_mask": [1, 1, 0]}
    records = [row | {column: harmless}, row | {column: hiding}]
    export_records(lab, records[:1], format="megatron")
    with pytest.raises(SeqassetsError, match=rf'line 2: "{column}".*`columns: \[input_ids\]`'):
        export_records(lab, records, format="megatron")
    folder = export_records(lab, records, format="megatron", columns=["input_ids"])
    assert_as_datatrove_writes(folder, "train", [[5, 6]] * 2, 4, tmp_path)


def test_npy_has_nan_for_missing_labels_and_one_type_in_every_split(lab):
    columns = {
        "active": pa.array([1, None, 0], pa.int8()),
        "toxic": [True, False, None],
        "logp": pa.array([None, 1.5, 2], pa.float32()),
        "tasks": [None, [1, None], [0, 1]],
        "count": [1, 2, 3],
    }
    pq.write_table(pa.table(columns), lab.folder / "train.parquet")
    pq.write_table(pa.table(columns)[:1], lab.folder / "test.parquet")
    source = {"path": {name: f"{name}.parquet" for name in ("train", "test")}, "shard_rows": 1}
    lab.define(source, files={"use": "export", "format": "npy"}).build()
    folder, nan = lab.asset("files").path, np.nan
    expected = {
        "active": np.array([1, nan, 0]),
        "toxic": np.array([1, 0, nan]),
        "logp": np.array([nan, 1.5, 2], np.float32),
        "tasks": np.array([[nan, nan], [1, nan], [0, 1]]),
        "count": np.array([1, 2, 3]),
    }
    for name, array in expected.items():
        np.testing.assert_array_equal(np.load(folder / f"train/{name}.npy"), array, strict=True)
        np.testing.assert_array_equal(np.load(folder / f"test/{name}.npy"), array[:1], strict=True)
    with pytest.raises(SeqassetsError, match=rf"line 2: .*would round {2**53 + 1}"):
        export_records(lab, [{"id": None}, {"id": 2**53 + 1}], format="npy")
