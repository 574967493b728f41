import csv
import json
import shutil
from contextlib import nullcontext
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from transformers import AutoModel, AutoTokenizer, XLNetConfig, XLNetModel

from seqassets import SeqassetsError
from seqassets.columns.tokens import flat_rows
from seqassets.encoder import hardware
from seqassets.encoder.base import BaseEncoder
from seqassets.encoder.encoder import Encoder
from seqassets.stages.embeddings.embed import Embed
from seqassets_tests import tiny_models
from seqassets_tests.faults.project import stored_path
from seqassets_tests.faults.test_damage import flip
from seqassets_tests.stages.genes.handmade import gene, write_dictionaries, write_h5ad


def vectors(lab, stage="vectors"):
    return np.array(lab.column(stage, "embedding"))


def padded_masked_mean(name, texts):
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    with torch.inference_mode():
        hidden = AutoModel.from_pretrained(name, dtype=torch.float32)(**batch).last_hidden_state
    mask = batch["attention_mask"].unsqueeze(-1)
    return ((hidden * mask).sum(1) / mask.sum(1)).double()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base", "distilbert/distilgpt2"],
)
def test_real_models_agree_with_a_padded_forward_pass(lab, data, name):
    with (data / "molecules/rdkit/wehi_mols.csv").open() as file:
        smiles = [row[0] for row in islice(csv.reader(file), 32)]
    lab.write("a.csv", "\n".join(["smiles", *smiles]))
    lab.define(
        "a.csv",
        tokens={"use": "tokenize", "column": "smiles", "tokenizer": name},
        float32={"use": "embed", "model": name, "pooling": "mean"},
        bfloat16={
            "use": "embed",
            "model": name,
            "pooling": "mean",
            "precision": "bfloat16",
            "input": "tokens",
        },
    ).build()
    expected = padded_masked_mean(name, smiles)
    for stage, bound in (("float32", 0.99999), ("bfloat16", 0.999)):
        assert torch.cosine_similarity(torch.tensor(vectors(lab, stage)), expected).min() >= bound
        assert bound <= lab.version(stage).shards[0].manifest.measures["worst_cosine"] < 1.000001


def embed_ids(lab, model, rows, **settings):
    lab.write("a.jsonl", "\n".join(map(json.dumps, rows)))
    lab.define("a.jsonl", vectors={"use": "embed", "model": model, **settings}).build()
    return vectors(lab)


def test_padding_under_a_mask_changes_nothing_and_empty_rows_are_set_aside(lab, tiny_model):
    plain = embed_ids(lab, tiny_model("roberta"), [{"input_ids": [5, 6, 7]}, {"input_ids": [8]}])
    shutil.rmtree(lab.store)  # Or the vectors would be copied.
    rows = [([5, 6, 7, 1], [1, 1, 1, 0]), ([9, 9], [0, 0]), ([], []), ([1, 1, 8], [0, 0, 1])]
    padded = [{"input_ids": ids, "attention_mask": mask} for ids, mask in rows]
    np.testing.assert_allclose(embed_ids(lab, tiny_model("roberta"), padded), plain, atol=1e-5)
    assert lab.version("vectors").set_aside == {"empty": 2}
    assert lab.version("vectors").counts == {"encoded": 2}


def test_a_shard_is_streamed_in_windows_in_input_order(lab, tiny_model, monkeypatch):
    rows = [{"input_ids": [5 + n] * (1 + n * 7 % 5)} for n in range(11)]
    whole = embed_ids(lab, tiny_model("gpt2"), rows)
    windows, encode = [], BaseEncoder.encode

    def counted(self, ids, offsets, **options):
        windows.append(len(offsets) - 1)
        return encode(self, ids, offsets, **options)

    monkeypatch.setattr(BaseEncoder, "encode", counted)
    monkeypatch.setattr(Embed, "batch_rows", 4)
    unit = embed_ids(lab, tiny_model("gpt2"), rows, normalize=True, dtype="float16")
    assert windows == [4, 4, 3]
    np.testing.assert_allclose(unit, whole / np.linalg.norm(whole, axis=1)[:, None], atol=1e-3)
    kind = lab.asset("vectors").dataset().data.schema.field("embedding").type
    assert kind == pa.list_(pa.float16(), whole.shape[1])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda v: v + 0.3 * np.roll(v, 1), "below 0.999"), (lambda v: v * np.nan, "not finite")],
)
def test_a_shard_that_is_inaccurate_even_in_float32_fails(
    lab, tiny_model, monkeypatch, spoil, message
):
    encode = BaseEncoder.encode
    monkeypatch.setattr(BaseEncoder, "encode", lambda *a, **o: spoil(encode(*a, **o)))
    with pytest.raises(SeqassetsError, match=f"In float32, .*{message}. Check"):
        embed_ids(lab, tiny_model("bert"), [{"input_ids": [5, 6]}], precision="bfloat16")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"input_ids": [5, 9999]}, r"p/vectors, shard 0: .*9,?999"),
        ({"input_ids": [5] * 129}, "129.*128"),
        ({"input_ids": [5, None]}, "null in place of a token id"),
        ({"input_ids": "CCO"}, "needs lists of token ids"),
        ({"text": "CCO"}, 'no column "input_ids"'),
    ],
)
def test_rows_that_the_model_cannot_take(lab, tiny_model, row, message):
    with pytest.raises(SeqassetsError, match=message):
        embed_ids(lab, tiny_model("roberta"), [row])


def distinct_rows(numbers):
    return [{"input_ids": [5 + n % 20, 5 + n // 20 % 20, 5 + n // 400]} for n in numbers]


def encoded_by_build(lab, model, rows, **settings):
    """How many rows go through the model. It also checks each vector against a direct call."""
    lab.write("a.jsonl", "\n".join(map(json.dumps, rows)))
    source = {"path": "a.jsonl", "shard_rows": 100}
    built = lab.define(source, vectors={"use": "embed", "model": model, **settings}).build()
    encoder = Encoder.load(Path(model), name="m", pooling=settings.get("pooling", "mean"))
    expected = encoder.encode(*flat_rows([row["input_ids"] for row in rows]))
    np.testing.assert_allclose(vectors(lab), expected, atol=1e-5)
    return sum(
        lab.version("vectors").shards[n].manifest.counts["encoded"] for n in built["vectors"]
    )


def test_equal_rows_of_a_shard_are_encoded_once_across_windows(lab, tiny_model, monkeypatch):
    monkeypatch.setattr(Embed, "batch_rows", 8)
    rows = distinct_rows([1, 1, *range(30), 29, *range(0, 30, 3), *[7] * 20])
    assert encoded_by_build(lab, tiny_model("bert"), rows) == 30


def test_rows_that_moved_to_another_shard_are_copied(lab, tiny_model):
    model, only_vectors = tiny_model("roberta"), {"drop": ["input_ids"]}
    assert encoded_by_build(lab, model, distinct_rows(range(10, 1010)), **only_vectors) == 1000
    assert encoded_by_build(lab, model, distinct_rows(range(1010)), **only_vectors) == 10
    mixed = distinct_rows(np.random.default_rng(0).permutation(1012).tolist())
    assert encoded_by_build(lab, model, mixed, **only_vectors) == 2
    assert encoded_by_build(lab, model, mixed[1:], pooling="cls", **only_vectors) == 1011


@pytest.mark.parametrize("name", ["train.arrow", "train.keys"])
def test_nothing_is_copied_from_a_damaged_shard(lab, tiny_model, name):
    encoded_by_build(lab, tiny_model("bert"), distinct_rows(range(1, 201)))
    flip(stored_path(lab, "vectors", 1, name))
    assert encoded_by_build(lab, tiny_model("bert"), distinct_rows(range(201))) == 101


def test_the_accuracy_check_looks_at_new_vectors_and_not_at_copies(lab, tiny_model, monkeypatch):
    rows, encode = distinct_rows(range(41)), BaseEncoder.encode
    embed_ids(lab, tiny_model("bert"), rows[:5] + rows[6:])
    monkeypatch.setattr(BaseEncoder, "encode", lambda *a, **o: -encode(*a, **o))
    with pytest.raises(SeqassetsError, match=r"below 0\.999"):
        embed_ids(lab, tiny_model("bert"), rows)


def said(lab, words):
    return [line for line in lab.said if words in line]


@pytest.fixture
def sixteen_bits(monkeypatch):
    """Computes in the precision that is asked for, even where the processor is slow at it."""
    monkeypatch.setattr(hardware, "choose_precision", lambda floor, device: floor)


def save_model_of_alike_vectors(folder, offset=300):
    """Its vectors differ by less than bfloat16 can tell, though their cosines stay high."""
    model = tiny_models.tiny_model("bert")
    model.embeddings.LayerNorm.bias.data += offset * torch.randn(32, generator=torch.manual_seed(0))
    model.save_pretrained(folder)
    return model


@torch.no_grad()
def stock_means(model, rows):
    return torch.cat([model(torch.tensor([row["input_ids"]]))[0].mean(1) for row in rows])


@pytest.mark.usefixtures("sixteen_bits")
def test_a_shard_that_bfloat16_cannot_tell_apart_is_done_in_float32(lab, tiny_model, monkeypatch):
    monkeypatch.setattr(Embed, "batch_rows", 8)
    rows = distinct_rows(range(20))
    embed_ids(lab, tiny_model("bert"), rows, precision="bfloat16")
    assert "in bfloat16" in lab.version("vectors").shards[0].manifest.notes[0]
    model = save_model_of_alike_vectors(lab.folder / "alike")
    found = embed_ids(lab, "alike", rows, precision="bfloat16")
    np.testing.assert_allclose(found, stock_means(model, rows), atol=2e-5)
    manifest = lab.version("vectors").shards[0].manifest
    assert manifest.measures["worst_error"] < 0.01
    assert manifest.counts == {"encoded": 20}
    assert ["in float32" in note for note in manifest.notes] == [True, False]
    assert not said(lab, "Warning")


@pytest.mark.usefixtures("sixteen_bits")
def test_values_that_overflow_float16_are_computed_in_float32(lab):
    model, rows = tiny_models.tiny_model("bert"), distinct_rows(range(5))
    model.encoder.layer[0].intermediate.dense.weight.data *= 1e5
    model.save_pretrained(lab.folder / "large")
    found = embed_ids(lab, "large", rows, precision="float16")
    np.testing.assert_allclose(found, stock_means(model, rows), atol=1e-4)


def test_vectors_that_float16_cannot_tell_apart_are_not_stored_in_it(lab):
    save_model_of_alike_vectors(lab.folder / "alike", 3000)
    with pytest.raises(SeqassetsError, match=r"of the spread .* Set dtype: float32"):
        embed_ids(lab, "alike", distinct_rows(range(20)), dtype="float16")


def test_packed_rows_are_refused_and_plain_positions_are_not(lab, tiny_model):
    for positions in [0, 1, 2, 3], [2, 3, 4, 5]:
        row = {"input_ids": [5, 6, 7, 8], "position_ids": positions}
        embed_ids(lab, tiny_model("roberta"), [row])
    assert not said(lab, "Warning")
    with pytest.raises(SeqassetsError, match="several documents are packed"):
        embed_ids(lab, tiny_model("roberta"), [row | {"position_ids": [0, 1, 0, 1]}])


def test_the_build_says_where_and_how_the_model_ran(lab, tiny_model):
    embed_ids(lab, tiny_model("gpt2"), distinct_rows(range(3)), device="cpu")
    (note,) = lab.version("vectors").shards[0].manifest.notes
    assert note.startswith("Encoded on cpu, in float32, with transformers' own code")


def test_token_types_count_and_tell_equal_ids_apart(lab, tiny_model):
    ids = {"input_ids": [1, 5, 6, 7], "attention_mask": [0, 1, 1, 1]}
    rows = [ids | {"token_type_ids": types} for types in ([1, 0, 0, 0], [0, 0, 1, 1])]
    model = AutoModel.from_pretrained(tiny_model("bert"))
    with torch.no_grad():
        types = torch.tensor([[0, 0, 0], [0, 1, 1]])
        expected = model(torch.tensor([[5, 6, 7]] * 2), token_type_ids=types)[0].mean(1)
    np.testing.assert_allclose(embed_ids(lab, tiny_model("bert"), rows), expected, atol=1e-5)
    # A row without types has the key that it has always had, so its vector is copied.
    embed_ids(lab, tiny_model("bert"), [{"input_ids": [5, 6, 7]}])
    assert lab.version("vectors").counts == {"encoded": 0}
    assert not said(lab, "no token types")
    embed_ids(lab, tiny_model("gpt2"), rows)
    assert said(lab, "has no token types")
    with pytest.raises(SeqassetsError, match='"token_type_ids" of another length'):
        embed_ids(lab, tiny_model("bert"), [{"input_ids": [5, 6], "token_type_ids": [1]}])


@torch.no_grad()
def test_token_types_reach_a_model_that_has_no_table_of_them(lab):
    config = XLNetConfig(vocab_size=16, d_model=32, n_layer=1, n_head=2, d_inner=32)
    config.initializer_range = 0.5
    (model := XLNetModel(config).eval()).save_pretrained(lab.folder / "xlnet")
    row = {"input_ids": [5, 6, 7, 8], "token_type_ids": [0, 1, 1, 2]}
    expected = model(**{name: torch.tensor([values]) for name, values in row.items()})[0].mean(1)
    np.testing.assert_allclose(embed_ids(lab, "xlnet", [row]), expected, atol=1e-4)


def test_a_subfolder_alone_counts(lab, tiny_model):
    shutil.copytree(tiny_model("roberta"), lab.folder / "models/large")
    shutil.copytree(tiny_model("bert"), lab.folder / "models/small")
    rows = distinct_rows(range(3))
    expected = embed_ids(lab, tiny_model("bert"), rows, layer=-2)
    np.testing.assert_allclose(
        embed_ids(lab, "models", rows, subfolder="small/", layer=-2), expected
    )
    shutil.rmtree(lab.folder / "models/large")
    assert not lab.build()["vectors"]
    with pytest.raises(
        SeqassetsError, match=r'no model in a subfolder "smal"\. Did you mean "small"'
    ):
        embed_ids(lab, "models", rows, subfolder="smal")
    with pytest.raises(SeqassetsError, match="within the model's own"):
        embed_ids(lab, "models", rows, subfolder="../models/small")


def embed_text(lab, tokenizer, model, **settings):
    lab.write("a.txt", "CCO\nCN\n")
    tokens = {"use": "tokenize", "column": "text", "tokenizer": tokenizer}
    lab.define("a.txt", tokens=tokens, vectors={"use": "embed", "model": model, **settings}).build()


def test_ids_of_another_tokenizer_are_refused_if_they_mean_other_tokens(lab, tiny_model):
    folder = shutil.copytree(tiny_model("bert"), lab.folder / "other")
    definition = json.loads((folder / "tokenizer.json").read_text())
    ids = definition["model"]["vocab"]
    for first, second in ("xy", "ON"):
        ids[first], ids[second] = ids[second], ids[first]
        (folder / "tokenizer.json").write_text(json.dumps(definition))
        if first == "x":  # No row has these.
            embed_text(lab, "other", tiny_model("bert"))
            assert not said(lab, "Warning")
    with pytest.raises(SeqassetsError, match=r"another tokenizer .* 'O', .* read it as 'N'"):
        embed_text(lab, "other", tiny_model("bert"))


def test_a_model_without_a_tokenizer_is_compared_by_its_size(lab, tiny_model):
    def embed_with(vocab_size, eos_token_id=2, **settings):
        model = tiny_models.tiny_model("bert", vocab_size=vocab_size, eos_token_id=eos_token_id)
        model.save_pretrained(lab.folder / "bare")
        embed_text(lab, tiny_model("bert"), "bare", **settings)

    size = len(tiny_models.VOCABULARY)
    for fitting in size, size + 2, 128:
        embed_with(fitting)
    for unfit in (1000,), (size - 1,), (size + 2, 7):
        with pytest.raises(
            SeqassetsError, match=f"bare has {unfit[0]:,}.*\n  trust_tokenizer: true"
        ):
            embed_with(*unfit)
    embed_with(1000, trust_tokenizer=True)
    assert not said(lab, "Warning")


@pytest.mark.parametrize(("vocab_size", "is_refused"), [(20_275, False), (25_426, True)])
def test_cells_need_a_geneformer_of_their_own_version(lab, vocab_size, is_refused):
    write_dictionaries(lab.folder / "dictionaries", "V2")
    write_h5ad(lab.folder / "a.h5ad", [[1, 2]], [gene(20), gene(21)])
    tiny_models.tiny_model("bert", vocab_size=vocab_size).save_pretrained(lab.folder / "model")
    tokens = {"use": "rank_genes", "model_version": "V2", "dictionaries": "dictionaries"}
    lab.define("a.h5ad", tokens=tokens, vectors={"use": "embed", "model": "model"})
    with pytest.raises(SeqassetsError, match="20,275 tokens") if is_refused else nullcontext():
        lab.build()
    assert not said(lab, "Warning")
