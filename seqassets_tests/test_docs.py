import json
import re
import shlex

import dagster as dg
import jsonschema
import pytest
import yaml
from typer.testing import CliRunner

from seqassets import stage_api
from seqassets.cli import app
from seqassets.graph.json_schema import project_schema
from seqassets.sources.formats import FORMATS
from seqassets.stage_api import columns
from seqassets.stage_api.hooks import StageHooks
from seqassets.stages import BUILT_IN
from seqassets_tests.lab import numbered
from seqassets_tests.manual import CLONE, blocks, console_steps

PAGES = [CLONE / "README.md", *sorted((CLONE / "docs").glob("*.md"))]
SCHEMA = json.loads((CLONE / "docs/seqassets.schema.json").read_text())
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)


def test_the_stages_in_the_manual_work(lab):
    lab.write("my_stages.py", "\n\n".join(blocks("docs/stages.md", "python")))
    lab.write("a.csv", "id,smiles\n1,c1ccccc1\n2,[Na+].[Cl-]\n3,\n4,CCl\n")
    lab.define(
        {"path": "a.csv", "shard_rows": 2},
        upper={"use": "my_stages:Upper", "column": "smiles"},
        weights={"use": "my_stages:weight"},
        single={"use": "my_stages:NoSalts"},
        numbered={"use": "my_stages:Numbered"},
    ).build()
    rows = lab.asset("numbered").arrow().select(["upper", "n"])
    assert rows.to_pydict() == {"upper": ["C1CCCCC1", "CCL"], "n": [0, 1]}
    assert lab.version("single").set_aside == {"salt": 1}
    notebook = {"__name__": "__main__"}
    exec("\n\n".join(blocks("docs/stages.md", "python")), notebook)
    notebook["test_weight"]()
    assert notebook["weigh"](lab.folder)["weight"].tolist() == [78.1, 58.4, 50.5]


def test_the_stage_that_writes_a_file_works(lab):
    lab.write("my_stages.py", blocks("docs/stage-api.md", "python")[0])
    lab.write("a.csv", numbered(5))
    lab.define({"path": "a.csv", "shard_rows": 2}, counted={"use": "my_stages:RowCount"}).build()
    assert (lab.store / "p/counted/count.txt").read_text() == "5\n"


@pytest.mark.parametrize("name", ["sources", "text-files", "json", "subsets"])
def test_a_page_s_first_example_prints_what_the_page_shows(lab, monkeypatch, name):
    """Its files are those that it shows with `cat`, and its project is its first."""
    page = f"docs/{name}.md"
    lab.write("seqassets.yaml", blocks(page, "yaml")[0])
    commands = {}
    for command, shown in console_steps(page):
        if command.startswith("cat "):
            lab.write(command.removeprefix("cat "), shown)
        else:
            commands[command] = shown
    lab.build()
    monkeypatch.chdir(lab.folder)
    printed = {line: CliRunner().invoke(app, shlex.split(line)[1:]).stdout for line in commands}
    assert commands and printed == commands


def test_every_whole_project_file_is_valid(lab):
    found = [block for page in PAGES for block in blocks(page, "yaml") if "pipelines:" in block]
    assert found
    for block in found:
        lab.write("seqassets.yaml", block)
        assert lab.project._asset_names()
        VALIDATOR.validate(yaml.safe_load(block))


def test_every_source_and_stage_that_is_shown_alone_is_valid():
    shown = [yaml.safe_load(block) for page in PAGES for block in blocks(page, "yaml")]
    sources = [block for block in shown if "source" in block]
    stages = [block for block in shown if all("use" in value for value in block.values())]
    assert sources and stages
    for pipeline in (*sources, *({"stages": block} for block in stages)):
        VALIDATOR.validate({"pipelines": {"p": {"stages": {}, **pipeline}}})


def test_the_example_of_combining_does_what_the_page_says(lab):
    lab.write("seqassets.yaml", blocks("docs/combining.md", "yaml")[0])
    words = [" ".join(f"w{n * k % 97}" for k in range(40)) for n in range(100)]
    lab.write_rows("web/a.jsonl", [{"title": "A page", "body": text} for text in words])
    lab.write("books/a.txt", "\n\n".join(words))
    lab.build_all("blend")
    sources = lab.project.trace("blend/blocks", row=0)["sources"]
    assert {source["file"] for source in sources} == {"web/a.jsonl", "books/a.txt"}
    lab.write("books/a.txt", "\n\n".join(words[1:]))
    assert {name.split("/")[0] for name in lab.build_all("blend")} == {"books", "blend"}


def test_the_schema_is_current_takes_the_starters_and_finds_slips():
    assert project_schema() == SCHEMA, "run: make records"
    VALIDATOR.check_schema(SCHEMA)
    for starter in (CLONE / "seqassets/starters").glob("*.yaml"):
        VALIDATOR.validate(yaml.safe_load(starter.read_text()))
    for stage in ({"use": "filtr"}, {"use": "filter", "colum": "a"}, {"use": "embed"}):
        project = {"pipelines": {"p": {"source": {"path": "a"}, "stages": {"s": stage}}}}
        with pytest.raises(jsonschema.ValidationError):
            VALIDATOR.validate(project)


def test_the_examples_of_reading_run(lab, tiny_model, monkeypatch):
    """The README's pipeline, with a tiny model, under the code and commands of several pages."""
    (project,) = blocks("README.md", "yaml")
    lab.write("seqassets.yaml", project.replace("entropy/roberta_zinc_480m", tiny_model("roberta")))
    molecules = numbered(40).replace("text", "smiles").replace("word", "CCCCCC")
    lab.write("data/zinc.csv", molecules)
    lab.build()
    monkeypatch.chdir(lab.folder)
    batches = []
    names = {"dg": dg, "model": lambda **batch: batches.append(batch)}
    for page in ("README.md", "docs/loading.md", "docs/sql.md", "docs/dagster.md"):
        for block in blocks(page, "python"):
            exec(block, names)
    assert (names["table"].num_rows, len(batches)) == (40, 3)
    dg.Definitions.validate_loadable(names["defs"])
    for page in ("docs/sql.md", "docs/store.md"):
        for line in "".join(blocks(page, "sh")).replace(" && ", "\n").splitlines():
            # A folder stands in for the bucket. The tests of `copy` have a real one.
            lab.run(*shlex.split(line.replace("s3://lab/store", "copied"), comments=True)[1:])


def test_every_link_leads_to_a_page_and_a_heading():
    for page in [*PAGES, CLONE / "CHANGELOG.md"]:
        # A SMILES in backticks can look like a link.
        without_code = re.sub(r"`[^`\n]*`", "", prose(page))
        for name, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", without_code):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not heading or heading in anchors(target), f"{page.name}: {name}#{heading}"


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page():
    readme = (CLONE / "README.md").read_text()
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme]


def test_the_stage_interface_is_documented_in_full():
    pages = "".join((CLONE / "docs" / name).read_text() for name in ("stages.md", "stage-api.md"))
    owners = (stage_api.Stage, StageHooks, stage_api.Output, stage_api.Input, stage_api.Task)
    members = [
        name for owner in owners for name in vars(owner) if not name.startswith(("_", "model_"))
    ]
    names = {*stage_api.__all__, *columns.__all__, *members} - {"Input", "Output", "Batch"}
    assert not [name for name in names if not re.search(rf"\b{name}\b", pages)]


def test_the_architecture_names_files_that_exist():
    files = [path.as_posix() for path in CLONE.glob("seqassets*/**/*.py")]
    for name in re.findall(r"`([\w/]+\.py)`", (CLONE / "docs/architecture.md").read_text()):
        assert any(file.endswith(f"/{name}") for file in files), name


def test_every_stage_format_and_command_is_in_its_list():
    commands = [command.callback.__name__ for command in app.registered_commands]
    lists = {"project-file.md": BUILT_IN, "sources.md": FORMATS, "commands.md": commands}
    for page, names in lists.items():
        text = (CLONE / "docs" / page).read_text()
        assert not [name for name in names if not re.search(rf"`{name}[` ]", text)], page
