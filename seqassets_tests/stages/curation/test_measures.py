"""`tanimoto` and `cosine` against brute force, and the leakage check that follows a measure."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rdkit import Chem, DataStructs
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
from scipy.sparse.csgraph import connected_components

from seqassets.engine.checks.checker import Checker
from seqassets.engine.exchange import for_checks
from seqassets.errors import SeqassetsError
from seqassets.stages.curation import cosine, drop_rule, tiles
from seqassets_tests.stages.curation import plain
from seqassets_tests.stages.curation.test_near_dedupe import edited, matches, page, write

SPLIT = {"use": "split", "method": "balanced", "splits": {"train": 0.8, "test": 0.2}}
BY_CLUSTER = SPLIT | {"group_by": "cluster"}
VECTORS = {"use": "near_dedupe", "column": "vector", "threshold": 0.9}
SMILES = {"use": "near_dedupe", "column": "smiles", "measure": "tanimoto"}


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "_ONE_BLOCK_ROWS", 100)
    monkeypatch.setattr(tiles, "STEP_ROWS", 50)
    monkeypatch.setattr(tiles, "_HOSTS_IN_MEMORY", 100)
    monkeypatch.setattr(tiles, "_LISTED_PAIRS", {"drop": 2, "mark": 0})
    monkeypatch.setattr(drop_rule, "_BLOCK_ROWS", 64)


def leakage(lab, stage):
    return next(r for r in Checker(lab.graph, lab.version(stage)).run() if r.name == "leakage")


def check_highest(message, scores):
    """`scores` has a row for each of test, and a column for each of train."""
    said = re.search(r"across splits is ([\d.]+), of test row (\d+) to train row (\d+)", message)
    assert float(said[1]) == pytest.approx(scores.max() - 0.0005, abs=0.00051)
    assert scores[int(said[2]), int(said[3])] == pytest.approx(scores.max(), abs=1e-6)


def check_components(clusters, are_alike):
    count, expected = connected_components(are_alike)
    assert 1 < count < len(clusters)
    assert count == len(set(clusters)) == len(set(zip(expected, clusters, strict=True)))


def kept_by_every_pair(are_alike, may_go=lambda row: True):
    kept = []
    for row, own in enumerate(are_alike):
        if not (may_go(row) and own[kept].any()):
            kept.append(row)
    return kept


def rdkit_scores(smiles):
    generator = GetMorganGenerator(radius=2, fpSize=2048)
    prints = [generator.GetFingerprint(Chem.MolFromSmiles(each)) for each in smiles]
    return np.array([DataStructs.BulkTanimotoSimilarity(each, prints) for each in prints])


def families(count, sizes, spread, width=24):
    """Vectors of any length around some centres, shuffled, with exact copies among them."""
    chance = np.random.default_rng(0)
    centres = np.repeat(chance.normal(size=(count, width)), np.resize(sizes, count), axis=0)
    vectors = centres + spread * chance.normal(size=centres.shape)
    vectors *= chance.uniform(0.1, 9, (len(vectors), 1))
    copies = vectors[chance.integers(len(vectors), size=len(vectors) // 10)]
    return chance.permutation(np.concatenate([vectors, copies])).astype(np.float32)


def write_vectors(lab, name, vectors, first=0):
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    table = pa.table({"id": np.arange(len(vectors)) + first, "vector": lists})
    pq.write_table(table, lab.folder / name)


def cosines(vectors):
    units = vectors / np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
    return units @ units.T


def test_no_test_molecule_of_bbbp_is_like_a_training_one(lab, data):
    source = {"path": str(data / "molecules/moleculenet/bbbp.csv"), "shard_rows": 800}
    lab.define(source, marked=SMILES | {"action": "mark"}, parts=BY_CLUSTER).build(workers=1)
    train, test = (lab.rows("p/parts", split) for split in ("train", "test"))
    scores = rdkit_scores([row["smiles"] for row in train + test])
    across = scores[len(train) :, : len(train)]
    assert len(test) > 390 and across.max() < 0.6
    clusters = [row["cluster"] for row in train + test]
    check_components(clusters, scores >= 0.6)
    share = np.unique(clusters, return_counts=True)[1].max() / lab.version("raw").rows
    figures = lab.version("marked").shards[0].manifest.measures
    assert figures == {"largest_cluster_share": round(share, 4)}
    found = leakage(lab, "parts")
    assert found.passed and '"smiles" by the Tanimoto' in found.message
    check_highest(found.message, across)


def test_smiles_and_their_fingerprints_lose_the_rows_that_rdkit_would(lab, small_tiles):
    smiles = [f"{'C' * n}{ring}{end}" for n in range(1, 9) for ring in ("c1ccccc1", "C1CCNCC1")
              for end in ("O", "N", "Cl", "C(=O)O", "CCO", "OC", "C#N", "S(=O)(=O)N")]  # fmt: skip
    lab.write_rows("a.jsonl", [{"smiles": each} for each in [*smiles, "C1CC", None]])
    lab.define(
        {"path": "a.jsonl", "shard_rows": 50},
        once=SMILES,
        prints={"use": "fingerprint", "column": "smiles", "input": "raw"},
        again={"use": "near_dedupe", "column": "fingerprint"},
    ).build(workers=1)
    expected = [smiles[row] for row in kept_by_every_pair(rdkit_scores(smiles) >= 0.6)]
    assert lab.column("once", "smiles") == lab.column("again", "smiles") == expected
    gone = {"near_duplicate": len(smiles) - len(expected), "invalid_smiles": 1, "empty": 1}
    assert lab.version("once").set_aside == gone


def test_crowds_of_vectors_lose_the_rows_that_brute_force_would(lab, small_tiles):
    vectors = families(30, [1, 2, 60, 5, 20], 0.38)
    rows = [{"id": number, "vector": each} for number, each in enumerate(vectors.tolist())]
    lab.write_rows("a.jsonl", rows)
    scores, results = cosines(vectors), []
    for shard_rows in (1000, 130):
        lab.define({"path": "a.jsonl", "shard_rows": shard_rows}, once=VECTORS).build(workers=1)
        results.append(matches(lab))
    assert lab.column("once", "id") == (kept := kept_by_every_pair(scores >= 0.9))
    assert results[0] == results[1] and len(results[0]) > 200
    for row, (shown, _, other) in results[0].items():
        assert other in kept and other < row
        assert shown == pytest.approx(scores[row, other] - 0.005, abs=0.00501) and shown >= 0.9


def test_a_split_that_may_lose_no_rows_still_takes_its_copies_from_later_ones(lab, small_tiles):
    vectors = families(6, [50], 0.38)[:300]
    vectors[100:200] = vectors[:100]
    for number, split in enumerate(["test", "valid", "train"]):
        write_vectors(lab, f"{split}.parquet", vectors[100 * number :][:100], 100 * number)
    source = {"path": {split: f"{split}.parquet" for split in ("train", "valid", "test")}}
    lab.define(source, once=VECTORS | {"only_splits": ["test", "train"]}).build(workers=1)
    kept = [row for split in ("test", "valid", "train") for row in lab.column("once", "id", split)]
    assert kept == kept_by_every_pair(cosines(vectors) >= 0.9, lambda row: row // 100 != 1)


def test_vectors_without_a_direction_stay_and_copies_go_at_a_threshold_of_1(lab):
    some = np.random.default_rng(0).normal(size=(40, 300))
    rows = [*some.tolist(), *(3 * some).tolist(), [0.0] * 300, [0.0] * 300, None]
    lab.write_rows("a.jsonl", [{"id": n, "vector": row} for n, row in enumerate(rows)])
    source = {"path": "a.jsonl", "shard_rows": 41}
    lab.define(source, once=VECTORS | {"threshold": 1}).build(workers=1)
    assert lab.column("once", "id") == [*range(40), 80, 81]


@pytest.mark.usefixtures("either_store")
def test_no_test_vector_is_like_a_training_one(lab, small_tiles, monkeypatch):
    monkeypatch.setattr(for_checks, "_IN_MEMORY_ROWS", 2000)
    write_vectors(lab, "a.parquet", vectors := families(100, [1, 2, 12, 5], 0.33))
    source = {"path": "a.parquet", "shard_rows": 200}
    lab.define(source, marked=VECTORS | {"action": "mark"}, parts=BY_CLUSTER).build(workers=1)
    check_components(lab.column("marked", "cluster"), (scores := cosines(vectors)) >= 0.9)
    across = scores[np.ix_(lab.column("parts", "id", "test"), lab.column("parts", "id"))]
    assert across.max() < 0.9
    check_highest(leakage(lab, "parts").message, across)


def test_an_index_finds_as_many_pairs_as_it_reports(lab, monkeypatch):
    monkeypatch.setattr(cosine, "EXACT_ROWS", 1000)
    monkeypatch.setattr(cosine, "_TUNING_ROWS", 1500)
    monkeypatch.setattr(cosine, "_RECALL_ROWS", 1500)
    write_vectors(lab, "a.parquet", vectors := families(2000, [2], 0.3))
    halves = {"use": "split", "splits": {"train": 0.5, "test": 0.5}, "checks": {"leakage": "warn"}}
    source = {"path": "a.parquet", "shard_rows": 2500}
    lab.define(source, marked=VECTORS | {"action": "mark"}, parts=halves).build(workers=1)
    scores, clusters = cosines(vectors), np.array(lab.column("marked", "cluster"))
    rows, others = np.nonzero(np.triu((scores >= 0.9) & (scores < 0.99999)))
    recall = np.mean(clusters[rows] == clusters[others])
    figures = lab.version("marked").shards[0].manifest.measures
    assert recall >= 0.995 and figures["recall"] == pytest.approx(recall, abs=0.004)
    assert figures["recall_pairs"] == pytest.approx(2 * len(rows) * 1500 / len(vectors), rel=0.1)
    assert any("Its recall is" in line for line in lab.said)
    across = scores[np.ix_(lab.column("parts", "id", "test"), lab.column("parts", "id"))]
    said = re.search(r"([\d,]+) of the [\d,]+ rows of test are at", leakage(lab, "parts").message)
    assert 0.99 <= int(said[1].replace(",", "")) / (across.max(axis=1) >= 0.9).sum() <= 1


@pytest.mark.parametrize("most_visited", [0.25, 0.01])
def test_an_index_that_misses_the_sample_s_pairs_is_widened_or_given_up(
    lab, monkeypatch, most_visited
):
    monkeypatch.setattr(cosine, "EXACT_ROWS", 1000)
    monkeypatch.setattr(cosine, "_TUNING_ROWS", 1000)
    monkeypatch.setattr(cosine, "_MOST_VISITED", most_visited)
    # The tuning errs, and a crowd in one cell has nearly all of the pairs.
    monkeypatch.setattr(cosine, "_visits_needed", lambda *_: np.ones(1, np.int64))
    crowd = 1 + np.random.default_rng(1).normal(0, 0.001, (400, 24))
    crowd[:, 0] += np.linspace(0, 0.3, 400)
    vectors = np.concatenate([families(1500, [2], 0.3), crowd.astype(np.float32)])
    write_vectors(lab, "a.parquet", vectors)
    lab.define("a.parquet", marked=VECTORS | {"action": "mark"}).build(workers=1)
    clusters = np.array(lab.column("marked", "cluster"))
    rows, others = np.nonzero(np.triu(cosines(vectors[:-400]) >= 0.9, 1))
    is_indexed = "recall" in lab.version("marked").shards[0].manifest.measures
    assert is_indexed == (most_visited == 0.25)
    assert np.mean(clusters[rows] == clusters[others]) >= (0.995 if is_indexed else 1)


def test_columns_with_nothing_to_compare_build(lab):
    rows = [{"smiles": "?", "vector": [0.0, 0.0], "none": None}] * 2
    paths = {split: str(lab.write_rows(f"{split}.jsonl", rows)) for split in ("train", "test")}
    marking = {"action": "mark", "input": "raw"}
    lab.define(
        {"path": paths},
        molecules=SMILES | {"only_splits": ["test"]},
        vectors=VECTORS | marking,
        nulls=VECTORS | marking | {"column": "none"},
    ).build(workers=1)
    assert [lab.version(stage).rows for stage in ("molecules", "vectors", "nulls")] == [2, 4, 4]
    assert "found no similar pair" in leakage(lab, "vectors").message


def test_a_split_that_parts_clusters_is_not_published(lab):
    write(lab, "a.jsonl", rows := [edited(page(n % 20, 200), n, 1) for n in range(60)])
    marked = {"use": "near_dedupe", "column": "text", "action": "mark"}
    with pytest.raises(SeqassetsError, match=r"at least 0.8 similar .* with group_by: cluster"):
        lab.define("a.jsonl", marked=marked, parts=SPLIT).build(workers=1)
    accepted = SPLIT | {"checks": {"leakage": "warn"}}
    lab.define("a.jsonl", marked=marked, parts=accepted).build(workers=1)
    sets = [plain.shingles(row) for row in rows]
    test, train = lab.column("parts", "id", "test"), lab.column("parts", "id")
    across = np.array([[plain.jaccard(sets[own], sets[other]) for other in train] for own in test])
    check_highest(message := leakage(lab, "parts").message, across)
    assert message.startswith(f"{(across.max(axis=1) >= 0.8).sum()} of the 12 rows of test")
    assert "Of the pairs that it found" in message


def test_similar_rows_block_only_where_a_setting_would_mend_them(lab):
    rows = [edited(page(n % 20, 200), n, 1) for n in range(60)]
    write(lab, "train.jsonl", rows[:40])
    write(lab, "test.jsonl", rows[40:])
    near = {"use": "near_dedupe", "column": "text"}
    marked, strict = near | {"action": "mark"}, {"checks": {"leakage": "block"}}
    lab.define(
        "train.jsonl",
        early=SPLIT,
        late=marked,
        kept=near | {"input": "early", "only_splits": ["test"], "prefer": ["test"]} | strict,
    ).build(workers=1)
    for stage in ("late", "kept"):
        found = leakage(lab, stage)
        assert not found.passed and not found.blocking and "group_by" not in found.message
    with pytest.raises(SeqassetsError, match="with group_by: cluster"):
        lab.define("train.jsonl", marked=marked, parts=SPLIT | {"drop": ["cluster"]}).build()
    source = {"path": {"train": "train.jsonl", "test": "test.jsonl"}}
    with pytest.raises(SeqassetsError, match=r"at least 0\.8 similar"):
        lab.define(source, marked=marked | strict).build(workers=1)


def test_similar_rows_that_came_in_two_splits_are_reported_and_measured_once(lab, monkeypatch):
    lab.write("train.csv", "smiles\nCCCCCCCCO\nc1ccncc1\n")
    lab.write("test.csv", "smiles\nNC(=O)N\nCCCCCCCCCO\n")
    source = {"path": {"train": "train.csv", "test": "test.csv"}}
    lab.define(source, marked=SMILES | {"action": "mark"}).build(workers=1)
    monkeypatch.setattr(tiles.TiledMeasure, "nearest", None)
    later = {"use": "derive", "columns": {"size": "length(smiles)"}}
    lab.define(source, marked=SMILES | {"action": "mark"}, later=later).build(workers=1)
    found = leakage(lab, "later")
    assert not found.passed and not found.blocking
    assert (
        "The highest similarity across splits is 1.000, of test row 1 to train row 0"
        in found.message
    )


@pytest.mark.parametrize(
    ("values", "settings", "message"),
    [
        (["CC(=O)O", "c1cc[nH]c1"], {}, "one word.* tanimoto for SMILES.* identity for proteins"),
        (["MKVLAAGIV", "MKVLAAGIW"], {"measure": "words"}, "is one word"),
        (["CCO"], {"measure": "cosine"}, 'needs vectors in the column "x"'),
        ([[1, 2]], {"measure": "tanimoto"}, "needs SMILES"),
        ([[1.5, 2.5]], {"ngram": 2}, "not apply to measure: cosine"),
        ([[1.5, 2.5], [1.5, 2.5, 3.5]], {}, "One vector has 2 numbers and another 3"),
    ],
)
def test_a_column_that_does_not_fit_the_measure_is_refused(lab, values, settings, message):
    lab.write_rows("a.jsonl", [{"x": value} for value in values])
    with pytest.raises(SeqassetsError, match=message):
        lab.define("a.jsonl", once={"use": "near_dedupe", "column": "x"} | settings).build()


def test_rows_without_spaces_that_have_several_words_are_compared(lab):
    urls = ["https://a.example/one/two", "https://a.example/one/two/", "https://b.example/"]
    genes = ["".join(np.random.default_rng(seed).choice([*"ACGT"], 400)) for seed in (0, 0, 1)]
    genes[1] += "A"
    for name, rows in [("urls", urls), ("genes", genes), ("mixed", ["one", "One", "two words"])]:
        write(lab, f"{name}.jsonl", rows)
        source = {"path": f"{name}.jsonl", "shard_rows": 2}
        lab.define(source, once={"use": "near_dedupe", "column": "text"}).build(workers=1)
        assert lab.column("once", "id") == [0, 2]
