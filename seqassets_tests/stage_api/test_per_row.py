"""Functions as stages, projects that are defined in Python, and `run_stage`."""

import functools
from typing import TypedDict

import pyarrow as pa
import pytest

import seqassets
from seqassets import SeqassetsError, UsageError
from seqassets.graph.code_hashes import live_code_version
from seqassets.testing import run_stage
from seqassets_tests.lab import numbered

MODULE = '''
import seqassets

@seqassets.per_row
def size(text: str, *, scale: float = 1) -> float:
    """One row, with its size."""
    if text == "word2":
        raise seqassets.SetAside("unlucky")
    return scale * len(text) / (text != "word11")
'''

CELL = """
import seqassets
FACTOR = {factor}

def helper(number):
    return number * FACTOR {more}

@seqassets.per_row
def scaled(id: str) -> int:
    return helper(int(id))

class Scaled(seqassets.Stage):
    def transform(self, batch):
        values = [helper(int(id)) for id in batch["id"].to_pylist()]
        return batch.append_column("scaled", values)
"""


class Parts(TypedDict):
    head: str
    rest: list[str] | None


@seqassets.per_row
def parts(text: str, separator: str | None) -> Parts:
    head, *rest = text.split(separator)
    return {"head": head, "rest": rest or None}


@seqassets.per_row
def half(n: int) -> int:
    return n / 2


def logged(function):
    return lambda: print(function())


class Counted(seqassets.Stage):
    other: seqassets.Other

    def build(self, task, out):
        out.count("others", sum(map(len, self.other.batches())))
        for batch in task.batches():
            out.write(*batch)


def test_a_function_s_parameters_are_columns_and_settings(lab):
    lab.write("mine.py", MODULE)
    lab.write("a.csv", numbered(4) + "4,\n")
    lab.define("a.csv", it={"use": "mine:size", "scale": 2, "output": "twice"}).build()
    assert lab.asset("it").arrow().schema.field("twice").type == pa.float64()
    assert (lab.column("it", "id"), lab.column("it", "twice")) == (["0", "1", "3"], [10] * 3)
    assert lab.version("it").set_aside == {"unlucky": 1, "empty": 1}
    lab.write("mine.py", MODULE.replace("scale * ", "scale * 3 * "))
    assert (lab.build()["it"], lab.column("it", "twice")) == ([0], [30] * 3)
    with pytest.raises(UsageError, match='Did you mean "scale"'):
        lab.define("a.csv", it={"use": "mine:size", "scal": 2}).build()


def test_any_other_exception_names_the_row_and_the_code(lab):
    lab.write("mine.py", MODULE)
    lab.write("a.csv", numbered(13))
    lab.define({"path": "a.csv", "shard_rows": 5}, it={"use": "mine:size"})
    with pytest.raises(SeqassetsError, match=r"a.csv, line 13: ZeroDivisionError.*mine.py, line 9"):
        lab.build()


def test_a_typed_dict_gives_several_columns_and_the_function_stays_callable():
    result = run_stage(parts, [{"text": "a,b", "separator": ","}, {"text": "c", "separator": None}])
    assert result.rows.select(["head", "rest"]).to_pylist() == [parts("a,b", ","), parts("c", None)]
    assert parts("a b", None) == {"head": "a", "rest": ["b"]}


def test_values_must_fit_the_annotations():
    with pytest.raises(SeqassetsError, match=r"half returned 1\.5, which is not int64"):
        run_stage(half, [{"n": 3}])
    with pytest.raises(SeqassetsError, match='the column "n", which holds string'):
        run_stage(half, [{"n": "3"}])


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("(a: str)", "add a return annotation"),
        ("(a: str, n: int = 1) -> int", r"Put a \* before it"),
        ("(*a) -> int", "name each column"),
        ("(a: str, *, drop: int) -> int", "drop has a meaning for every stage"),
        ("() -> int", "a parameter for each column"),
    ],
)
def test_a_function_that_cannot_be_a_stage_says_why(signature, message):
    with pytest.raises(UsageError, match=message):
        exec(f"@per_row\ndef f{signature}: pass", {"per_row": seqassets.per_row})


@pytest.mark.parametrize("name", ["scaled", "Scaled"])
def test_an_edit_in_a_notebook_rebuilds_on_workers(lab, name):
    lab.write("a.csv", numbered(4))

    def build(factor, more="", workers=1):
        cell = {"__name__": "__main__"}
        exec(CELL.format(factor=factor, more=more), cell)
        source = {"path": lab.folder / "a.csv", "shard_rows": 2}
        pipeline = {"source": source, "stages": {"it": {"use": cell[name]}}}
        project = seqassets.define({"p": pipeline}, folder=lab.folder)
        built = project.build(workers=workers)["assets"]["p/it"]["built"]
        return built, project.asset("p/it").arrow()["scaled"].to_pylist()

    assert build(2, workers=2) == (2, [0, 2, 4, 6])
    assert build(2, "# A comment.") == (0, [0, 2, 4, 6])
    assert build(3) == (2, [0, 3, 6, 9])
    assert build(3, "+ 1") == (2, [1, 4, 7, 10])


@pytest.mark.parametrize(
    "helper",
    [
        "class A:\n    def f(self): return {n}\nhelper = A().f",
        "class A(typing.NamedTuple):\n    x: int\n    def f(self): return {n}\nhelper = A(1)",
        "helper = collections.defaultdict(lambda: {n})",
        "helper = types.SimpleNamespace(k={n}, clean=lambda x: x)",
        "helper = types.SimpleNamespace(k={n}, lock=threading.Lock())",
        "helper = numpy.vectorize(lambda x: {n})",
        "helper = numpy.full(100_000, {n})",
        "helper = seqassets_tests.stage_api.test_per_row.logged(lambda: {n})",
        "helper = functools.singledispatch(lambda x: 0)\nhelper.register(str, lambda x: {n})",
        "def helper(): return helper.k\nhelper.k = {n}",
    ],
)
def test_whatever_a_notebook_s_function_names_counts_as_its_code(helper):
    def version(n):
        cell = {"__name__": "__main__"}
        imports = "import collections, functools, numpy, seqassets_tests, threading, types, typing"
        exec(f"{imports}\n{helper.format(n=n)}\ndef stage(): return helper", cell)
        return live_code_version(cell["stage"])

    assert version(2) == version(2) != version(3)


def test_a_notebook_s_class_follows_the_version_of_its_base(monkeypatch):
    cell = {"__name__": "__main__", "Counted": Counted}
    exec("class Mine(Counted): pass", cell)
    before = live_code_version(cell["Mine"])
    monkeypatch.setattr(Counted, "version", 2, raising=False)
    assert live_code_version(cell["Mine"]) != before


FACTORY = """
import seqassets

def scaler(factor):
    @seqassets.per_row
    def scaled(id: str) -> int:
        return int(id) * factor
    return scaled
"""


def test_the_module_that_calls_a_factory_counts_as_the_stage_s_code(lab):
    lab.write("factories.py", FACTORY)
    lab.write("a.csv", numbered(2))
    lab.define({"path": "a.csv", "shard_rows": 1}, it={"use": "mine:it"})
    for factor, workers in (2, 2), (3, 1):
        lab.write("mine.py", f"import factories\nit = factories.scaler({factor})\n")
        lab.build(workers)
        assert lab.column("it", "scaled") == [0, factor]


def test_a_decorator_that_would_not_run_is_refused(lab):
    wrapped = "import functools\nsize = functools.wraps(size)(lambda text: 0)\n"
    lab.write("mine.py", MODULE + wrapped)
    with pytest.raises(UsageError, match=r"Put @seqassets\.per_row above the others"):
        lab.define("a.csv", it={"use": "mine:size"}).build()
    with pytest.raises(UsageError, match=r"Put @seqassets\.per_row above the others"):
        run_stage(functools.wraps(half)(lambda n: 0), [{"n": 2}])


def test_a_setting_whose_default_is_a_number_takes_an_exponent(lab):
    lab.write("mine.py", MODULE.replace("scale: float = 1", "scale=1"))
    lab.write("a.csv", numbered(1))
    lab.define("a.csv", it={"use": "mine:size", "scale": "1e-1"}).build()
    assert lab.column("it", "size") == [0.5]


def test_a_secret_setting_rebuilds_and_the_order_of_a_set_does_not(lab, monkeypatch):
    settings = "salt: pydantic.SecretStr, words: dict[str, list[set[str]]]"
    module = MODULE.replace("scale: float = 1", settings).replace(
        "seqassets\n", "pydantic, seqassets\n"
    )
    lab.write("mine.py", module.replace("scale *", "len(salt.get_secret_value()) *"))
    lab.write("a.csv", numbered(1))
    stage = {"use": "mine:size", "salt": "a", "words": {"some": [list("abcdefghij")]}}
    lab.define("a.csv", it=stage).build()
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    assert "Nothing is due." in lab.run("plan").stdout
    lab.define("a.csv", it=stage | {"salt": "ab"}).build()
    assert lab.column("it", "size") == [10]


def test_a_defined_project_has_a_file_s_checks_and_gives_definitions(lab):
    pipeline = {"source": {"path": "a.csv"}, "stages": {"it": {"use": half}}}
    definitions = seqassets.definitions(seqassets.define({"p": pipeline}, lab.folder))
    assert {s.key.to_user_string() for s in definitions.resolve_all_asset_specs()} == {
        "p/raw",
        "p/it",
    }
    with pytest.raises(UsageError, match=r'pipelines\.p\.source\.pth.*Did you mean "path"'):
        seqassets.define({"p": {"source": {"pth": "a.csv"}}}, lab.folder)


def test_a_user_s_stage_reads_another_asset_as_rows():
    result = run_stage(Counted, [{"a": 1}], other=[{"b": 1}] * 3)
    assert (result.rows.to_pylist(), result.counts) == ([{"a": 1}], {"others": 3})


def test_run_stage_gives_a_result_when_every_row_is_set_aside():
    result = run_stage("filter", [{"text": "a"}], column="text", min_length=2)
    assert (result.rows.num_rows, result.set_aside) == (0, {"too_short": 1})
