import pytest
import torch
from transformers import AutoModelForCausalLM

from seqassets.errors import UsageError


def test_labels_are_the_ids_but_for_padding_and_packed_starts(lab, tiny_model):
    lab.write("a.txt", "".join(f"{'C' * size}O\n" for size in range(1, 12)))
    tokens = {"use": "tokenize", "column": "text", "tokenizer": tiny_model("gpt2")}
    packing = {"use": "pack", "mode": "best_fit", "length": 20, "seq_lengths": True}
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
    assert "position_ids" not in narrow and narrow["labels"].equal(batch["labels"])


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
