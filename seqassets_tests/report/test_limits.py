"""Built-in stages explain their thresholds, with the figures that they judged by."""

import pyarrow as pa
import pytest
from tokenizers import Tokenizer

from seqassets.report import rejects
from seqassets.report.sections import sections_of
from seqassets.stage_api import sql_limits
from seqassets.stages.curation.quality import Quality
from seqassets_tests.lab import numbered


def explained(lab, asset):
    """By reason and setting: the limit, and the figures of the examples."""
    section = sections_of(lab.graph, [asset])[0]
    assert not section.problem
    return {
        (reason, group.limit.setting): (group.limit.value, [e.get("figure") for e in group.entries])
        for reason, groups in section.rejects.items()
        for group in groups
        if group.limit
    }


def test_each_limit_of_quality_names_the_reason_that_its_rule_gives():
    class Reasons(list):
        def set_aside(self, origins, reason, values):
            self.append((reason, float(values[0].as_py())))

    line = "- A # line that goes on and on with the same 10 words again..."
    page = pa.record_batch({"text": [f"{line}\n\n{line}\n\nSHOUTING HERE\nok\n{line}"]})
    batch = type("Batch", (), {"rows": page, "origins": pa.array([0]).to_numpy()})
    sets = ["gopher_repetition", "gopher", "c4", "fineweb", "dclm"]
    limits = Quality(column="text", rules=sets).reject_limits(page.schema)
    assert len(limits) == 29
    for limit in limits:
        name, setting = limit.setting.split(".")
        off = {
            each.setting.split(".")[1]: None
            for each in limits
            if each.setting.startswith(f"{name}.")
        }
        strictest = {
            "min_stop_words": 8,
            "min_words": 99,
            "min_word_length": 9,
            "min_sentences": 99,
        }
        value = strictest.get(setting, 1) if limit.is_minimum else 0
        stage = Quality(
            column="text", rules=[name], language="en", **{name: off | {setting: value}}
        )
        stage._judged(batch, out := Reasons())
        ((reason, figure),) = out
        assert reason == limit.reason and (figure < value if limit.is_minimum else figure > value)


def test_the_other_stages_give_their_limits_and_figures(lab, tiny_model):
    english = "The weather was fine, and so we all went down to the river for a swim."
    texts = [english, "Das Wetter war gut, und wir gingen alle zum Fluss.", "ok go", "CCO " * 9]
    rows = [{"text": text, "score": n, "input_ids": [1] * (n + 3)} for n, text in enumerate(texts)]
    lab.write_rows("a.jsonl", rows)
    lab.write_rows("b.jsonl", [{"text": f"{english[:-1]} and then a nap."}])
    stages = {
        "language": {"keep": ["en"], "min_score": 0.95, "column": "text"},
        "top": {"by": "score", "rows": 1},
        "pack": {"mode": "pad", "length": 4, "too_long": "set_aside", "pad_id": 0},
        "extract": {"column": "text", "max_bytes": 1},
        "decontaminate": {"column": "text", "other": "b/raw"},
        "prompt": {"template": "{text}", "tokenizer": tiny_model("gpt2"), "max_length": 12},
    }
    stages["prompt"] |= {"truncation": "set_aside"}
    stages["extract"] |= {"max_bytes": 60, "extractor": "resiliparse"}
    own = {use: {"use": use, "input": "raw", **settings} for use, settings in stages.items()}
    lab.define_all(
        b={"source": {"path": "b.jsonl"}}, p={"source": {"path": "a.jsonl"}, "stages": own}
    )
    lab.build_all(workers=1)
    assert explained(lab, "p/top") == {("not_top", "rows"): (None, [2, 1, 0])}
    assert explained(lab, "p/pack") == {("too_long", "length"): (4, [5, 6])}
    assert explained(lab, "p/extract") == {("too_large", "max_bytes"): (60, [len(english)])}
    assert explained(lab, "p/decontaminate") == {("contaminated", "coverage"): (0.5, [0.8])}
    ((limit, scores),) = explained(lab, "p/language").values()
    assert limit == 0.95 > max(scores) and len(scores) < 3
    encode = Tokenizer.from_file(f"{tiny_model('gpt2')}/tokenizer.json").encode
    lengths = sorted(length for text in texts if (length := len(encode(text))) > 12)
    assert lengths and explained(lab, "p/prompt") == {("too_long", "max_length"): (12, lengths)}


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("a >= 2.5 and -1 > b", [(2.5, True, [1, None]), (-1, False, [None, 9])]),
        ("a + b between 0 and 5", [(0, True, [-1, None]), (5, False, [None, 12])]),
        ("a > 1 or b > 1", []),
        ("a > b and a = 3", []),
    ],
)
def test_a_condition_has_a_limit_for_each_number_that_a_row_must_pass(condition, expected):
    rows = pa.record_batch({"a": [1, 3], "b": [-2, 9]})
    limits = sql_limits(rows.schema, condition, "where", "where")
    assert [(x.value, x.is_minimum, x.figure(rows).to_pylist()) for x in limits] == expected


def test_of_many_rejects_a_sample_from_all_over_is_read(lab, monkeypatch):
    lab.write("a.csv", numbered(400))
    source = {"path": "a.csv", "shard_rows": 20, "types": {"id": "int64"}}
    lab.define(source, kept={"use": "filter", "where": "id < 10"}).build(workers=1)
    monkeypatch.setattr(rejects, "_LEDGERS", 5)
    monkeypatch.setattr(rejects, "_ENTRIES_A_REASON", 45)
    ((group,),) = sections_of(lab.graph, ["p/kept"])[0].rejects.values()
    assert (group.chart.rows, group.chart.low, group.chart.high) == (45, "10", "399")
