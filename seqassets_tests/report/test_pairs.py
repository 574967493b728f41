from seqassets_tests.catalog.test_matches import QUESTION, write_project
from seqassets_tests.report.test_page import HOSTILE, texts


def test_a_row_stands_beside_its_match_and_stays_text(lab, page, look):
    # Each operator of this text is a word, which makes the copy less like the page.
    project = write_project(lab, HOSTILE).file.read_text()
    lab.file.write_text(
        project.replace("use: near_dedupe", "threshold: 0.6\n        use: near_dedupe")
    )
    lab.build_all()
    find = look()
    assert page.locator("img, script, [onerror], [src]").count() == 0
    _, row, kept = find("p/distinct").locator(".pairs td").all()
    assert row.bounding_box()["y"] == kept.bounding_box()["y"]
    assert row.inner_text().endswith(HOSTILE) and "a.jsonl, line 2" in kept.inner_text()
    assert (row.locator("mark").count(), kept.locator("mark").count()) == (1, 0)
    assert texts(find("p/clean").locator(".pairs mark")) == [QUESTION[:-1].upper(), QUESTION[:-1]]
