"""A user's stage is rebuilt by its helpers and computed defaults, and gets its lists as meant."""

import pytest

from seqassets import UsageError

STAGE = """import os

import seqassets
from tools.first import first

STEP = 1


@seqassets.per_row
def value(text: str, *, step: int = STEP, base: int = int(os.environ["BASE"])) -> int:
    import late

    return base + step + first() + late.NUMBER
"""


def test_helpers_and_computed_defaults_count(lab, monkeypatch):
    monkeypatch.setenv("BASE", "1000")
    lab.write("a.csv", "text\nrow\n")
    lab.write("valuing.py", STAGE)
    lab.write("tools/first.py", "from .second import NUMBER\ndef first(): return NUMBER")
    lab.write("tools/second.py", "NUMBER = 100")
    lab.write("late.py", "NUMBER = 10")
    lab.define("a.csv", valued={"use": "valuing:value"})

    def built():
        return lab.build()["valued"], lab.column("valued", "value")

    assert built() == ([0], [1111])
    assert lab.version("valued").recipe.settings == {"base": 1000}
    lab.write("late.py", "NUMBER = 10  # A remark.")
    lab.write("unused.py", "NUMBER = 5")
    assert built() == ([], [1111])
    lab.write("late.py", "NUMBER = 20")
    assert built() == ([0], [1121])
    lab.write("tools/second.py", "NUMBER = 200")
    assert built() == ([0], [1221])
    monkeypatch.setenv("BASE", "2000")
    lab.run("build")
    assert lab.column("valued", "value") == [2221]


LISTS = """import seqassets


@seqassets.per_row
def f(text: str, *, sizes: list[int] = [], words: list[str] = [], flags: list[bool] = []) -> int:
    return 0
"""


def test_lists_mean_what_they_seem_to(lab):
    def stage(settings):
        lab.write("listing.py", LISTS)
        stages = f"stages: {{s: {{use: 'listing:f', {settings}}}}}"
        lab.write("seqassets.yaml", f"pipelines: {{p: {{source: {{path: a.csv}}, {stages}}}}}")
        return lab.graph.stage_node("p/s").stage

    found = stage("sizes: [128,256,1, 050], words: [yes, no, On], flags: [yes, off, true]")
    assert found.sizes == [128, 256, 1, 50] and found.words == ["yes", "no", "On"]
    assert found.flags == [True, False, True]
    for settings, message in {
        "sizes: [1,000]": "a comma has cut a number in two",
        "sizes: [5, 12,050]": "a comma has cut a number in two",
        "sizes: [yes]": 'valid integer, but found "yes"',
        "sizes: [true]": "true or false does not fit",
    }.items():
        with pytest.raises(UsageError, match=message):
            stage(settings)
