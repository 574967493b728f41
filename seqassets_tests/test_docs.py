import re
from pathlib import Path

CLONE = Path(__file__).parents[1]
PAGES = [CLONE / "README.md", *sorted((CLONE / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CLONE / page).read_text(), re.S)


def test_the_stages_in_the_manual_work(lab):
    lab.write("my_stages.py", "\n\n".join(blocks("docs/stages.md", "python")))
    lab.write("a.csv", "id,smiles\n1,c1ccccc1\n2,[Na+].[Cl-]\n3,\n4,CCl\n")
    lab.define(
        {"path": "a.csv", "shard_rows": 2},
        upper={"use": "my_stages:Upper", "column": "smiles"},
        single={"use": "my_stages:NoSalts"},
        numbered={"use": "my_stages:Numbered"},
    ).build()
    rows = lab.asset("numbered").arrow().select(["upper", "n"])
    assert rows.to_pydict() == {"upper": ["C1CCCCC1", "CCL"], "n": [0, 1]}
    assert lab.version("single").set_aside == {"salt": 1}


def test_every_whole_project_file_is_valid(lab):
    found = [block for page in PAGES for block in blocks(page, "yaml") if "pipelines:" in block]
    assert found
    for block in found:
        lab.write("seqassets.yaml", block)
        assert lab.project._asset_names()


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
