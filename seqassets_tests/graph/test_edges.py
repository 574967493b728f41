"""Edges between pipelines, and everything that must follow them."""

import pytest

from seqassets import SeqassetsError, UsageError
from seqassets_tests.graph.corpora import PROJECT, write_book, write_corpora, write_pages


@pytest.fixture
def built(lab):
    write_corpora(lab).build_all("blend")
    return lab


def test_a_block_traces_to_the_lines_of_both_sources_and_back(lab):
    write_corpora(lab).run("build")
    sources = lab.json("trace", "blend/blocks", "--row", 2)["sources"]
    assert {source["file"].partition("/")[0] for source in sources} == {"web", "books"}
    for source in sources:
        for pipeline in ("blend", source["file"].partition("/")[0]):
            found = lab.project.trace(pipeline, file=source["file"], line=source["line"])
            assert {"split": "train", "row": 2} in found["assets"]["blend/blocks"]["rows"]
    assert {asset["state"] for asset in lab.json("status")["assets"].values()} == {"up to date"}


def test_each_input_s_rows_are_accounted_for(built):
    fates = built.project.sql(
        "select input_asset, count(*) as rows, count(*) filter (fate = 'used') as used "
        "from origins where asset = 'blend/mixed' group by all order by all"
    ).to_pylist()
    names = [row["from_asset"] for row in built.rows("blend/mixed")]
    assert fates == [
        {"input_asset": "books/tokens", "rows": 60, "used": names.count("books/tokens")},
        {"input_asset": "web/tokens", "rows": 80, "used": 80},
    ]
    edges = built.project.sql(
        "select distinct input_asset from lineage where asset = 'books/tokens' order by all"
    )
    assert edges["input_asset"].to_pylist() == ["books/raw", "web/vocab"]


def test_an_edit_to_a_book_rebuilds_nothing_of_web(built):
    write_book(built, 1, "edited")
    due = {name for name, asset in built.json("plan")["assets"].items() if asset["due"]}
    made = built.build_all("blend")
    assert due == set(made) == {"books/raw", "books/tokens", "blend/mixed", "blend/blocks"}
    assert made["books/tokens"] == [1]
    assert built.project.diff("blend/mixed")


def test_a_new_tokenizer_makes_the_other_pipeline_stale(built):
    write_pages(built, 1, "edited")
    built.file.write_text(PROJECT.replace("vocab_size: 300", "vocab_size: 290"))
    assert not [name for name in built.build_all("web") if not name.startswith("web/")]
    states = {name: asset["state"] for name, asset in built.json("status")["assets"].items()}
    assert {name for name, state in states.items() if state != "up to date"} == {
        "books/tokens",
        "blend/mixed",
        "blend/blocks",
    }
    assert built.build_all("books") == {"books/tokens": [0, 1, 2]}
    assert built.project.asset("books/tokens").vocab_size == 290


def test_gc_keeps_what_another_pipeline_s_rows_came_from(built):
    before = built.project.trace("blend/blocks", row=0)
    for seed in range(3):
        write_book(built, 0, f"edit {seed}")
        built.build_all("books")
    built.run("gc", "--grace", "0s")
    built.run("verify")
    assert built.project.trace("blend/blocks", row=0) == before


def test_some_shards_of_a_mix_are_built_first(lab):
    write_corpora(lab).build_all("web", "books")
    assert lab.project.build("blend/mixed", shards=[1])["assets"]["blend/mixed"]["built"] == 1
    assert lab.build_all("blend/mixed") == {"blend/mixed": [0, 2, 3]}


def test_a_path_into_the_store_is_an_edge(built):
    built.file.write_text(PROJECT.replace("{asset: web/vocab}", "store/web/vocab"))
    assert built.build_all() == {}
    built.file.write_text(built.file.read_text().replace("vocab_size: 300", "vocab_size: 290"))
    built.build_all("books")
    assert built.project.asset("books/tokens").vocab_size == 290


def test_ids_of_two_tokenizers_are_not_mixed(lab):
    own = "      own: {use: train_tokenizer, column: text, vocab_size: 280}\n"
    tokens = "      tokens: {use: tokenize, column: text, tokenizer: {asset: web/vocab}}"
    write_corpora(lab).file.write_text(
        PROJECT.replace(tokens, own + tokens.replace("web/vocab", "own"))
    )
    with pytest.raises(SeqassetsError, match=r'"input_ids" stand for .* Give all inputs one tok'):
        lab.build_all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("books/tokens: 0.3", "book/tokens: 0.3", 'mixed.inputs.*Did you mean "books/tokens"'),
        ("{asset: web/vocab}", "{asset: web/vocb}", 'tokens.tokenizer.*Did you mean "web/vocab"'),
        ("books/tokens: 0.3", "web/vocab: 0.3", '"web/vocab" holds files'),
        (
            "titled: {use: derive,",
            "titled: {use: derive, input: blend/blocks,",
            "web/titled.*blend/blocks.*blend/mixed.*web/tokens.*web/titled",
        ),
        ("[crawl/pages]", "[books/raw]", "deps: books/raw is of this project"),
        ("      mixed:  {", "      # {", "blocks: nothing comes before this stage"),
    ],
)
def test_a_wrong_edge_is_refused_before_any_work(lab, old, new, message):
    write_corpora(lab).file.write_text(PROJECT.replace(old, new))
    with pytest.raises(UsageError, match=message):
        lab.build_all()
    assert not lab.store.exists()
