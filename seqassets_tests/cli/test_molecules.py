"""From a chemist's file to embeddings, through the real command."""

import csv
import gzip
import re
import subprocess
import sys

import datasets
import pytest

from seqassets.starters import write_starters
from seqassets_tests.stages.curation.test_measures import rdkit_scores


def define(lab, model, source):
    lab.define(
        source,
        filtered={"use": "filter", "column": "smiles", "min_length": 6, "max_length": 89},
        tokens={"use": "tokenize", "column": "smiles", "tokenizer": model},
        embeddings={"use": "embed", "model": model},
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "names", "kept"),
    [("rdkit/wehi_mols.csv", ["smiles", "id"], 10_000), ("moleculenet/HIV.csv.gz", None, 40_150)],
)
def test_real_files_give_their_kept_rows_in_order(lab, data, tiny_model, name, names, kept):
    path = data / "molecules" / name
    source = {"path": str(path), "shard_rows": 9_000, **({"names": names} if names else {})}
    define(lab, tiny_model("roberta"), source)
    report = lab.json("build", "--workers", 2)["assets"]["p/embeddings"]
    shards = (file.table()["input_ids"] for file in lab.asset("tokens")._snapshot.files)
    distinct = sum(len(set(map(tuple, ids.to_pylist()))) for ids in shards)
    assert (report["rows"], report["counts"]["encoded"], report["reused"]) == (kept, distinct, 0)
    with (gzip.open if name.endswith(".gz") else open)(path, "rt") as file:
        expected = [row for row in csv.DictReader(file, names) if 6 <= len(row["smiles"]) <= 89]
    rows = datasets.load_from_disk(lab.store / "p/embeddings")["train"]
    assert rows.column_names == [*expected[0], "input_ids", "length", "embedding"]
    assert rows.select_columns(list(expected[0])).to_list() == expected


def test_a_file_without_a_header_is_pointed_to_names(lab, data, tiny_model):
    define(lab, tiny_model("roberta"), data / "molecules/rdkit/wehi_mols.csv")
    error = lab.run("build", status=1).stderr
    assert 'has no column "smiles"' in error and "names:" in error


def test_the_starter_s_split_keeps_similar_molecules_together(lab, tiny_model):
    write_starters(lab.file, ["molecules"])
    text = re.sub(r"# (groups|splits):", r"\1:", lab.file.read_text())
    lab.file.write_text(text.replace("sentence-transformers/all-MiniLM-L6-v2", tiny_model("bert")))
    lab.build_all(workers=1)
    train, test = (lab.rows("molecules/splits", split) for split in ("train", "test"))
    scores = rdkit_scores([row["smiles"] for row in train + test])
    assert len(test) > 150 and scores[len(train) :, : len(train)].max() < 0.6


def test_the_starter_builds_and_a_second_build_does_nothing(lab):
    assert "stand-in" in lab.run("init", "molecules").stdout
    assert "entropy/roberta_zinc_480m" in lab.file.read_text()
    assert "already exists" in lab.run("init", "molecules", status=2).stderr
    assert "never built" in lab.run("plan").stdout
    first = lab.run("build")
    assert "too_long" in first.stdout
    said = [line for line in first.stderr.splitlines() if not line.endswith(" so far")]
    assert all(line.startswith("molecules/") for line in said)

    again = """if True:
        import sys, seqassets
        report = seqassets.open().build()
        assert report["runs"] == [] and not any(a["built"] for a in report["assets"].values())
        assert not {"dagster", "torch", "transformers", "huggingface_hub"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", again], cwd=lab.folder, check=True)
    assert lab.run("plan").stdout == "Nothing is due.\n"
    assert {asset["state"] for asset in lab.json("status")["assets"].values()} == {"up to date"}
    shown = lab.run("show", "molecules/embeddings").stdout
    assert "float32[384]" in shown and "[CLS]" in shown and "SYNTHETIC-0001" in shown


def test_show_gives_the_leakage_finding_and_takes_a_row_as_tables_print_it(lab):
    chains = [
        f"{'C' * size}{end}" for size in range(1, 5) for end in ("O", "N", "Cl", "c1ccccc1", "S")
    ]
    (lab.folder / "m.csv").write_text("\n".join(["smiles", *chains * 60]) + "\n")
    lab.define(
        "m.csv",
        groups={"use": "near_dedupe", "column": "smiles", "measure": "tanimoto", "action": "mark"},
        splits={
            "use": "split",
            "group_by": "cluster",
            "method": "balanced",
            "splits": {"train": 0.7, "test": 0.3},
        },
        table={"use": "export", "format": "csv"},
    )
    assert "nothing to look at: accounting of p/table" in lab.run("build").stdout
    train, test = (
        sorted({r["smiles"] for r in lab.rows("p/splits", s)}) for s in ("train", "test")
    )
    highest = rdkit_scores(train + test)[len(train) :, : len(train)].max()
    shown = lab.run("show", "p/splits").stdout
    said = re.search(r"leakage check passed\. .* across splits is ([\d.]+),", shown)
    assert 0 <= highest - float(said[1]) + 1e-6 < 0.001

    raw = lab.json("show", "p/raw", "--row", "1,188")
    assert (raw["leakage"], raw["first_row"]) == (None, 1188)
    assert "row 1188" in lab.run("trace", "p", "--file", "m.csv", "--line", "1,190").stdout
    assert "one whole number" in lab.run("show", "p/raw", "--row", "1,2", status=2).stderr
