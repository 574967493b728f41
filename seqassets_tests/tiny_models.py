"""Tiny models with seeded random weights and a character-level SMILES tokenizer."""

import string
from pathlib import Path

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors

from seqassets.encoder.loading import quiet_transformers

WIDTH = 32
POSITIONS = 128
SPECIAL_TOKENS = {
    "bos_token": "<s>",
    "pad_token": "<pad>",
    "eos_token": "</s>",
    "unk_token": "<unk>",
}
VOCABULARY = [*SPECIAL_TOKENS.values(), *string.ascii_letters, *string.digits, *"#%()*+-./:=@[\\]$"]


def tiny_model(family, seed=0, auto=transformers.AutoModel, **settings):
    """A two-layer model of a transformers `model_type`; `settings` go to its config."""
    defaults = {
        "vocab_size": len(VOCABULARY),
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": POSITIONS + (2 if family == "roberta" else 0),
        "bos_token_id": 0,
        "pad_token_id": 1,
        "eos_token_id": 2,
    }
    config = transformers.AutoConfig.for_model(family, **defaults | settings)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        model = auto.from_config(config)
        # As initialised, biases are zero, norms do nothing and attention is nearly uniform, so a
        # mistake in any of them would not show.
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model.eval()


def tiny_esm(auto=transformers.AutoModel, **settings):
    """Like ESM-2: rotary positions, norms first, and inputs scaled by the share of masks."""
    defaults = {"position_embedding_type": "rotary", "token_dropout": True, "mask_token_id": 4}
    return tiny_model("esm", auto=auto, **defaults | settings)


def tiny_tokenizer(wrap_rows):
    """One token a character, between <s> and </s> if `wrap_rows`."""
    ids = {token: number for number, token in enumerate(VOCABULARY)}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    tokenizer.decoder = decoders.Fuse()
    if wrap_rows:
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, model_max_length=POSITIONS, **SPECIAL_TOKENS
    )


def save_tiny_model(family: str, folder: Path, seed=0) -> Path:
    """Save a "bert", "roberta" or "gpt2" with its language-model head and its tokenizer."""
    causal = family == "gpt2"
    auto = transformers.AutoModelForCausalLM if causal else transformers.AutoModelForMaskedLM
    with quiet_transformers():
        tiny_model(family, seed, auto).save_pretrained(folder)
        tiny_tokenizer(wrap_rows=not causal).save_pretrained(folder)
    return folder
