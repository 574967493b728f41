"""The demo gives the same rows and version ids in a bucket as in a folder."""

import seqassets
from seqassets import starters
from seqassets_tests.released.stores import facts


def test_the_demo_is_the_same_in_a_bucket(lab, bucket_url, another_machine):
    text = starters.write_demo(lab.file).read_text()
    lab.build_all()
    expected = facts(lab.project)
    lab.file.write_text(text.replace("store: store\n", f"store: {bucket_url}\n"))
    assert lab.build_all().keys() == expected.keys()
    another_machine()
    assert facts(seqassets.open(bucket_url)) == expected
