import pytest
import torch
from transformers import AutoModelForCausalLM

from seqassets.errors import UsageError
from seqassets_tests import tiny_models


def test_labels_are_the_ids_but_for_padding_and_packed_starts(lab, tiny_model):
    lab.write("a.txt", "".join(f"{'C' * size}O\n" for size in range(1, 12)))
    tokens = {"use": "tokenize", "column": "text", "tokenizer": tiny_model("gpt2")}
    packing = {"use": "pack", "mode": "best_fit", "length": 20}
    lab.define("a.txt", tokens=tokens, packed=packing).build()
    options = {"labels": "causal", "shuffle": False, "drop_last": False}
    [batch] = lab.asset("tokens").loader(**options)
    real = batch["attention_mask"] == 1
    assert not real.all() and batch["labels"].equal(torch.where(real, batch["input_ids"], -100))

    [batch] = lab.asset("packed").loader(**options)
    for row, labels in zip(lab.rows("p/packed"), batch["labels"].tolist(), strict=True):
        wanted, start = [], 0
        for size in row["seq_lengths"]:
            rest = row["input_ids"][start + 1 : start + size]
            wanted += [-100, *rest] if row["attention_mask"][start] else [-100] * size
            start += size
        assert labels == wanted
    assert (batch["labels"] != -100).sum() == real.sum() - 11
    assert AutoModelForCausalLM.from_pretrained(tiny_model("gpt2"))(**batch).loss.isfinite()
    [narrow] = lab.asset("packed").loader(columns=["input_ids"], **options)
    assert narrow.keys() == batch.keys() and narrow["labels"].equal(batch["labels"])


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@torch.no_grad()
def test_a_model_gives_packed_documents_the_loss_that_they_have_alone(lab, family):
    from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

    documents = [list(range(start, start + size)) for start, size in ((5, 6), (20, 4), (30, 3))]
    lab.write_rows("a.jsonl", [{"input_ids": ids} for ids in documents])
    packing = {"use": "pack", "mode": "best_fit", "length": 11}
    bare = packing | {"input": "raw", "seq_lengths": False}
    lab.define("a.jsonl", packed=packing, bare=bare).build()
    model = tiny_models.tiny_model(family, auto=AutoModelForCausalLM, num_key_value_heads=4)
    alone = [(torch.tensor([ids]), len(ids) - 1) for ids in documents]
    right = sum(model(ids, labels=ids).loss.item() * count for ids, count in alone) / 10
    batches = [next(iter(lab.asset(name).loader(batch_size=2))) for name in ("packed", "bare")]
    for batch in batches:
        loss = model(**{name: value.to("cpu") for name, value in batch.items()}).loss
        assert loss.item() == pytest.approx(right, rel=1e-5)
    by_trl = DataCollatorForLanguageModeling(pad_token_id=0)(lab.rows("p/packed"))
    assert model(**by_trl, use_cache=False).loss.item() == pytest.approx(right, rel=1e-5)


def test_causal_labels_obey_a_loss_mask(lab):
    lab.write_rows("a.jsonl", [{"input_ids": [4, 5, 6], "completion_mask": [0, 0, 1]}])
    lab.define("a.jsonl").build()
    [batch] = lab.asset("raw").loader(batch_size=1, labels="causal")
    assert batch["labels"].tolist() == [[-100, -100, 6]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "causal"}, "has labels of its own"),
        ({"labels": "causal", "columns": ["vector"]}, "copies input_ids"),
        ({"labels": "masked"}, 'Give "causal"'),
    ],
)
def test_labels_that_cannot_be_made_are_refused(asset, options, message):
    with pytest.raises(UsageError, match=message):
        asset.loader(**options)
