import os
import pickle
import shutil

import numpy as np
import pytest

from seqassets import SeqassetsError
from seqassets_tests.stages.genes.handmade import (
    SIZES,
    gene,
    median,
    write_dictionaries,
    write_h5ad,
    write_loom,
)

GENES = [gene(n) for n in (12, 10, 11, 15)]


def write(lab, counts, genes=GENES, name="a.h5ad", **options):
    return write_h5ad(lab.folder / name, counts, genes, **options)


@pytest.mark.parametrize(
    ("version", "expected", "kind"),
    [("V1", [[12, 15, 11], [10]], "int16"), ("V2", [[2, 12, 3], [2, 10, 3]], "int32")],
)
def test_genes_go_by_count_over_median_and_ties_by_token(lab, ranking, version, expected, kind):
    write(lab, [[2, 2, 5, 2], [0, 0, 0, 0], [0, 1, 0, 0]])
    lab.define("a.h5ad", tokens=ranking(version, max_length=3)).build()
    rows = lab.asset("tokens").arrow()
    assert rows.to_pydict() == {
        "barcode": ["cell0", "cell2"],
        "input_ids": expected,
        "length": list(map(len, expected)),
    }
    assert rows["input_ids"].type.value_type == kind
    assert lab.asset("tokens").vocab_size == SIZES[version]
    assert lab.version("tokens").set_aside == {"empty": 1}
    assert lab.version("tokens").counts["truncated"] == 1


@pytest.mark.parametrize(("version", "cut"), [("V1", slice(None)), ("V2", slice(1, -1))])
def test_ids_and_symbols_in_any_spelling_add_up_to_their_gene(lab, ranking, version, cut):
    genes = [f"{gene(12).lower()}.7", "C12ORF", "c15orf", "Unknown", gene(18)]
    write(lab, [[2, 2, 3, 10, 3]], genes)
    lab.define("a.h5ad", tokens=ranking(version)).build()
    assert lab.column("tokens", "input_ids")[0][cut] == [12, 15, 18]
    assert lab.version("tokens").shards[0].manifest.measures == {"match_rate": 0.5}


def test_rows_do_not_depend_on_shards_or_on_which_file_a_neighbour_came_from(lab, ranking):
    draw, expected = np.random.default_rng(0), {}
    for name, writer in (("a.h5ad", write_h5ad), ("b.loom", write_loom)):
        tokens = draw.integers(2, 60, 40)
        counts = draw.poisson(1, (25, len(tokens)))
        writer(lab.folder / name, counts, list(map(gene, tokens)))
        for number, row in enumerate(counts):
            sums = np.bincount(tokens, row)
            order = sorted(np.flatnonzero(sums), key=lambda t: (-sums[t] / median(t), t))
            expected[name, f"cell{number}"] = order
    for shard_rows in (9, 100):
        paths = [{"path": name, "constants": {"file": name}} for name in ("a.h5ad", "b.loom")]
        source = {"path": paths, "shard_rows": shard_rows}
        lab.define(source, mixed={"use": "shuffle", "seed": 1}, tokens=ranking()).build()
        rows = lab.asset("tokens").arrow().to_pylist()
        assert {(row["file"], row["barcode"]): row["input_ids"] for row in rows} == expected


def test_only_cells_that_pass_are_kept(lab, ranking):
    write(lab, np.ones((3, 4)), obs={"filter_pass": [1, 0, 1]})
    lab.define({"path": "a.h5ad", "columns": ["barcode"]}, tokens=ranking()).build()
    assert lab.column("tokens", "barcode") == ["cell0", "cell2"]
    assert lab.version("tokens").set_aside == {"filter_pass": 1}


def test_a_lost_gene_list_is_read_again(lab, ranking):
    write(lab, [[1, 0, 0, 0]])
    lab.define("a.h5ad").build()
    shutil.rmtree(lab.store / ".seqassets/name_lists")
    lab.define("a.h5ad", tokens=ranking()).build()
    assert lab.column("tokens", "input_ids") == [[12]]
    assert lab.build() == {"raw": [], "tokens": []}


@pytest.mark.parametrize("value", [np.log1p(3), -1, np.inf])
def test_values_that_are_not_counts_are_refused(lab, ranking, value):
    write(lab, [[1, 1, 1, 1], [1, value, 0, 0]])
    with pytest.raises(SeqassetsError, match=r"a\.h5ad, line 2.*not a count.*logged.*layer:"):
        lab.define("a.h5ad", tokens=ranking()).build()


def test_a_dense_outer_join_gives_the_tokens_of_its_samples(lab, ranking):
    counts = [[9, np.nan, 4, 0], [np.nan, 1, 0, 3], [np.nan] * 4]
    write(lab, counts, form="dense")
    lab.define("a.h5ad", tokens=ranking()).build()
    assert lab.column("tokens", "input_ids") == [[12, 11], [15, 10]]
    assert lab.version("tokens").set_aside == {"empty": 1}


def test_a_symbol_stands_in_for_an_id_that_a_join_lost(lab, ranking):
    write(lab, [[1, 9]], ["C12ORF", "C15orf"], var={"gene_ids": [gene(18), "nan"]})
    lab.define("a.h5ad", tokens=ranking()).build()
    assert lab.column("tokens", "input_ids") == [[15, 18]]


@pytest.fixture
def with_symbols(lab, ranking):
    """The stage, with dictionaries that know a few real symbols as the tokens from 20 on."""
    write_dictionaries(lab.folder / "words", "V1")
    names = ["SOX2", "PAX6", "GFAP", "C9orf72", "NAN", "NA"]
    symbols = {name: gene(token) for token, name in enumerate(names, 20)}
    lab.write("words/gene_name_id_dict_gc30M.pkl", pickle.dumps(symbols))
    return ranking(dictionaries="words")


def test_a_missing_id_is_not_the_gene_that_is_spelled_like_it(lab, with_symbols):
    write(lab, [[9, 5, 5]], ["SOX2", "nan", "NA"])
    write(lab, [[9, 5, 5]], ["PAX6", "NaN", ""], "b.h5ad")
    lab.define({"path": "*.h5ad", "gene_column": "_index"}, tokens=with_symbols).build()
    assert lab.column("tokens", "input_ids") == [[20], [21]]


@pytest.mark.parametrize(
    ("genes", "shown"),
    [
        (["Sox2", "Pax6", "Gm1992"], '"Sox2", "Pax6"'),
        (["sox2", "pax6", "si:dkey-1"], '"sox2", "pax6"'),
        (["SOX2", "PAX6", "ENSSSCG00000048769"], '"ENSSSCG00000048769"'),
        (["SOX2", "PAX6", "0610009B22RIK"], '"0610009B22RIK"'),
    ],
)
@pytest.mark.parametrize("shard_rows", [1, 100])
def test_other_species_stop_the_build_until_it_is_settled(
    lab, with_symbols, genes, shown, shard_rows
):
    write(lab, [[1]], ["GFAP"])
    write(lab, [[9, 1, 1]] * 2, genes, "b.h5ad")
    source = {"path": "*.h5ad", "shard_rows": shard_rows}
    message = rf"b\.h5ad.*another species, such as {shown}\..*check_species: false"
    with pytest.raises(SeqassetsError, match=message):
        lab.define(source, tokens=with_symbols).build(workers=1)
    lab.define(source, tokens=with_symbols | {"check_species": False}).build(workers=1)
    assert lab.column("tokens", "input_ids") == [[22], [20, 21], [20, 21]]


@pytest.mark.parametrize(
    "genes",
    [
        ["SOX2", "C9orf72", "Metazoa_SRP", "ENSSASG00005000002", gene(12).lower()],
        ["Gfap", *map(gene, range(30, 60))],
    ],
)
def test_odd_names_in_a_human_file_are_not_another_species(lab, with_symbols, genes):
    write(lab, np.ones((1, len(genes))), genes)
    lab.define("a.h5ad", tokens=with_symbols).build()
    assert lab.version("tokens").rows == 1


def test_estimated_counts_can_be_allowed(lab, ranking):
    write(lab, [[0.5, 0, 0, 0.75]])
    lab.define("a.h5ad", tokens=ranking(fractional_counts=True)).build()
    assert lab.column("tokens", "input_ids") == [[15, 12]]


def test_a_file_of_unknown_genes_is_refused_even_beside_a_good_one(lab, ranking):
    write(lab, np.ones((30, 4)))
    write(lab, [[95, 5]], ["ENSMUSG00000000001", gene(10)], "b.h5ad")
    with pytest.raises(SeqassetsError, match=r"b\.h5ad.*only 5\.0%.*ENSMUSG0+1.*gene_column:"):
        lab.define("*.h5ad", tokens=ranking()).build()


def test_rows_that_are_not_cells_are_refused(lab, ranking):
    lab.write("a.txt", "words\n")
    with pytest.raises(SeqassetsError, match=r"needs cells.*its input has: text"):
        lab.define("a.txt", tokens=ranking()).build()


def test_the_other_versions_dictionaries_are_refused_under_any_name(lab, ranking):
    write(lab, [[1, 1, 1, 1]])
    write_dictionaries(lab.folder / "words", "V1")
    lab.define("a.h5ad", tokens=ranking("V2", dictionaries="words"))
    with pytest.raises(SeqassetsError, match=r"lacks the V2 dictionaries.*It has those of V1"):
        lab.build()
    for path in (lab.folder / "words").iterdir():
        path.rename(path.with_name(path.name.replace("gc30M", "gc104M")))
    with pytest.raises(SeqassetsError, match="has 25,426 tokens, but V2 has 20,275"):
        lab.build()


def test_a_pickle_cannot_run_code(lab, ranking):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(lab.folder / "made"),)

    write(lab, [[1, 1, 1, 1]])
    write_dictionaries(lab.folder / "words", "V1")
    lab.write("words/token_dictionary_gc30M.pkl", pickle.dumps({"a": MakesAFolder()}))
    with pytest.raises(SeqassetsError, match=r"gc30M\.pkl.*names \w+\.mkdir, which could run code"):
        lab.define("a.h5ad", tokens=ranking(dictionaries="words")).build()
    assert not (lab.folder / "made").exists()
