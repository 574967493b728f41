import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqassets import SeqassetsError
from seqassets.testing import run_stage


def write(lab, name, vectors):
    column = pa.FixedSizeListArray.from_arrays(vectors.astype(np.float32).ravel(), vectors.shape[1])
    pq.write_table(pa.table({"embedding": column}), lab.folder / f"{name}.parquet")


def test_planted_topics_are_found_and_only_train_is_fitted_on(either_store, lab):
    random = np.random.default_rng(0)
    topics = random.permutation(np.repeat(range(4), [200, 150, 100, 50]))
    vectors = (np.eye(16)[topics] + random.normal(0, 0.1, (500, 16))) * random.uniform(
        1, 9, (500, 1)
    )
    held_out = np.eye(16)[9] + random.normal(0, 0.1, (600, 16))
    write(lab, "train", vectors)
    write(lab, "test", held_out)
    lab.define({"path": "*.parquet", "shard_rows": 300}, topics={"use": "cluster", "k": 4}).build()
    assert lab.column("topics", "cluster") == topics.tolist()

    def unit(rows):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    centres = unit(np.stack([unit(vectors)[topics == n].sum(axis=0) for n in range(4)]))
    for split, rows in (("train", vectors), ("test", held_out)):
        distances = 1 - unit(rows) @ centres.T
        assert lab.column("topics", "cluster", split) == distances.argmin(axis=1).tolist()
        found = lab.column("topics", "distance", split)
        np.testing.assert_allclose(found, distances.min(axis=1), atol=1e-6)


def test_the_rows_depend_on_the_seed_and_not_on_shards_or_workers(lab):
    write(lab, "a", np.random.default_rng(1).normal(size=(900, 33)))

    def rows(shard_rows, workers=1, seed=0):
        stage = {"use": "cluster", "k": 7, "sample": 400, "seed": seed}
        lab.define({"path": "a.parquet", "shard_rows": shard_rows}, topics=stage).build(workers)
        return lab.asset("topics").arrow()

    whole = rows(1000)
    assert whole.equals(rows(97, workers=2)) and not whole.equals(rows(1000, seed=1))


def test_odd_rows_are_set_aside_and_odd_settings_refused():
    vectors = [[1.0, 0.0], None, [0.0, 0.0], [2.0, 0.0], [float("nan"), 1.0], [0.0, 3.0]]
    rows = [{"embedding": each, "cluster": "kept"} for each in vectors]
    result = run_stage("cluster", rows, k=2, output="topic")
    assert result.set_aside == {"empty": 1, "no_direction": 2}
    assert result.rows.drop_columns("embedding").to_pydict() == {
        "cluster": ["kept"] * 3,
        "topic": [0, 0, 1],
        "topic_distance": [0, 0, 0],
    }
    with pytest.raises(SeqassetsError, match="output: topic"):
        run_stage("cluster", rows, k=2)
    with pytest.raises(SeqassetsError, match=r"2 distinct vectors, too few for 3.*Set k:"):
        run_stage("cluster", rows, k=3, output="topic")
    with pytest.raises(SeqassetsError, match='needs vectors in the column "cluster"'):
        run_stage("cluster", rows, k=2, column="cluster")
