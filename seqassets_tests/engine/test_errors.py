"""Whatever goes wrong in a build is said in plain words, with no traceback."""

import errno
import os

import pytest

from seqassets.errors import SeqassetsError, known_secrets, remember_secret
from seqassets_tests.lab import numbered


def test_running_out_of_memory_names_the_remedy(lab, monkeypatch):
    body = "def transform(self, batch): return pa.allocate_buffer(1 << 60)"
    lab.write("odd.py", f"import seqassets, pyarrow as pa\nclass Odd(seqassets.Stage):\n {body}")
    lab.write("a.csv", numbered(3))
    with pytest.raises(SeqassetsError, match=r"p/odd, shard 0: Out of memory.*--workers"):
        lab.define("a.csv", odd={"use": "odd:Odd"}).build()
    lab.write("a.csv", numbered(4))
    monkeypatch.setattr(
        "seqassets.engine.ingest.read_task.read_file", lambda *a, **o: bytes(1 << 60)
    )
    with pytest.raises(SeqassetsError, match="p/raw: Out of memory"):
        lab.build()


@pytest.mark.parametrize(
    "code",
    [
        "raise type('Own', (seqassets.SeqassetsError,), {'__init__': lambda s, a, b: None})(1, 2)",
        "shutil.rmtree(top := 'store/.seqassets/shards', True); pathlib.Path(top).touch()",
        "sys.exit(3)",
    ],
)
def test_a_worker_s_error_shows_no_traceback(lab, code):
    head = "import pathlib, shutil, sys, seqassets\nclass Odd(seqassets.Stage):\n"
    lab.write("odd.py", f"{head} def transform(self, batch):\n  {code}\n  return batch")
    lab.write("a.csv", numbered(4))
    lab.define({"path": "a.csv", "shard_rows": 2}, odd={"use": "odd:Odd"})
    assert "Error: p/odd" in lab.run("build", "--workers", 2, status=1).stderr


def test_a_file_system_without_links_is_refused_before_any_work(lab, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "symlink", refuse)
    lab.write("a.csv", numbered(3))
    with pytest.raises(SeqassetsError, match=r"without symbolic links.*Set store:"):
        lab.define("a.csv").build()
    assert not lab.graph.store.storage.list("shards")


def test_a_key_gains_no_spellings_from_stage_to_stage(lab):
    remember_secret("a key/with+signs")
    before = known_secrets()
    lab.write("a.csv", numbered(3))
    lab.define("a.csv", kept={"use": "filter", "column": "text"}).build()
    assert sorted(known_secrets()) == sorted(before)
