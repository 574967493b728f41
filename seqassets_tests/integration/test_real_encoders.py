"""Real models from the hub, and Geneformer's shapes on real cells, against their own libraries."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from transformers import (
    AutoModel,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BertConfig,
    BertModel,
)

TEXTS = [
    "The tide turns at noon.",
    "Boats wait, and the gulls that followed them out at dawn are nowhere to be seen. " * 9,
    "A dull and badly made film.",
]
PROTEINS = [
    "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG" * 3,
    "GIVEQCCTSICSLYQLENYCN",
    "FVNQHLCG<mask>HLVEALYLVCGERGFFYTPKT",
]
SENTENCE_MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "intfloat/e5-small-v2",
]


def build(lab, name, texts, **stages):
    lab.write_rows("a.jsonl", [{"text": text} for text in texts])
    stages = {key: {"model": name, "input": "ids"} | stage for key, stage in stages.items()}
    ids = {"use": "tokenize", "column": "text", "tokenizer": name, "special_tokens": "parse"}
    lab.define("a.jsonl", ids=ids, **stages).build()
    assert not [line for line in lab.said if "Warning" in line]
    return lab.column("ids", "input_ids")


def at_two_layers(**settings):
    stage = {"use": "embed", "pooling": "mean"} | settings
    return {"last": stage, "inner": stage | {"layer": -2}}


@torch.no_grad()
def assert_equal_at_two_layers(lab, model, rows):
    states = [model(torch.tensor([row]), output_hidden_states=True).hidden_states for row in rows]
    for stage, layer in (("last", -1), ("inner", -2)):
        expected = torch.cat([row[layer].mean(1) for row in states])
        np.testing.assert_allclose(lab.column(stage, "embedding"), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "name", ["facebook/esm2_t6_8M_UR50D", *SENTENCE_MODELS, "FacebookAI/xlm-roberta-base"]
)
def test_vectors_equal_the_stock_model_s(lab, name):
    rows = build(lab, name, PROTEINS if "esm" in name else TEXTS, **at_two_layers())
    assert_equal_at_two_layers(lab, AutoModel.from_pretrained(name), rows)
    (note,) = lab.version("last").shards[0].manifest.notes
    assert ("transformers' own code" in note) == ("mpnet" in name)


@pytest.mark.parametrize(
    ("version", "layers", "width", "heads", "inner", "tokens", "vocabulary"),
    [("V1", 6, 256, 4, 512, 2048, 25_426), ("V2", 12, 768, 12, 3072, 4096, 20_275)],
)
def test_geneformer_s_shapes(lab, data, version, layers, width, heads, inner, tokens, vocabulary):
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        intermediate_size=inner,
        max_position_embeddings=tokens,
        hidden_act="relu",
        initializer_range=0.05,
    )
    (model := BertModel(config).eval()).save_pretrained(lab.folder / "models" / version)
    cells = pq.read_table(data / f"cells/golden/expected_ensembl_{version}.parquet")
    by_length = sorted(cells["input_ids"].to_pylist(), key=len)
    rows = [by_length[0], by_length[-1]] if version == "V1" else by_length[:1]
    pq.write_table(pa.table({"input_ids": rows}), lab.folder / "a.parquet")
    lab.define("a.parquet", **at_two_layers(model="models", subfolder=version, input="raw")).build()
    assert_equal_at_two_layers(lab, model, rows)
    assert "own code" not in lab.version("last").shards[0].manifest.notes[0]


@pytest.mark.parametrize("name", SENTENCE_MODELS)
def test_the_model_s_pooling_equals_sentence_transformers(lab, name):
    peer = pytest.importorskip("sentence_transformers").SentenceTransformer(name, device="cpu")
    texts = [*TEXTS, TEXTS[1] * 4]
    build(lab, name, texts, vectors={"use": "embed"})
    np.testing.assert_allclose(lab.column("vectors", "embedding"), peer.encode(texts), atol=1e-5)
    assert lab.version("vectors").counts["truncated"] == 1


def test_dense_layers_as_sentence_transformers_saves_them(lab):
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers.sentence_transformer import modules

    later = [
        modules.Pooling(384, ("max", "weightedmean")),
        modules.Dense(768, 16, use_residual=True),
    ]
    first = modules.Transformer(SENTENCE_MODELS[0])
    peer = library.SentenceTransformer(modules=[first, *later, modules.Normalize()], device="cpu")
    peer.save(str(lab.folder / "model"), create_model_card=False)
    build(lab, "model", TEXTS, vectors={"use": "embed", "pooling": "model"})
    np.testing.assert_allclose(lab.column("vectors", "embedding"), peer.encode(TEXTS), atol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
    ],
)
@torch.no_grad()
def test_real_classifiers(lab, name):
    rows = build(lab, name, TEXTS, classes={"use": "classify"})
    model = AutoModelForSequenceClassification.from_pretrained(name)
    logits = torch.cat([model(torch.tensor([row])).logits for row in rows])
    scores, classes = (logits.softmax(1) if logits.shape[1] > 1 else logits).max(1)
    assert lab.column("classes", "label") == [model.config.id2label[n] for n in classes.tolist()]
    np.testing.assert_allclose(lab.column("classes", "score"), scores, atol=1e-4)


@torch.no_grad()
def test_a_real_reranker_scores_pairs(lab):
    name, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "When does the tide turn?"
    lab.write_rows("a.jsonl", [{"query": query, "passage": text} for text in TEXTS])
    pairs = {"use": "tokenize", "column": ["query", "passage"], "tokenizer": name}
    lab.define("a.jsonl", pairs=pairs, scored={"use": "classify", "model": name}).build()
    tokenizer = AutoTokenizer.from_pretrained(name)
    batch = tokenizer([query] * len(TEXTS), TEXTS, padding=True, return_tensors="pt")
    expected = AutoModelForSequenceClassification.from_pretrained(name)(**batch).logits[:, 0]
    np.testing.assert_allclose(lab.column("scored", "score"), expected, atol=1e-4)
