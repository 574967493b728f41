from seqassets_tests.engine.execution.servers import dask_cluster
from seqassets_tests.lab import Lab
from seqassets_tests.stages.curation import test_measures as measures


def test_measures_give_on_a_cluster_what_they_give_in_one_process(tmp_path, data):
    def define(name, shard_rows):
        lab = Lab(tmp_path / name)
        measures.write_vectors(lab, "a.parquet", measures.families(2000, [1, 2, 40, 1], 0.3))
        molecules = {"path": str(data / "molecules/moleculenet/bbbp.csv"), "shard_rows": shard_rows}
        marked = {"marked": measures.VECTORS | {"action": "mark"}, "done": measures.BY_CLUSTER}
        return lab.define_all(
            molecules={"source": molecules, "stages": {"done": measures.SMILES}},
            vectors={
                "source": {"path": "a.parquet", "shard_rows": 9 * shard_rows},
                "stages": marked,
            },
        )

    spread, alone = define("spread", 700), define("alone", 5000)
    with dask_cluster(tmp_path) as address:
        assert "1 leakage" in spread.run("build", "--scheduler", address).stdout
    alone.build_all(workers=1)
    for asset in ("molecules/done", "vectors/done"):
        assert spread.rows(asset) == alone.rows(asset) != []
