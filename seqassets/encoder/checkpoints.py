"""Making sure that a loaded model is the one that was saved.

transformers fills in missing weights at random, drops those that it has no place for, and leaves
the buffers of a model's own code unset. A comparison with the stock model cannot notice any of
that, since the stock model is loaded in the same way.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from seqassets.errors import SeqassetsError

Report = dict[str, Any]
"""What `from_pretrained` says of the weights that did not fit."""

_NOT_RUN = ("pooler", "contact_head", "decoder")
# Older releases of transformers saved these constants.
_CONSTANTS = (
    *(".position_ids", ".token_type_ids", ".inv_freq"),
    *("attn.bias", "attention.bias", ".masked_bias", ".causal_mask"),
)
# The published checkpoints of these families have weights that their own code never ran.
_LEFTOVERS = {
    "deberta": ("*.position_embeddings.weight",),
    "deberta-v2": ("*.position_embeddings.weight", "*_embeddings._weight"),
    "electra": ("*embeddings_project.*",),
    "esm": ("*.position_embeddings.weight",),
}


def lacking_weights(model: PreTrainedModel, used: nn.Module, report: Report) -> list[str]:
    """The weights of `used`, which is the part of the model that runs, that were left random."""
    needed = {id(tensor) for tensor in used.state_dict(keep_vars=True).values()}
    unloaded = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    return [
        key
        for key, tensor in model.state_dict(keep_vars=True).items()
        if key in unloaded
        and id(tensor) in needed
        # A classifier may well run its pooler.
        and not (key.startswith("pooler.") and model is model.base_model)
        and "contact_head." not in key
    ]


def unused_weights(
    model: PreTrainedModel, report: Report, patterns: Sequence[str] = ()
) -> list[str]:
    """The checkpoint's weights that lie within the model, and not in a head, but are not used.

    Those that match one of `patterns` are left out.
    """
    prefix, parts = f"{model.base_model_prefix}.", dict(model.base_model.named_children())
    patterns = (*patterns, *_LEFTOVERS.get(model.config.model_type, ()))
    unused = []
    for key in sorted(report["unexpected_keys"]):
        part = key.removeprefix(prefix).split(".")[0]
        is_within = part not in _NOT_RUN and (part in parts or key.startswith(prefix))
        is_harmless = key.endswith(_CONSTANTS) or any(fnmatch(key, each) for each in patterns)
        if is_within and not is_harmless:
            unused.append(key)
    return unused


def refuse_other_positions(model: PreTrainedModel, name: str) -> None:
    """transformers' BERT and its relatives add absolute positions, whatever the config says."""
    kind = getattr(model.config, "position_embedding_type", None) or "absolute"
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    is_heeded = any(hasattr(module, "position_embedding_type") for module in model.modules())
    if kind != "absolute" and table is not None and not is_heeded:
        raise SeqassetsError(
            f"The model {name} was trained with position_embedding_type: {kind}, which "
            f"transformers' {type(model).__name__} does not compute, so its results would be "
            "wrong. Use a copy that brings its own code, or another model."
        )


def unsaved_buffers(model: PreTrainedModel) -> list[str]:
    saved = model.state_dict().keys()
    return [key for key, _ in model.named_buffers(remove_duplicate=False) if key not in saved]


def restore_buffers(model: PreTrainedModel, name: str) -> None:
    """Set the buffers that a checkpoint does not hold, as the constructor sets them."""
    if not (unsaved := unsaved_buffers(model)):
        return
    with _without_weights():
        fresh = type(model)(model.config)
    for key in unsaved:
        if (buffer := fresh.get_buffer(key)).is_meta:
            raise SeqassetsError(
                f"The model {name} computes its buffer {key} from weights that are not yet "
                "loaded, and does not save it. Have its code save that buffer."
            )
        owner, _, attribute = key.rpartition(".")
        setattr(model.get_submodule(owner), attribute, buffer)


@contextmanager
def _without_weights() -> Iterator[None]:
    """Modules that are made in this block get real buffers, and weights that take no memory."""

    def to_meta(module: nn.Module, name: str, weight: nn.Parameter) -> Any:
        return weight if weight.is_meta else nn.Parameter(weight.to("meta"), weight.requires_grad)

    with torch.nn.modules.module.register_module_parameter_registration_hook(to_meta):
        yield
