import gzip
import json
import random
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.sparse.csgraph import connected_components

from seqassets import _text
from seqassets.engine.exchange import buckets
from seqassets.errors import SeqassetsError
from seqassets.stages.curation import minhash, near_dedupe
from seqassets.stages.curation.native_columns import native_column
from seqassets.store import sorted_files
from seqassets_tests.stages.curation import plain

STAGE = {"use": "near_dedupe", "column": "text"}


def page(seed, length=100):
    return [f"w{number}" for number in random.Random(seed).choices(range(10**6), k=length)]


def edited(words, seed, edits):
    chance, copy = random.Random(seed), list(words)
    for place in chance.sample(range(len(words)), edits):
        copy[place] = f"e{chance.random()}".replace(".", "")
    return copy


def write(lab, name, rows):
    texts = (" ".join(row) if isinstance(row, list) else row for row in rows)
    lab.write_rows(name, [{"id": number, "text": text} for number, text in enumerate(texts)])


def matches(lab):
    """By the number of each row that was dropped: its similarity, and the kept split and row."""
    query = "select line, value from rejects where reason = 'near_duplicate' order by line"
    form = re.compile(r"(\d\.\d\d) similar to (\w+) row (\d+): ")
    found = {
        row["line"] - 1: form.match(row["value"]) for row in lab.project.sql(query).to_pylist()
    }
    return {row: (float(parts[1]), parts[2], int(parts[3])) for row, parts in found.items()}


def check_against_every_pair(lab, sets, threshold):
    found = matches(lab)
    for row, (shown, _, kept) in found.items():
        exact = plain.jaccard(sets[row], sets[kept])
        assert kept < row and kept not in found and exact >= threshold
        assert shown == pytest.approx(exact - 0.005, abs=0.00501)
    expected = set(plain.dropped_by_every_pair(sets, threshold))
    assert len(expected) > 100
    assert len(expected - found.keys()) <= 0.02 * len(expected)


@pytest.mark.parametrize("threshold", [0.8, 0.5])
def test_real_pages_lose_only_true_near_duplicates_and_nearly_all(lab, data, threshold):
    path = data / "text/web/pages.jsonl.gz"
    source = {"path": str(path), "shard_rows": 200}
    lab.define(source, once={**STAGE, "threshold": threshold}).build(workers=1)
    texts = [json.loads(line)["text"] for line in gzip.decompress(path.read_bytes()).splitlines()]
    check_against_every_pair(lab, [plain.shingles(text) for text in texts], threshold)


def test_rows_and_reasons_are_the_same_for_any_shards_and_workers(lab):
    write(lab, "a.jsonl", [edited(page(n % 9), n, n % 4) for n in range(120)])
    results = []
    for shard_rows, workers in [(1000, 1), (7, 1), (50, 2)]:
        lab.define({"path": "a.jsonl", "shard_rows": shard_rows}, once=STAGE).build(workers=workers)
        results.append((lab.column("once", "id"), matches(lab)))
    assert 9 < len(results[0][0]) < 100
    assert results[0] == results[1] == results[2]


def test_groups_that_are_judged_apart_give_what_one_search_of_all_rows_gives(lab, monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_BYTES", 40_000)
    monkeypatch.setattr(sorted_files, "BLOCK_BYTES", 1024)
    monkeypatch.setattr(near_dedupe, "JUDGED_ROWS", 100)
    chance = random.Random(0)
    rows = [page(n, 400)[start : start + 104] for n in range(12) for start in range(0, 80, 4)]
    rows += [page(20)] * 3000 + [edited(page(21), n, n % 4) for n in range(200)]
    rows += [page(22, 120) + page(n, chance.randrange(15, 40)) for n in range(30, 700)]
    texts = [" ".join(row) for row in chance.sample(rows, len(rows))]
    write(lab, "a.jsonl", texts)
    lab.define({"path": "a.jsonl", "shard_rows": 1500}, once=STAGE).build(workers=1)
    batch, may_go = pa.record_batch({"text": texts}), np.ones(len(texts), np.bool_)
    like, _, is_partial = _text.kept_matches(native_column([batch], "text"), 5, 6, 0.8, may_go)
    expected = {row: kept for row, kept in enumerate(like) if kept != row}
    assert {row: found[2] for row, found in matches(lab).items()} == expected
    assert lab.version("once").counts["partly_compared"] == np.count_nonzero(is_partial) > 0


@pytest.mark.parametrize("action", ["drop", "mark"])
def test_an_inserted_row_rebuilds_only_the_shards_whose_decisions_change(lab, action):
    for number in range(5):
        write(lab, f"data/{number}.jsonl", [page(number), page(9) if number else page(8)])
    source = {"path": "data/*.jsonl", "shard_rows": 2}
    lab.define(source, once={**STAGE, "action": action}).build(workers=1)
    write(lab, "data/0.jsonl", [edited(page(3), 0, 1), page(0)])
    assert lab.build(workers=1)["once"] == [0, 3]


def test_a_long_value_is_cut_at_one_length_for_any_shards(lab):
    write(lab, "a.jsonl", [page(n) for n in (*range(12), 11)])
    for shard_rows in (100, 5):
        lab.define({"path": "a.jsonl", "shard_rows": shard_rows}, once=STAGE).build(workers=1)
        [value] = lab.project.sql("select value from rejects")["value"].to_pylist()
        assert value == f"1.00 similar to train row 11: {' '.join(page(11))}"[:200]


def test_a_chain_of_small_steps_is_not_joined(lab):
    words = page(0, 400)
    write(lab, "a.jsonl", [words[start : start + 104] for start in range(0, 60, 4)])
    lab.define("a.jsonl", once=STAGE).build()
    # A step of 8 words leaves 92 of 108 shingles, and one of 12 only 88 of 112.
    assert lab.column("once", "id") == [0, 3, 6, 9, 12]


def test_among_many_pages_of_one_template_the_copies_are_still_found(lab):
    template, chance = page(0, 120), random.Random(0)
    rows = [template + page(n, chance.randrange(5, 60)) for n in range(1, 900)]
    rows += [edited(row, n, 2) for n, row in enumerate(rows[:150])]
    write(lab, "a.jsonl", rows)
    lab.define("a.jsonl", once=STAGE).build(workers=1)
    check_against_every_pair(lab, [plain.shingles(row) for row in rows], 0.8)
    assert lab.version("once").counts["partly_compared"] > 0


def test_case_punctuation_and_spacing_do_not_count_but_digits_do(lab):
    rows = [
        "Ünïcode ΟΔΟΣ, twelve-plus 1",
        "ünïcode  οδος twelve plus 1!",
        "ünïcode οδος twelve plus 2",
    ]
    rows += ["今日は、晴れです", "今日 は晴れ です。", "!!!", "???", "", None]
    write(lab, "a.jsonl", rows)
    lab.define("a.jsonl", once=STAGE).build()
    assert lab.column("once", "id") == [0, 2, 3, 5, 6]
    assert lab.version("once").set_aside == {"near_duplicate": 2, "empty": 2}


@pytest.mark.parametrize("is_padded", [False, True])
def test_ids_are_words_and_padding_is_not(lab, is_padded):
    rows = [[*range(50)], [*range(50), 7], [*range(25, 75)], [3, 4], [3, 4], [4, 3]]
    columns = {"id": range(6), "input_ids": pa.array(rows, pa.list_(pa.int16()))}
    if is_padded:
        padded = [row + [n] * (60 - len(row)) for n, row in enumerate(rows)]
        columns["input_ids"] = pa.array(padded, pa.list_(pa.int32(), 60))
        columns["attention_mask"] = [[1] * len(row) + [0] * (60 - len(row)) for row in rows]
    pq.write_table(pa.table(columns), lab.folder / "a.parquet")
    source = {"path": "a.parquet", "shard_rows": 4}
    lab.define(source, once={**STAGE, "column": "input_ids"}).build()
    assert lab.column("once", "id") == [0, 2, 3, 5]


@pytest.mark.parametrize(
    ("settings", "train", "valid"),
    [
        ({}, [0], [0, 1]),
        ({"prefer": ["train"]}, [0, 1], [1]),
        ({"only_splits": ["train"]}, [0], [0, 1, 2]),
        ({"only_splits": ["valid"]}, [0, 1, 2], [0, 1]),
    ],
)
def test_held_out_rows_win_unless_told_otherwise(lab, settings, train, valid):
    write(lab, "train.jsonl", [page(0), page(1), edited(page(0), 0, 1)])
    write(lab, "valid.jsonl", [edited(page(1), 0, 1), page(2), edited(page(2), 0, 1)])
    source = {"path": {"train": "train.jsonl", "valid": "valid.jsonl"}, "shard_rows": 2}
    lab.define(source, once={**STAGE, **settings}).build()
    assert [lab.column("once", "id", split) for split in ("train", "valid")] == [train, valid]


def test_marked_clusters_keep_near_duplicates_in_one_split(lab):
    write(lab, "a.jsonl", [*(edited(page(n % 20, 200), n, 1) for n in range(60)), None])
    lab.define(
        {"path": "a.jsonl", "shard_rows": 16},
        marked={**STAGE, "action": "mark"},
        parts={"use": "split", "splits": {"train": 0.5, "valid": 0.5}, "group_by": "cluster"},
    ).build()
    clusters = lab.column("marked", "cluster")
    assert clusters[:60] == clusters[:20] * 3 and len(set(clusters)) == 21
    train, valid = (
        {n % 20 for n in lab.column("parts", "id", s) if n < 60} for s in ("train", "valid")
    )
    assert train and valid and not train & valid


def test_a_chain_that_swallows_every_row_cannot_be_split_until_the_threshold_rises(lab):
    lab.write_rows("a.jsonl", [{"bits": list(range(n, n + 9))} for n in range(4)])
    marked = {"use": "near_dedupe", "column": "bits", "ngram": 1, "action": "mark"}
    halves = {"use": "split", "method": "balanced", "group_by": "cluster"}
    halves |= {"splits": {"train": 0.5, "test": 0.5}}
    with pytest.raises(SeqassetsError, match=r"too few groups .* to test\..*raise its threshold"):
        lab.define("a.jsonl", marked=marked, halves=halves).build()
    lab.define("a.jsonl", marked=marked | {"threshold": 0.9}, halves=halves).build()
    assert lab.version("halves").split_rows == {"train": 2, "test": 2}


def test_marking_keeps_the_clusters_that_the_input_has(lab):
    lab.write_rows("a.jsonl", [{"text": "the same", "cluster": name} for name in "xy"])
    lab.define("a.jsonl", marked={"use": "near_dedupe", "column": "text", "action": "mark"}).build()
    assert lab.column("marked", "input_cluster") == ["x", "y"]
    assert len(set(lab.column("marked", "cluster"))) == 1


def test_clusters_are_the_connected_components_for_any_order_and_shards(lab):
    chance = random.Random(0)
    # Neighbours in a chain are alike, and rows that are two steps apart are not.
    rows = [page(n, 400)[start : start + 104] for n in range(12) for start in range(0, 80, 8)]
    rows = chance.sample(rows, 90) + rows[:5] * 20
    chance.shuffle(rows)
    write(lab, "a.jsonl", [" ".join(row) for row in rows])
    sets = [plain.shingles(row) for row in rows]
    alike = [[plain.jaccard(a, b) >= 0.8 for a in sets] for b in sets]
    count, expected = connected_components(np.array(alike))
    results = []
    for shard_rows in (1000, 17):
        source = {"path": "a.jsonl", "shard_rows": shard_rows}
        lab.define(source, marked={**STAGE, "action": "mark"}).build(workers=1)
        results.append(lab.column("marked", "cluster"))
    assert results[0] == results[1]
    assert 12 < count == len(set(results[0])) == len(set(zip(expected, results[0], strict=True)))


def test_an_appended_file_hashes_and_builds_only_its_own_rows(lab, monkeypatch):
    write(lab, "data/a.jsonl", [page(0), page(1), page(0), page(2)])
    lab.define({"path": "data/*.jsonl", "shard_rows": 2}, once=STAGE).build(workers=1)
    write(lab, "data/b.jsonl", [page(3), edited(page(2), 0, 1)])
    hashed, bands = [], minhash.bands

    def counted(rows, *settings):
        hashed.append(len(rows))
        return bands(rows, *settings)

    monkeypatch.setattr(minhash, "bands", counted)
    assert lab.build(workers=1)["once"] == [2]
    assert hashed == [2]
    assert lab.column("once", "id") == [0, 1, 3, 0]


@pytest.mark.parametrize("threshold", [0.8, 0.6, 0.9])
def test_bands_propose_nearly_every_pair_that_is_just_at_the_threshold(threshold):
    shared, pairs = round(100 * threshold), 3000
    own = (100 + shared) // 2
    rows = [[*range(n, n + own)] for k in range(pairs) for n in (100 * k, 100 * k + 100 - own)]
    bands = minhash.bands(
        pa.record_batch({"ids": rows}), minhash.Words("ids", threshold, "drop", 1)
    ).T
    assert (bands[::2] == bands[1::2]).any(axis=1).mean() > 0.987
    assert minhash.band_size(0.8) == 6


def test_a_column_of_another_kind_is_refused(lab):
    write(lab, "a.jsonl", [page(0)])
    with pytest.raises(SeqassetsError, match='conversations or lists of ids in the column "id"'):
        lab.define("a.jsonl", once={**STAGE, "column": "id"}).build()
