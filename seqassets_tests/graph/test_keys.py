"""A key to a service reaches the stage, and nothing that is stored or shown."""

import json

import pytest

import seqassets
from seqassets import SeqassetsError, UsageError

STAGES = '''
import dataclasses
from urllib.parse import urlencode

import pyarrow as pa
import pydantic

import seqassets


@dataclasses.dataclass
class Mirror:
    host: str
    code: seqassets.RunOnly[str]


class Service(pydantic.BaseModel):
    mirrors: list[Mirror]
    login: seqassets.RunOnly[pydantic.SecretStr] | None = None


class Ask(seqassets.Stage):
    """One row."""

    word: seqassets.RunOnly[str]
    phrase: pydantic.SecretStr
    api_key: str
    plain: str
    service: Service
    spare: seqassets.RunOnly[str] = "hushhush-by-default"
    retries: int = 3
    fails: bool = False

    def build(self, task, out):
        keys = [self.word, self.phrase.get_secret_value(), self.api_key, self.plain]
        keys += [self.service.mirrors[0].code, self.service.login.get_secret_value(), self.spare]
        if self.fails:
            raise OSError(f"403 for {keys} at https://service.invalid/?{urlencode({'k': keys[0]})}")
        out.warn(f"slow with {' '.join(keys)}")
        for batch in task.batches():
            lengths = [[len(key) for key in keys]] * len(batch.rows)
            out.add_columns(batch, pa.record_batch({"lengths": lengths}))
'''
PROJECT = """
pipelines:
  p:
    source: {path: a.csv, shard_rows: 1}
    stages:
      asked:
        use: asking:Ask
        word: !env DOOR
        phrase: hushhush-2
        api_key: hushhush-33
        plain: !env GATE
        service: {mirrors: [{host: near, code: hushhush-5555}], login: hushhush-66666}
"""


@pytest.fixture
def asking(lab, monkeypatch):
    monkeypatch.setenv("DOOR", "hushhush/+")
    monkeypatch.setenv("GATE", "hushhush-444")
    lab.write("a.csv", "text\nfirst\nsecond\n")
    lab.write("asking.py", STAGES)
    lab.write("seqassets.yaml", PROJECT)
    return lab


def stored(lab):
    return b"".join(path.read_bytes() for path in lab.store.rglob("*") if path.is_file())


def test_the_stage_gets_its_keys_and_nothing_else_does(asking):
    asking.build()
    assert asking.column("asked", "lengths")[0] == [10, 10, 11, 12, 13, 14, 19]
    project = asking.project
    project.push("p/asked", asking.folder / "shared")
    recorded = project.sql("select settings from versions where asset = 'p/asked'")["settings"]
    assert json.loads(recorded[0].as_py()) == {
        "drop": [],
        "phrase": "**********",
        "api_key": "***",
        "plain": "***",
        "service": {"mirrors": [{"host": "near"}]},
        "retries": 3,
        "fails": False,
    }
    card, page = (asking.folder / "shared/README.md").read_text(), project.report().html
    assert "retries: 3" in card and "retries: 3" in page
    for_dagster = asking.graph.nodes["p/asked"].public_settings
    assert "hushhush" not in f"{card}{page}{for_dagster}{asking.said}"
    assert b"hushhush" not in stored(asking)


def test_workers_leave_no_key_in_the_store_even_while_they_work(asking):
    look = """
        files = Path(__file__).parent.glob("store/.seqassets/scratch/*/*")
        contents = [file.read_bytes() for file in files if file.is_file()]
        assert any(b"p/asked" in content for content in contents), "no job was found"
        assert not any(b"hushhush" in content for content in contents)
        if self.fails:"""
    stages = STAGES.replace("\n        if self.fails:", look)
    asking.write("asking.py", f"from pathlib import Path{stages}")
    assert asking.build(workers=2)["asked"] == [0, 1]
    assert b"hushhush" not in stored(asking)


PASSING_ON = """
import seqassets


class Ask(seqassets.Stage):
    address: seqassets.RunOnly[str]

    def build(self, task, out):
        login, path = self.address.removeprefix("https://").split("@service.invalid")
        for split, rows, origins in task.batches():
            out.count(f"refused for {login}")
            out.set_aside(origins[:1], f"401 at {path}", ["." * 190 + self.address])
            out.write(split, rows[1:], origins[1:])
"""


def test_a_services_error_may_be_passed_on_as_the_reason_to_set_a_row_aside(lab):
    lab.write("a.csv", "text\nfirst\nsecond\n")
    lab.write("passing_on.py", PASSING_ON)
    address = "https://me:hushhush-login@service.invalid/v1?format=parquet&api_key=hushhush-query"
    lab.define("a.csv", asked={"use": "passing_on:Ask", "address": address}).build()
    assert lab.project.sql("select reason, value from rejects").to_pylist() == [
        {"reason": "401 at /v1?format=parquet&api_key=***", "value": "." * 190 + "***"}
    ]
    assert b"hushhush" not in stored(lab)


def test_only_a_key_that_is_not_run_only_rebuilds(asking, monkeypatch):
    asking.build()
    monkeypatch.setenv("DOOR", "another-door")
    asking.write("seqassets.yaml", PROJECT.replace("5555", "7777").replace("66666", "8"))
    assert asking.build()["asked"] == []
    monkeypatch.setenv("GATE", "another-gate")
    assert asking.reasons() == {"asked": dict.fromkeys((0, 1), "a hidden setting changed")}


@pytest.mark.parametrize("workers", [1, 2])
def test_an_error_of_the_stage_shows_no_key(asking, workers):
    asking.write("seqassets.yaml", f"{PROJECT}        fails: true\n")
    with pytest.raises(SeqassetsError, match=r"403 for \['\*\*\*', .*\?k=\*\*\*") as caught:
        asking.build(workers=workers)
    assert "hushhush" not in str(caught.value)
    assert b"hushhush" not in stored(asking)


def test_dagster_gets_no_key(asking):
    asking.write("seqassets.yaml", f"{PROJECT}        fails: true\n")
    with pytest.raises(SeqassetsError, match="403"):
        asking.project.build()
    specs = seqassets.definitions(asking.project).resolve_all_asset_specs()
    metadata = str([spec.metadata for spec in specs])
    assert "retries" in metadata and "hushhush" not in metadata
    logs = (path for path in asking.project._store.dagster_home.rglob("*") if path.is_file())
    assert any(b"403 for" in path.read_bytes() for path in logs)
    assert b"hushhush" not in stored(asking)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("!env DOOR", "9090909090"),
        ("hushhush-2", "9090909090"),
        ("hushhush-33", "9090909090"),
        ("hushhush-5555", "9090909090"),
        ("hushhush-66666", "9090909090"),
        ("service: {", "service: [{login: 9090909090}] #"),
    ],
)
def test_a_key_of_the_wrong_type_is_not_printed(asking, right, wrong):
    asking.write("seqassets.yaml", PROJECT.replace(right, wrong))
    with pytest.raises(UsageError, match=r"line \d+: .*but found \*\*\*") as caught:
        seqassets.open(asking.file)
    assert "9090" not in str(caught.value)


def test_any_setting_can_come_from_the_environment_and_text_stays_text(lab, monkeypatch):
    lab.write("a.csv", "text\nfirst\nsecond\n")
    lab.write(
        "seqassets.yaml",
        """pipelines:
  p:
    source: {path: !env FILE, constants: {env: "${FILE} !env FILE"}}
    stages:
      short: {use: filter, column: text, max_length: !env LONGEST}
""",
    )
    monkeypatch.setenv("FILE", "a.csv")
    monkeypatch.delenv("LONGEST", raising=False)
    with pytest.raises(UsageError, match=r"line 5: .*max_length: .* LONGEST is not set. Set it"):
        lab.build()
    monkeypatch.setenv("LONGEST", "five")
    with pytest.raises(UsageError, match=r"valid integer.* environment variable LONGEST"):
        lab.build()
    monkeypatch.setenv("LONGEST", "5")
    lab.build()
    assert lab.rows("p/short") == [{"text": "first", "env": "${FILE} !env FILE"}]
    monkeypatch.setenv("LONGEST", "6")
    lab.build()
    assert lab.column("short", "text") == ["first", "second"]
