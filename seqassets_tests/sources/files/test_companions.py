from seqassets_tests.sources.formats.test_matrix_market import write_folder


def test_a_matrix_at_a_url_is_read_with_its_lists_and_again_when_one_changes(lab, bucket):
    write_folder(bucket.folder / "sample")
    lab.define(bucket.source("sample")).build()
    assert lab.column("raw", "gene_counts") == [[5, 1], [2]]
    assert lab.build() == {"raw": []}
    bucket.put("sample/barcodes.tsv", "first\nsecond\n")
    lab.build()
    assert lab.column("raw", "barcode") == ["first", "second"]
