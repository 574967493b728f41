"""The recipes of docs/text.md, as they stand there, on small files of each corpus's form."""

import json
import re
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import yaml

from seqassets_tests.lab import Lab

PAGE = (Path(__file__).parents[3] / "docs/text.md").read_text()
STORY = " Mr. Lee ran. . He fell... It hurt! "
FILES = {
    "web/a.jsonl": (json.dumps({"text": "word " * 600}) + "\n") * 2,
    "src1_train.txt": "name : A||A is a good place to eat , isn't it ? \n" * 400,
    "src1_valid.txt": " name : A||A is new . \nname : B||B\nname : A|| It is good\n",
    "roc_train.json": json.dumps([STORY]) + "\n",
    "roc_valid.json": '["One."]\n["Two.", "unused"]\n',
    "rocstories_gptj.txt": "Made up. Twice. \n",
    "ROCstory_full.csv": 'storyid,storytitle,s1,s2,s3,s4,s5\n7,Title,"A, b.",C!,D,E,F\n',
    "simple_wiki.txt": "The  Cat's\tHAT.\n\nÉté\n",
    "yelpnlg-train.csv": 'id,ref,mr\n0,"good, cheap.",food=x\n',
    "yelpnlg-dev.csv": "id,ref,mr\n0,bad.,food=y\n",
    "commongen.train.jsonl": '{"concept_set": "dog#run", "scene": ["Dogs run. Fast.", " Go"]}\n',
    "commongen.dev.jsonl": '{"concept_set": "cat#sit", "scene": ["Cats sit. Still."]}\n',
    "debug.json": '["a  b."]\n',
    "bookcorpus/a.txt": "".join(f"{word} " * 64 + "\n" for word in ["first", *["later"] * 99]),
}
ROC = "Mr.|Lee|ran|.|.|He|fell|...|It|hurt|!"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("recipes"))
    for name, content in FILES.items():
        lab.write(name, content)
    recipes = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", PAGE, re.S))
    pipelines = {name: found for recipe in recipes for name, found in recipe["pipelines"].items()}
    lab.file.write_text(yaml.safe_dump({"pipelines": pipelines}, sort_keys=False))
    lab.build()
    return lab


@pytest.mark.parametrize(
    ("corpus", "train", "valid"),
    [
        ("roc", [ROC], ["One|.", "Two|."]),
        ("roc_aug", [ROC, "Made|up|.|Twice|."], ["One|.", "Two|."]),
        ("roc_csv", ["A|,|b.|C|!|D|E|F"], None),
        ("simple_wiki", ["the|cat's|hat.", "été"], None),
        ("yelp", ["good|,|cheap|."], ["bad|."]),
        ("commongen", ["Dogs|run|.|Fast|.", " |Go"], ["Cats|sit|.|Still|."]),
        (
            "commongen_aug",
            [
                *("Dogs|run|.|Fast|.", " |Go"),
                *("Mr.|Lee|ran|.|.", "He|fell|...|It|hurt|!", "Made|up|.", "Twice|."),
            ],
            ["Cats|sit|.|Still|."],
        ),
        ("debug", ["a||b."], None),
    ],
)
def test_each_corpus_gives_its_words(built, corpus, train, valid):
    asset = built.project.asset(f"{corpus}/words")
    found = {s: list(map("|".join, asset.arrow(s)["words"].to_pylist())) for s in asset.splits}
    assert found == {"train": train, **({"valid": valid} if valid else {})}


def test_books_keep_their_first_hundredth_for_validation(built):
    blocks = built.project.asset("books/blocks")
    assert blocks.arrow("valid")["input_ids"].to_pylist() == [[2034] * 64]
    assert blocks.arrow("train")["input_ids"].to_pylist() == [[2101] * 64] * 99


def test_conditional_validation_keeps_each_sources_first_row_and_all_references(built):
    padded = built.project.asset("conditional/padded")
    assert padded.arrow("train").num_rows == 400
    assert padded.arrow("valid")["words"].to_pylist() == [["A", "is", "new", "."], ["B"]]
    folder = built.project.asset("conditional/references").path
    assert (folder / "valid_gold").read_text() == "A is new .\nIt is good\n\nB\n\n"


def test_the_pretraining_files_hold_the_same_ids(built):
    blocks = np.load(built.store / "web/arrays/train/input_ids.npy")
    ids = np.fromfile(built.store / "web/megatron/train.bin", "<u2")
    assert np.array_equal(blocks, [ids[:1024]]) and ids[-1] == 50256


def test_the_python_example_runs(built):
    names = {}
    with chdir(built.folder):
        exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], names)
    assert names["vectors"].shape == (64, 64, 16)
