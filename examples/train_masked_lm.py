"""A short Hugging Face `Trainer` run on an asset: a small BERT learns to fill in masked tokens.

seqassets init molecules && seqassets build molecules/tokens
python path/to/train_masked_lm.py molecules/tokens
"""

import argparse
import tempfile

import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForMaskedLM, Trainer, TrainingArguments

import seqassets


class LoaderTrainer(Trainer):
    """The asset's loader already batches, pads and shares rows out among the ranks."""

    def get_train_dataloader(self) -> DataLoader:
        return DataLoader(self.train_dataset, batch_size=None, collate_fn=self.data_collator)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("asset")
    parser.add_argument("--steps", type=int, default=40)
    arguments = parser.parse_args()

    asset = seqassets.open("seqassets.yaml").asset(arguments.asset)
    mask_id = asset.vocab_size

    def hide_some(batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        ids, real = batch["input_ids"], batch["attention_mask"]
        hidden = (torch.rand(ids.shape) < 0.15) & real.bool()
        return {
            "input_ids": ids.masked_fill(hidden, mask_id),
            "attention_mask": real,
            "labels": ids.masked_fill(~hidden, -100),
        }

    torch.manual_seed(0)
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
    model = BertForMaskedLM(BertConfig(vocab_size=mask_id + 1, num_hidden_layers=2, **shape))
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder,
            max_steps=arguments.steps,
            learning_rate=3e-3,
            logging_steps=5,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        loader = asset.loader(batch_size=16, seed=0, columns=["input_ids"], group_by_length=True)
        trainer = LoaderTrainer(model, settings, data_collator=hide_some, train_dataset=loader)
        trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    print(f"On version {asset.version}, the loss went from {losses[0]:.2f} to {losses[-1]:.2f}.")


if __name__ == "__main__":
    main()
