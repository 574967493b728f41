"""The shapes of the models that the benchmarks of `embed` run, with seeded random weights."""

import torch
from transformers import AutoConfig, AutoModel, PreTrainedModel

_GENEFORMER = {"model_type": "bert", "hidden_act": "relu", "pad_token_id": 0}
SHAPES = {
    "roberta_zinc_480m": {"model_type": "roberta", "max_position_embeddings": 258},
    "Geneformer V1": _GENEFORMER
    | {"num_hidden_layers": 6, "hidden_size": 256, "num_attention_heads": 4}
    | {"intermediate_size": 512, "max_position_embeddings": 2048, "vocab_size": 25_426},
    "Geneformer V2": _GENEFORMER | {"max_position_embeddings": 4096, "vocab_size": 20_275},
    "ESM-2 8M": {"model_type": "esm", "position_embedding_type": "rotary", "token_dropout": True}
    | {"num_hidden_layers": 6, "hidden_size": 320, "num_attention_heads": 20}
    | {"intermediate_size": 1280, "max_position_embeddings": 1026, "vocab_size": 33}
    | {"pad_token_id": 1, "mask_token_id": 32},
}


def random_model(shape: str, **settings: object) -> PreTrainedModel:
    torch.manual_seed(0)
    return AutoModel.from_config(AutoConfig.for_model(**SHAPES[shape] | settings)).eval()
