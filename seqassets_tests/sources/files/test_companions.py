import pytest

from seqassets import SeqassetsError
from seqassets_tests.sources.formats.test_matrix_market import write_folder


def test_a_matrix_at_a_url_is_read_with_its_lists_and_again_when_one_changes(lab, bucket):
    write_folder(bucket.folder / "sample")
    lab.define(bucket.source("sample")).build()
    assert lab.column("raw", "gene_counts") == [[5, 1], [2]]
    assert lab.build() == {"raw": []}
    bucket.put("sample/barcodes.tsv", "first\nsecond\n")
    lab.build()
    assert lab.column("raw", "barcode") == ["first", "second"]


@pytest.mark.parametrize("at_url", [False, True])
def test_samples_may_share_one_list_of_genes_but_not_borrow_one(lab, request, at_url):
    bucket = at_url and request.getfixturevalue("bucket")
    folder = (bucket or lab).folder / "series"
    for prefix in ("a_", "b_"):
        write_folder(folder, prefix=prefix)
    (folder / "b_features.tsv").unlink()
    lab.define(bucket.source("series") if bucket else "series")
    with pytest.raises(SeqassetsError, match=r"b_matrix\.mtx .* does not name its genes"):
        lab.build()
    genes = (folder / "a_features.tsv").read_text()
    (folder / "a_features.tsv").unlink()
    (bucket.put if bucket else lab.write)("series/all_genes.tsv", genes)
    lab.build()
    assert lab.column("raw", "gene_counts") == [[5, 1], [2]] * 2
