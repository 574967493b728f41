from seqassets.defs.metadata import overview
from seqassets_tests.catalog.test_matches import write_project


def test_the_overview_has_a_row_beside_its_match_and_no_markdown_of_the_data(lab):
    write_project(lab, "![a](b.png) | c").build_all()
    store = lab.project._store
    table = overview(store, lab.version("distinct"))["examples of near_duplicate"].md_str
    assert r"word99 \!\[**a\]\(b\.png\) \| c** | word0 " in table
    assert r"*p\/raw train row 1\, from a\.jsonl\, line 2*" in table
    table = overview(store, lab.version("clean"))["examples of contaminated"].md_str
    assert "| **Ada has 7 apples" in table
