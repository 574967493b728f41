"""`quality` beside datatrove itself, which takes seconds to import."""

import pytest
from datatrove.data import Document
from datatrove.pipeline import filters

from seqassets_tests.stages.curation.test_quality import EDITED, PAGES, judged


@pytest.mark.parametrize("end_punctuation", [False, True])
def test_each_rule_fires_and_edits_as_in_datatrove(lab, end_punctuation):
    chain = [
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.C4QualityFilter(filter_no_terminal_punct=end_punctuation),
        filters.FineWebQualityFilter(),
    ]

    def reason_or_text(text):
        page = Document(text, "id")
        results = (rules.filter(page) for rules in chain)
        return next((result[1] for result in results if result is not True), None) or page.text

    texts = [*PAGES.values(), EDITED]
    found = judged(lab, texts, c4={"end_punctuation": end_punctuation})
    expected = list(map(reason_or_text, texts))
    assert [value if why == "kept" else why for why, value in found] == expected
