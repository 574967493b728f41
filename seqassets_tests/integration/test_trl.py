"""TRL's trainers take the same steps on our assets as on their own preparation of the rows."""

import datasets
import pytest
import transformers
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from seqassets_tests.stages.prompts.building import auto
from seqassets_tests.stages.prompts.chat_styles import SMOL, STYLES, conversations
from seqassets_tests.tiny_models import tiny_model

STEPS = {"max_steps": 2, "learning_rate": 0.01, "logging_steps": 1, "save_strategy": "no"}
ON_CPU = {"use_cpu": True, "bf16": False, "report_to": "none", "gradient_checkpointing": False}


class PreparedDPOTrainer(DPOTrainer):
    def _prepare_dataset(self, dataset, *args, **kwargs):
        return dataset


def model():
    settings = {"vocab_size": len(auto(SMOL)), "num_key_value_heads": 4, "use_cache": False}
    return tiny_model("llama", auto=transformers.AutoModelForCausalLM, **settings)


def losses(trainer):
    trainer.train()
    found = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert found[1] < found[0]
    return found


def plain_chats(count):
    rows = conversations(seed=1, count=count, plain=True)
    return [[{key: m[key] for key in ("role", "content")} for m in row["messages"]] for row in rows]


def test_sft_on_packed_rows(lab, tmp_path):
    """Each step takes all the rows, so the loss does not depend on how they are packed."""
    rows, jinja = [{"messages": chat} for chat in plain_chats(6)], STYLES["marked"].template
    lab.write_rows("a.jsonl", rows)
    lab.write("t.jinja", jinja)
    stage = {"use": "prompt", "tokenizer": SMOL, "template": "chat", "chat_template": "t.jinja"}
    packing = {"use": "pack", "mode": "best_fit", "length": 320}
    lab.define("a.jsonl", labelled=stage | {"labels": True}, packed=packing).build()
    packed = lab.asset("packed").dataset()
    assert len(packed) < len(rows)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL, chat_template=jinja)

    def trained(dataset, **settings):
        config = SFTConfig(tmp_path, per_device_train_batch_size=8, **STEPS | ON_CPU | settings)
        return losses(
            SFTTrainer(model(), config, train_dataset=dataset, processing_class=tokenizer)
        )

    theirs = trained(datasets.Dataset.from_list(rows), assistant_only_loss=True)
    as_it_is = {"dataset_kwargs": {"skip_prepare_dataset": True}}
    assert trained(packed, **as_it_is) == pytest.approx(theirs, rel=1e-5)
    # Without the lengths, the conversations of a row would see each other.
    assert trained(packed.remove_columns("seq_lengths"), **as_it_is) != pytest.approx(
        theirs, rel=1e-5
    )


def pair_rows(layout):
    worse = {"role": "assistant", "content": "A worse answer."}
    for *prompt, better in plain_chats(4):
        row = {"prompt": prompt, "chosen": [better], "rejected": [worse]}
        if "text" in layout:
            row = {name: " ".join(m["content"] for m in value) for name, value in row.items()}
        if "implicit" in layout:
            row = {name: row["prompt"] + row[name] for name in ("chosen", "rejected")}
        yield row


@pytest.mark.parametrize("layout", ["messages", "implicit messages", "text", "implicit text"])
def test_dpo_on_pairs(lab, tmp_path, layout):
    lab.write_rows("a.jsonl", rows := list(pair_rows(layout)))
    lab.define("a.jsonl", pairs={"use": "preference", "tokenizer": SMOL}).build()
    config = DPOConfig(tmp_path, per_device_train_batch_size=4, **STEPS | ON_CPU)
    ours, theirs = (
        kind(model(), model(), config, train_dataset=dataset, processing_class=auto(SMOL))
        for kind, dataset in [
            (PreparedDPOTrainer, lab.asset("pairs").dataset()),
            (DPOTrainer, datasets.Dataset.from_list(rows)),
        ]
    )
    for name in ("prompt_ids", "chosen_ids", "rejected_ids"):
        assert ours.train_dataset[name][:] == theirs.train_dataset[name][:]
    if layout in ("messages", "text"):
        assert losses(ours) == pytest.approx(losses(theirs), rel=1e-5)
