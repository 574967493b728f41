from seqassets_tests.catalog.test_matches import QUESTION, write_project
from seqassets_tests.midi.handmade import midi_file, play
from seqassets_tests.report.test_page import FOREIGN, HOSTILE, texts


def test_a_row_stands_beside_its_match_and_stays_text(lab, page, look):
    # Each operator of this text is a word, which makes the copy less like the page.
    project = write_project(lab, HOSTILE).file.read_text()
    lab.file.write_text(
        project.replace("use: near_dedupe", "threshold: 0.6\n        use: near_dedupe")
    )
    lab.build_all()
    find = look()
    assert page.locator(FOREIGN).count() == 0
    _, row, kept = find("p/distinct").locator(".pairs td").all()
    assert row.bounding_box()["y"] == kept.bounding_box()["y"]
    assert all(text.endswith(HOSTILE) for text in row.locator("div").all_text_contents())
    assert "a.jsonl, line 2" in kept.inner_text()
    assert (row.locator("mark").count(), kept.locator("mark").count()) == (1, 0)
    assert texts(find("p/clean").locator(".pairs mark")) == [QUESTION[:-1].upper(), QUESTION[:-1]]


def test_molecules_and_songs_are_drawn_and_vectors_show_their_text(lab, look):
    lab.write("m.csv", "smiles\nCCCCCCCCCCO\nCCCCCCCCCCCO\n")
    vectors = [("a grey cat", [1.0, 0.5]), ("a gray cat", [1.0, 0.51])]
    lab.write_rows("v.jsonl", [{"text": text, "v": vector} for text, vector in vectors])
    for name, key in (("a", 50), ("b", 55)):
        notes = [(96 * n, 96, key + n * n % 17) for n in range(40)]
        lab.write(f"songs/{name}.mid", midi_file(play(notes)))

    def pipeline(path, before=(), source=(), **settings):
        stages = {**dict(before), "d": {"use": "near_dedupe", **settings}}
        return {"source": {"path": path, **dict(source)}, "stages": stages}

    prints = {"prints": {"use": "fingerprint", "column": "smiles"}}
    lab.define_all(
        m=pipeline("m.csv", prints, column="fingerprint"),
        v=pipeline("v.jsonl", column="v"),
        s=pipeline("songs", {"n": {"use": "parse_midi"}}, {"format": "midi"}, column="notes"),
    ).build_all(workers=1)
    find = look()
    assert texts(find("m/d").locator(".pairs div:has(svg) > small")) == [
        "C" * 11 + "O",
        "C" * 10 + "O",
    ]
    assert texts(find("v/d").locator(".pairs td > div")) == ["a gray cat", "a grey cat"]
    assert find("s/d").locator(".pairs .roll").count() == 2
    assert (
        "sets 0.95 as the upper limit for the similarity to a kept row, by cosine"
        in texts(find("v/d").locator(".bound p"))[0]
    )
