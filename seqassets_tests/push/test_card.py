"""What a card says of the rows, and what the project file adds to it."""

import json

import yaml
from markdown_it import MarkdownIt


def card_of(lab, asset):
    out = lab.folder / "out" / asset
    lab.project.push(asset, out)
    return (out / "README.md").read_text()


def test_a_card_has_tokens_shares_a_row_a_licence_and_notes(lab):
    padded = {"input_ids": [5, 6, 0, 0], "attention_mask": [1, 1, 0, 0]}
    lab.write_rows("a.jsonl", [{"text": "<b>x</b> | `y`\n# z", **padded}] * 6)
    lab.write_rows("b.jsonl", [{"text": "<b>x</b> | `y`\n# z", "input_ids": [7] * 4}] * 2)
    notes = "# One <img src=x> *two*\n- three\n\n    1. [four](u)"
    stages = {
        "mixed": {"use": "mix", "inputs": {"a/raw": 3, "b/raw": 1}},
        "ids": {"use": "export", "format": "jsonl", "columns": ["input_ids"]},
    }
    lab.define_all(
        **{name: {"source": {"path": f"{name}.jsonl"}} for name in "ab"},
        p={"stages": stages, "card": {"license": "CC-BY-4.0", "notes": notes}},
    ).build_all()
    card, exported = card_of(lab, "p/mixed"), card_of(lab, "p/ids")
    for text in (card, exported):
        assert yaml.safe_load(text.split("---\n")[1])["license"] == "cc-by-4.0"
        assert "| `input_ids` | `train` | 20 |" in text
        assert "| `train` | `a/raw` | 6 | 75.0% | 12 | 60.0% |" in text
        assert "| `train` | `b/raw` | 2 | 25.0% | 8 | 40.0% |" in text
        assert "| `input_ids` | `[" in text
    assert "<b>" not in exported
    html = MarkdownIt().enable("table").render(card)
    assert "<td><code>&lt;b&gt;x&lt;/b&gt; | `y`\\n# z</code></td>" in html
    assert "<p># One &lt;img src=x&gt; *two*<br />\n- three</p>\n<p>1. [four](u)</p>" in html
    described = json.loads((lab.folder / "out/p/mixed/croissant.json").read_text())
    assert described["license"] == "CC-BY-4.0"
    assert "license" not in card_of(lab, "a/raw")


def test_a_sample_row_shows_no_key_and_nothing_that_was_masked(lab):
    key = "sk-" + "dummy" * 5
    row = {"text": f"Ask ann@uni.edu for {key}", "url": "/u/ann@uni.edu", "api_key": "hunter22"}
    lab.write_rows("a.jsonl", [row])
    stages = {
        "masked": {"use": "mask", "column": "text"},
        "again": {"use": "derive", "columns": {"text": "url"}},
    }
    card = {"license": "Ask *us*"}
    lab.define_all(p={"source": {"path": "a.jsonl"}, "stages": stages, "card": card}).build()
    raw, masked, again = (card_of(lab, f"p/{name}") for name in ("raw", "masked", "again"))
    assert "| `text` | `Ask ann@uni.edu for ***` |" in raw
    assert "| `text` | `Ask email@example.com for ***` |" in masked
    assert "did not go through them: `url`, `api_key`." in masked
    assert "uni.edu" not in masked + again
    assert not [secret for secret in (key, "hunter22") if secret in raw + masked + again]
    assert "\nlicense: other\n" in raw
    assert r"Licence: Ask \*us\*" in raw
