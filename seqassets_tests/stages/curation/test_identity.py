"""The measure `identity`, on UniProt's proteins that MMseqs2 ships, against its own search."""

import gzip
import random
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from seqassets import SeqassetsError
from seqassets.stages.curation import identity
from seqassets.starters import write_starters
from seqassets_tests.engine.checks.test_leakage import leakage

EXAMPLES = Path("/usr/share/doc/mmseqs2/example-data/DB.fasta.gz")
LETTERS = "ACDEFGHIKLMNPQRSTVWY"
STAGE = {"use": "near_dedupe", "column": "sequence", "measure": "identity"}
SPLIT = {"use": "split", "method": "balanced", "splits": {"train": 0.7, "test": 0.3}}

needs_mmseqs = pytest.mark.skipif(not shutil.which("mmseqs"), reason="apt install mmseqs2")


def real_proteins(count):
    """Short ones, sorted by their entries' names, which brings relatives together."""
    if not EXAMPLES.exists():
        pytest.skip("apt install mmseqs2-examples")
    records = (
        text.split("\n", 1)
        for text in gzip.decompress(EXAMPLES.read_bytes()).decode()[1:].split("\n>")
    )
    named = sorted((head.split(" ", 1)[1], "".join(rest.split())) for head, rest in records)
    return [sequence for _, sequence in named if len(sequence) < 200][:count]


def own_search(lab, stage):
    """The identities that MMseqs2 finds from test to train."""
    for split in ("test", "train"):
        sequences = enumerate(lab.column(stage, "sequence", split))
        lab.write(f"{split}.fa", "".join(f">{n}\n{sequence}\n" for n, sequence in sequences))
    command = "mmseqs easy-search test.fa train.fa hits.tsv work -c 0.8 --threads 1 -v 1"
    subprocess.run(command.split(), cwd=lab.folder, check=True)
    return [float(line.split()[2]) for line in (lab.folder / "hits.tsv").read_text().splitlines()]


def write(lab, sequences, name="a.jsonl"):
    lab.write_rows(name, [{"id": n, "sequence": own} for n, own in enumerate(sequences)])


@needs_mmseqs
@pytest.mark.slow
def test_no_real_protein_in_test_has_a_relative_in_train(lab, monkeypatch):
    # Relatives then lie in different buckets, as they do in different shards.
    monkeypatch.setattr(identity, "_QUERIES", 400)
    write(lab, proteins := real_proteins(600))
    lab.define(
        {"path": "a.jsonl", "shard_rows": 170},
        families=STAGE | {"action": "mark", "threshold": 0.6},
        splits=SPLIT | {"group_by": "cluster"},
    ).build(workers=1)
    assert 200 < len(set(lab.column("families", "cluster"))) < len(set(proteins)) - 100
    highest, check = max(own_search(lab, "splits")), leakage(lab, "splits")
    assert 0.5 < highest < 0.6
    assert check.passed and f"is {highest:.3f}" in check.message


def mutated(sequence, places):
    return "".join(
        LETTERS[LETTERS.index(own) - 7] if place in places else own
        for place, own in enumerate(sequence)
    )


@needs_mmseqs
def test_a_row_goes_only_for_a_kept_one_and_copies_share_their_fate(lab):
    first, other = ("".join(random.Random(n).choices(LETTERS, k=100)) for n in (0, 1))
    near = mutated(first, range(10, 80, 5))  # 0.86 with the first.
    far = mutated(near, range(12, 82, 5))  # 0.86 with that, and 0.72 with the first.
    rows = [first, near, far, near.lower() + "*", first[:60], other, "MKW", "M-KW", "MK2", None]
    write(lab, rows)
    lab.define({"path": "a.jsonl", "shard_rows": 3}, distinct=STAGE | {"threshold": 0.8}).build(
        workers=1
    )
    assert lab.column("distinct", "id") == [0, 2, 4, 5, 6]
    assert lab.version("distinct").set_aside == {
        "near_duplicate": 3,
        "not_a_protein": 1,
        "empty": 1,
    }


@needs_mmseqs
def test_the_leakage_check_counts_relatives_and_their_copies(lab):
    first, other = ("".join(random.Random(n).choices(LETTERS, k=100)) for n in (0, 1))
    near = mutated(first, range(10, 80, 5))
    sequences = [first, "MKW", "WWW", near, near, "mkw*", other]
    write(lab, sequences[:3])
    write(lab, sequences[3:], "b.jsonl")
    source = {"path": {"train": "a.jsonl", "test": "b.jsonl"}}
    lab.define(source, families=STAGE | {"action": "mark", "checks": {"leakage": "warn"}}).build(
        workers=1
    )
    check = leakage(lab, "families")
    assert not check.passed and "3 of the 4 rows" in check.message and "is 1.000" in check.message


@needs_mmseqs
@pytest.mark.slow
def test_the_starter_keeps_families_whole_and_isoforms_apart(lab):
    write_starters(lab.file, ["proteins"])
    lab.build_all(workers=1)
    places, long = defaultdict(set), []
    for split in ("train", "test"):
        for row in lab.rows("proteins/embeddings", split):
            places[row["description"]].add((split, row["cluster"]))
            long += [row["embedding"]] * ("LONG" in row["id"])
    assert len(places) == len(set().union(*places.values())) == 31
    assert all(len(own) == 1 for own in places.values())
    assert np.abs(np.subtract(*long)).max() > 1e-3


@needs_mmseqs
def test_dna_is_refused(lab):
    write(lab, ["ACGTTGCAAGGCTN" * 5, "ttgacca" * 9])
    with pytest.raises(SeqassetsError, match="holds DNA or RNA"):
        lab.define("a.jsonl", distinct=STAGE).build(workers=1)


def test_a_missing_program_gets_its_command(lab, monkeypatch):
    write(lab, [LETTERS])
    monkeypatch.setenv("PATH", str(lab.folder))
    with pytest.raises(SeqassetsError, match="sudo apt install mmseqs2"):
        lab.define("a.jsonl", distinct=STAGE).build(workers=1)
