import subprocess
import sys

import duckdb
import pytest

import seqassets
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.project_file import name_problem

GOOD = """\
pipelines:
  zinc:
    source:
      path: a.csv
      shard_rows: 100_000
    stages:
      filtered:
        use: filter
        column: smiles
        min_length: 6
      tokens: {use: tokenize, column: smiles, tokenizer: some/name}
      vectors: {use: embed, model: some/name}
"""

MISTAKES = [
    (
        "min_length",
        "min_lenght",
        r'line 10: pipelines.zinc.stages.filtered.min_lenght: .*"min_length"',
    ),
    ("shard_rows", "shardrows", 'line 5: .*Did you mean "shard_rows"'),
    ("stages:", "stage:", 'line 6: .*Did you mean "stages"'),
    ("use: filter", "use: filtre", 'line 8: .*Did you mean "filter"'),
    ("        use: filter\n", "", "line 7: .*say which stage"),
    (": 6", ": six", 'line 10: .*expected a valid integer, but found "six"'),
    (": 6", ": yes", "line 10: .*true or false does not fit"),
    (": 6", ": -1", "line 10: .*greater than or equal to 0"),
    (": 6", ": 6\n        max_length: 5", "line 7: .*min_length is above max_length"),
    (": 6", ": 6\n        min_length: 7", "line 11: .*line 10 has this key too"),
    ("min_length: 6", "<<: {min_length: 6, min_length: 7}", "line 10: .*has this key too"),
    (": 6", ": 6\n        where: a >", "line 11: .*not one SQL condition"),
    ("column: smiles, ", "", "line 11: pipelines.zinc.stages.tokens.column: .*needed"),
    ("model:", "pooling: men, model:", 'line 12: .*Did you mean "mean"'),
    ("model:", "input: token, model:", 'line 12: .*not an earlier stage. Did you mean "tokens"'),
    ("tokenizer:", "input: vectors, tokenizer:", "line 11: .*not an earlier stage"),
    ("zinc:", "Zinc:", "line 2: .*lower-case"),
    ("zinc:", "runs:", 'line 2: .*"runs" has a meaning in SQL'),
    ("tokens:", "raw:", 'line 11: .*"raw" names the rows of the source'),
    ("a.csv", "*.csv", "line 4: this is not valid YAML.*quote"),
    ("      path", "\tpath", "line 4: .*not tabs"),
    ("    stages:", "    schedule: 99 2 * * *\n    stages:", "line 6: .*five cron fields"),
    ("use: filter", "use: absent:Stage", "line 8: .*importing absent failed"),
    ("use: filter", "use: my_stages:Uper", 'line 8: .*Did you mean "Upper"'),
    ("100_000", "100,000", 'line 5: .*found "100,000". Write thousands as 100_000'),
    ("100_000", "100.000", "line 5: .*may be meant as thousands"),
    ("model:", "x: 1,000, model:", "line 12: .*a comma has cut a number"),
    ("path: ", "path:\u00a0", "line 4: .*no-break space"),
    ("      shard_rows", "\u00a0" * 6 + "shard_rows", "line 5: .*no-break space"),
    ("a.csv", "\u201ca.csv\u201d", "line 4: .*curly quotes"),
    ("a.csv", r'"data\new.csv"', "line 4: .*Write / between folders"),
    ("pipelines:", "```yaml\npipelines:", "line 1: .*Markdown fence"),
    ("shard_rows: ", "shard_rows:", "line 6: .*space after each colon"),
    (GOOD, "", "line 1: expected settings"),
]


@pytest.mark.parametrize(("right", "wrong", "message"), MISTAKES)
def test_a_mistake_is_refused_with_its_place(lab, own_stages, right, wrong, message):
    lab.write("seqassets.yaml", GOOD.replace(right, wrong))
    with pytest.raises(seqassets.UsageError, match=f"^seqassets.yaml, {message}"):
        seqassets.open(lab.file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(lab, encoding):
    lab.write("seqassets.yaml", GOOD.replace("\n", "\r\n").encode(encoding))
    source, *stages = lab.graph.nodes.values()
    assert source.source.shard_rows == 100_000
    assert [node.row_input for node in stages] == lab.graph.pipelines["zinc"].assets[:-1]


def test_values_mean_what_they_seem_to(lab):
    constants = "constants: {zip: 007, at: 1:30, day: 2024-13-45, sign: =, n: 0}"
    lab.write("seqassets.yaml", GOOD.replace("100_000", f"042\n      {constants}"))
    source = lab.graph.nodes["zinc/raw"].source
    assert source.shard_rows == 42
    assert list(source.constants.values()) == ["007", "1:30", "2024-13-45", "=", 0]


@pytest.mark.parametrize(
    "value", ["!!int six", "!!bool x", "0x_", "[" * 2000 + "]" * 2000], ids=len
)
def test_a_value_that_yaml_cannot_build_is_refused(lab, value):
    lab.write("seqassets.yaml", GOOD.replace("100_000", value))
    with pytest.raises(seqassets.UsageError, match="Put that value in quotes"):
        AssetGraph.load(lab.file)


def test_a_selection_takes_what_it_depends_on(lab):
    lab.write("seqassets.yaml", GOOD.replace("tokenizer:", "input: raw, tokenizer:"))
    project = lab.graph
    assert project.select("zinc/tokens") == ["zinc/raw", "zinc/tokens"]
    assert project.select("zinc") == project.select() == list(project.nodes)
    with pytest.raises(seqassets.UsageError, match='Did you mean "zinc/tokens"'):
        project.select("zinc/token")


def test_every_name_that_is_allowed_works_in_sql():
    for (word,) in duckdb.sql("select keyword_name from duckdb_keywords()").fetchall():
        pipeline = "p" if name_problem(word, of_pipeline=True) else word
        assert duckdb.extract_statements(f"select * from {pipeline}.{word}")


def test_anchors_and_merges_share_settings(lab):
    first = "  p0: &all\n    source: &files {path: a.csv, shard_rows: 7}\n"
    merged = "  last:\n    source: {<<: *files, path: b.csv}\n"
    copies = "".join(f"  p{n}: *all\n" for n in range(1, 200))
    lab.write("seqassets.yaml", f"pipelines:\n{first}{copies}{merged}")
    sources = [(node.source.path, node.source.shard_rows) for node in lab.graph.nodes.values()]
    assert sources == [("a.csv", 7)] * 200 + [("b.csv", 7)]


@pytest.mark.parametrize("value", ["&a [*a]", "&a {<<: *a}"])
def test_an_alias_inside_itself_is_refused(lab, value):
    lab.write("seqassets.yaml", GOOD.replace("a.csv", value))
    with pytest.raises(seqassets.UsageError, match="line 4: an alias refers to itself"):
        AssetGraph.load(lab.file)


CAPPED = """
import resource, sys
from pathlib import Path
from seqassets import UsageError
from seqassets.graph.yaml_file import YamlFile

resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
try:
    YamlFile(Path(sys.argv[1]))
except UsageError as error:
    print(error)
"""


@pytest.mark.parametrize("form", ["[{0}, {0}]", "{{<<: [{0}, {0}]}}"])
def test_aliases_that_double_forty_times_are_refused(lab, form):
    levels = (f"v{n + 1}: &v{n + 1} {form.format(f'*v{n}')}\n" for n in range(40))
    lab.write("seqassets.yaml", "v0: &v0 {k: 1}\n" + "".join(levels))
    done = subprocess.run([sys.executable, "-c", CAPPED, lab.file], capture_output=True, text=True)
    assert "aliases repeat more than the limit of 250,000" in done.stdout, done.stderr


def test_a_value_means_the_same_inside_a_merge(tmp_path):
    merged = "<<: &common {min_length: 010, column: overridden}"
    (file := tmp_path / "seqassets.yaml").write_text(GOOD.replace("min_length: 6", merged))
    stage = AssetGraph.load(file).stage_node("zinc/filtered").stage
    assert (stage.min_length, stage.column) == (10, "smiles")


def test_a_tilde_that_names_no_user_is_part_of_the_name(lab):
    lab.write("~no-such-user.csv", "text\na\n")
    lab.define("~no-such-user.csv", words={"use": "vocab", "path": "~no-such-user/v.json"})
    with pytest.raises(seqassets.UsageError, match=r"~no-such-user/v\.json does not exist"):
        lab.build()
    lab.define("~no-such-user.csv").build()
    assert lab.column("raw", "text") == ["a"]


@pytest.mark.parametrize(
    ("cron", "comes"),
    [("0 0 30 2 *", False), ("0 0 31 6,9 *", False), ("0 0 29 2 *", True), ("0 0 31 6,7 *", True)],
)
def test_a_schedule_must_name_a_date_that_comes(lab, cron, comes):
    lab.define_all(p={"source": {"path": "a.csv"}, "schedule": cron})
    if comes:
        assert lab.graph.pipelines["p"].schedule.cron == cron
    else:
        with pytest.raises(seqassets.UsageError, match=r"p\.schedule: .* a date that never comes"):
            seqassets.open(lab.file)
