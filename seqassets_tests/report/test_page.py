"""The report as a browser shows it."""

import shutil
import sys
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest

from seqassets.report import lookup
from seqassets.store.shards import arrow_objects
from seqassets_tests.graph.corpora import write_corpora, write_pages
from seqassets_tests.lab import numbered
from seqassets_tests.midi.handmade import meter, midi_file, play
from seqassets_tests.stages.genes.handmade import gene, write_dictionaries, write_h5ad

HOSTILE = """"'></td><img src=x.png onerror=alert(1)><script>alert(2)</script>{{ 7 * 7 }}&amp;"""
FOREIGN = "img, main script:not(.lookup > [type$=json]), [onerror], [src]"


def texts(locator):
    return [" ".join(text.split()) for text in locator.all_text_contents()]


def test_users_text_stays_text_and_the_page_makes_no_request(lab, page, look):
    file = "<img src=y.png onerror=alert(3)>.jsonl"
    rows = [{HOSTILE: f"{HOSTILE}{n % 2}", "smiles": f"C |${HOSTILE}$|"} for n in range(4)]
    lab.write_rows(file, [{HOSTILE: "a\u202eb", "smiles": "C"}, *rows])
    lab.define(file, short={"use": "filter", "column": HOSTILE, "max_length": 5}).build()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    find = look()
    assert requests == [page.url]
    assert page.locator(FOREIGN).count() == 0
    page.fill(".lookup input", "alert(2)")
    assert HOSTILE in page.inner_text(".results") and page.locator(FOREIGN).count() == 0
    assert HOSTILE in texts(find("p/raw").locator(".rows thead span"))
    cells = texts(find("p/raw").locator(".rows td"))
    assert {f"{HOSTILE}0", f"C |${HOSTILE}$|", r"a\u202eb"} <= set(cells)
    assert texts(find("p/short").locator(".examples .place"))[0] == f"{file}, line 2"
    assert texts(find("p/short").locator(".examples .prose"))[0] == f"{HOSTILE}0"
    assert f"column: {HOSTILE}" in texts(find("p/short").locator(".settings span"))


def test_a_notebook_keeps_its_styles_and_the_links_stay_in_the_report(lab, page):
    lab.write_rows("a.jsonl", [{"text": HOSTILE}])
    lab.define("a.jsonl").build()
    notebook = lab.write("notebook.html", "<h1>Mine</h1>" + lab.project.report()._repr_html_())
    page.unroute_all()
    page.goto(notebook.as_uri())
    frame, size = page.frame_locator("iframe"), "h1 => getComputedStyle(h1).fontSize"
    assert page.locator("h1").evaluate(size) == "32px" != frame.locator("h1").evaluate(size)
    frame.locator(".funnel a").click()
    assert texts(frame.locator("article:target .rows td")) == [HOSTILE]
    frame.locator(".lookup input").fill("1")
    assert texts(frame.locator(".results .state")) == ["reached p/raw"]


def test_it_follows_the_system_into_the_dark(lab, page, look):
    lab.write("a.csv", numbered(1))
    lab.define("a.csv")
    look()
    colours = "b => [getComputedStyle(b).color, getComputedStyle(b).backgroundColor]"
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        ink, paper = (int(c[4:].split(",")[0]) for c in page.locator("body").evaluate(colours))
        assert (paper - ink if scheme == "light" else ink - paper) > 200


def test_pipelines_that_meet_with_assets_unbuilt_stale_or_of_files(lab, page, look):
    write_corpora(lab).build_all("blend/mixed")
    find = look()
    assert page.locator(".arrow").count() == sum(len(n.inputs) for n in lab.graph.nodes.values())
    boxes = {tuple(box.bounding_box().values()) for box in page.locator(".graph rect").all()}
    assert len(boxes) == len(lab.graph.nodes)
    assert all(
        abs(a[0] - b[0]) > a[2] or abs(a[1] - b[1]) > a[3] for a, b in combinations(boxes, 2)
    )
    mixed, blocks = texts(find("blend/").locator(".funnel tr"))
    count = lab.project._version("blend/mixed").rows
    assert mixed.startswith(f"mixed from web/tokens, books/tokens {count} rows")
    assert blocks == "blocks from mixed never built"
    assert "tokenizer.json" in texts(find("web/vocab").locator(".files td"))
    assert texts(find("web/tokens").locator("td.tokens"))[0].startswith("Page 0 ")
    assert texts(find("web/tokens").locator("header .state")) == ["up to date"]

    write_pages(lab, 0, seed=9)
    find = look("web/titled")
    assert texts(page.locator("h3")) == ["web/raw", "web/titled"]
    assert texts(find("web/titled").locator("header .state")) == ["source changed"]


def test_counts_checks_histograms_and_examples(lab, look):
    lab.write("a.csv", "text\n" + "".join(f"{'x' * (1 + n % 10)}\n" for n in range(100)))
    lab.define(
        {"path": "a.csv", "shard_rows": 30},
        kept={"use": "filter", "column": "text", "min_length": 2, "max_length": 7},
        parts={
            "use": "split",
            "method": "order",
            "splits": {"train": 50, "test": 10},
            "checks": {"leakage": "warn"},
        },
    ).build()
    find = look()
    assert texts(find("p/").locator(".funnel tr"))[1] == "kept from raw 60 rows 40 set aside"
    assert texts(find("p/kept").locator("summary")) == ["too_long 30 rows", "too_short 10 rows"]
    lines = texts(find("p/kept").locator("details").first.locator(".place"))
    assert lines[:6] == [f"a.csv, line {n + 2}" for n in range(7, 60, 10)]
    bars = texts(find("p/kept").locator(".charts .histogram title"))
    assert bars == [f"{length}: 10 rows" for length in range(2, 8)]
    assert texts(find("p/parts").locator(".splits span")) == ["train 50", "test 10"]
    assert texts(find("p/parts").locator(".checks .state")) == ["passed", "warning"]

    # Finding the leak again would take reading every row.
    shutil.rmtree(lab.project._store.local_cache("versions") / "p/parts" / lab.version("parts").id)
    assert texts(look()("p/parts").locator(".checks .state")) == ["passed", "unknown"]


def test_rows_are_drawn_in_their_own_kind(lab, look, tiny_model, monkeypatch):
    lab.write("m.csv", "smiles\nCCO\nC1CC\n")
    lab.write_rows("q.jsonl", [{"instruction": "CC", "input": "", "output": "NO"}])
    lab.write("songs/a.mid", midi_file(meter(3, 4), play([(0, 96, 60), (288, 96, 72)])))
    write_dictionaries(lab.folder / "words", "V2")
    write_h5ad(lab.folder / "c.h5ad", np.array([[1, 9, 4]]), [gene(6), gene(9), gene(12)])
    prompt = {"template": "{instruction}=", "labels": True, "tokenizer": tiny_model("gpt2")}
    ranking = {"use": "rank_genes", "model_version": "V2", "dictionaries": "words"}
    lab.define_all(
        m={"source": {"path": "m.csv"}},
        q={"source": {"path": "q.jsonl"}, "stages": {"ids": {"use": "prompt", **prompt}}},
        c={"source": {"path": "c.h5ad"}, "stages": {"ids": ranking}},
        s={"source": {"path": "songs", "format": "midi"}},
    ).build_all()
    find = look()
    assert texts(find("m/raw").locator("td:has(svg .bond-1)")) == ["CCO"]
    assert texts(find("m/raw").locator("td.word")) == ["C1CC"]
    (labelled,) = texts(find("q/ids").locator("mark"))
    assert labelled.startswith("NO")
    assert texts(find("q/ids").locator(".training > span"))[0] == "In colour: trained on"
    assert texts(find("c/raw").locator(".gene")) == [
        f"{gene(9)} 9",
        f"{gene(12)} 4",
        f"{gene(6)} 1",
    ]
    assert texts(find("c/ids").locator(".gene")) == ["C9orf", "C12orf", "C6orf"]
    assert texts(find("s/raw").locator(".roll text, .roll title")) == ["C4", "C5", "Grand Piano"]
    assert find("s/raw").locator(".notes").get_attribute("d").count("M") == 2
    assert texts(find("s/raw").locator("tbody th small")) == ["a.mid", "line 1"]

    monkeypatch.setitem(sys.modules, "rdkit", None)
    assert texts(look("m")("m/raw").locator("td.word")) == ["CCO", "C1CC"]


def write_arrow(lab, table):
    with pa.ipc.new_stream(str(lab.folder / "a.arrow"), table.schema) as stream:
        stream.write_table(table)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_odd_values_are_shown_and_a_lost_source_is_named(lab, look):
    columns = {
        "extreme": [-1.7e308, float("nan"), 1.7e308],
        "hash": pa.array([2**64 - 1, 2**64 - 2, 0], pa.uint64()),
        "half": pa.array([0.5, 1, None], pa.float16()),
        "late": pa.array([2**62, 0, None], pa.timestamp("us")),
        "nested": [[{"a": [1]}], None, []],
        "vector": pa.array([[1.0, 1.0]] * 3, pa.list_(pa.float32(), 2)),
        "long": ["x" * 1_000_000, "", None],
        "smiles": pa.array([None] * 3, pa.string()),
    }
    write_arrow(lab, pa.table(columns))
    lab.define("a.arrow", mixed={"use": "shuffle", "seed": 1}).build()
    assert "1,000,000 characters" in look()("p/raw").inner_text()
    assert (lab.folder / "report.html").stat().st_size < 100_000
    (lab.folder / "a.arrow").unlink()
    find = look()
    assert "a.arrow is no longer at" in find("p/raw").locator(".problem").inner_text()
    assert find("p/mixed").locator(".rows tbody tr").count() == 3


def test_of_many_shards_only_a_few_are_read(lab, monkeypatch):
    lab.write("a.csv", numbered(60))
    lab.define({"path": "a.csv", "shard_rows": 1}).build()
    # A source that is small enough to be looked up is read whole.
    monkeypatch.setattr(lookup, "MOST_RECORDS", 59)
    read, local_file = set(), arrow_objects.local_file

    def watched(store, file, *ranges):
        read.add(file.key)
        return local_file(store, file, *ranges)

    monkeypatch.setattr(arrow_objects, "local_file", watched)
    assert "word19" in lab.project.report().html
    assert 0 < len(read) <= 20 + 16


def test_the_command(lab):
    lab.write("a.csv", numbered(3))
    lab.define("a.csv", mixed={"use": "shuffle", "seed": 1}).build()
    assert "report.html" in lab.run("report").stdout
    assert "p/mixed" in (lab.folder / "report.html").read_text()
    assert lab.json("report", "p/raw", "--out", "raw.html") == {"file": "raw.html"}
    assert "p/mixed" not in (lab.folder / "raw.html").read_text()
    assert "Cannot write no/r.html" in lab.run("report", "--out", "no/r.html", status=1).stderr
    assert 'Did you mean "p/raw"' in lab.run("report", "p/rwa", status=2).stderr
