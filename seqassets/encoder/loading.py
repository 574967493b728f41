"""Load a model folder in float32: whole, quietly, and running no code unasked.

transformers fills in missing weights at random, drops those that it has no place for, and leaves
the buffers of a model's own code unset. A comparison with the stock model cannot notice any of
that, since the stock model is loaded in the same way. So it is checked here.
"""

import inspect
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn
from transformers import PreTrainedModel
from transformers.utils import logging

from seqassets.encoder.base import first_line
from seqassets.errors import SeqassetsError

_NAME_A_MODEL = "Set model: to a hub name, or to a folder written by save_pretrained."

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


def load_encoder(folder: Path, name: str, trust_remote_code: bool) -> PreTrainedModel:
    """For reading a model's weights. It is not to be run, so the checkpoint may have others."""
    return load_model(folder, name, trust_remote_code, ignore_weights=["*"])


def load_model(
    folder: Path,
    name: str,
    trust_remote_code: bool,
    classifier: bool = False,
    ignore_weights: Sequence[str] = (),
) -> PreTrainedModel:
    """The model in `folder` without its head, pooler or decoder, or else the whole classifier."""
    settings = _read_config(folder, name)
    auto = "AutoModelForSequenceClassification" if classifier else "AutoModel"
    own_code = _has_own_code(settings, auto)
    if not own_code or _was_ported(settings, auto):
        model, report = _from_pretrained(folder, name, auto, own_code=False)
        # Code that only borrows transformers' names has weights that do not fit its class.
        own_code &= bool(_lacking(model, report, auto) or _unused_weights(model, report))
    if own_code:
        if not trust_remote_code:
            raise SeqassetsError(
                f"The model {name} is defined by Python code of its own. If you have read that "
                "code and trust it, set trust_remote_code: true on this stage."
            )
        model, report = _from_pretrained(folder, name, auto, own_code=True)
    if type(model).__module__.startswith("transformers."):
        _refuse_other_positions(model, name)
    else:
        _restore_buffers(model, name)
    if lacking := _lacking(model, report, auto):
        remedy = "Use the weights that belong to its config.json"
        raise SeqassetsError(
            f"The checkpoint of {name} lacks {len(lacking)} of the model's weights, or has them "
            f"in another shape, such as {lacking[0]}. Its results would be random. {remedy}"
            f"{', of a model that was trained to classify' if classifier else ''}."
        )
    if unused := _unused_weights(model, report, ignore_weights):
        patterns = json.dumps([*ignore_weights, *_patterns_for(unused)])
        raise SeqassetsError(
            f"The checkpoint of {name} has {len(unused)} weights that {type(model).__name__} "
            f"does not use, such as {unused[0]}, so its results would not be those of the model "
            "as it was trained. Use the config.json that belongs to it. If you mean to leave them "
            f"out, set this on the stage:\n  ignore_weights: {patterns}"
        )
    return model if classifier else encoder_of(model)


def _patterns_for(weights: Sequence[str]) -> list[str]:
    """Few patterns that cover these names: one for all layers, and for a weight and its bias."""
    return sorted({re.sub(r"(?<=\.)(\d+(?=\.)|weight$|bias$)", "*", key) for key in weights})


def encoder_of(model: PreTrainedModel) -> PreTrainedModel:
    """The part of a model that turns ids into hidden states."""
    base = model.base_model
    has_decoder = model.config.is_encoder_decoder and hasattr(base, "decoder")
    return base.get_encoder() if has_decoder else base


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide load reports and progress bars for the length of the block."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook)
        logging.set_verbosity(verbosity)


def _read_config(folder: Path, name: str) -> dict[str, Any]:
    try:
        settings = json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError) as error:
        raise SeqassetsError(
            f"{name} is not a model: it has no readable config.json. {_NAME_A_MODEL}"
        ) from error
    if not isinstance(settings, dict) or not settings.keys() & {"model_type", "auto_map"}:
        raise SeqassetsError(
            f"{name} is not a model: its config.json has no model_type. {_NAME_A_MODEL}"
        )
    return settings


def _has_own_code(settings: dict[str, Any], auto: str) -> bool:
    # A model may call itself "bert" and still bring its own class. transformers would then fall
    # back on the stock one without a word, and give other vectors.
    classes = settings.get("auto_map") or {}
    known = settings.get("model_type") in transformers.CONFIG_MAPPING
    return auto in classes or "AutoModel" in classes or (bool(classes) and not known)


def _was_ported(settings: dict[str, Any], auto: str) -> bool:
    """Whether transformers has taken this code in: it has classes of the same names for this type.

    Code with no config class of its own is a variant of a stock model, and may compute anything.
    """
    kind = settings.get("model_type")
    if kind not in transformers.CONFIG_MAPPING:
        return False
    config = transformers.CONFIG_MAPPING[kind]
    classifiers = transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
    stock = (transformers.MODEL_MAPPING if auto == "AutoModel" else classifiers).get(config, None)
    own = [str(settings["auto_map"].get(key)).rpartition(".")[2] for key in ("AutoConfig", auto)]
    return own == [config.__name__, getattr(stock, "__name__", None)]


def _from_pretrained(
    folder: Path, name: str, auto: str, *, own_code: bool
) -> tuple[PreTrainedModel, Report]:
    try:
        with quiet_transformers():
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=own_code)
            # For T5 and its like, this class never builds the decoder.
            known = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
            if auto == "AutoModel" and known and not own_code:
                auto = "AutoModelForTextEncoding"
            model, report = getattr(transformers, auto).from_pretrained(
                folder,
                config=config,
                dtype=torch.float32,
                weights_only=True,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # They are refused later, with their names.
                trust_remote_code=own_code,
            )
    except Exception as error:  # Each file format and each model raises types of its own.
        raise SeqassetsError(
            f"Cannot load the model {name}: {first_line(error)} Check that its config.json and "
            "weights are complete, and that transformers supports it."
        ) from error
    if "add_pooling_layer" in inspect.signature(type(model)).parameters:
        model.pooler = None
    return model, report


def _lacking(model: PreTrainedModel, report: Report, auto: str) -> list[str]:
    """The weights that were left random, in the part of the model that runs."""
    used = encoder_of(model) if auto == "AutoModel" else model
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


def _unused_weights(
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


def _refuse_other_positions(model: PreTrainedModel, name: str) -> None:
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


def _restore_buffers(model: PreTrainedModel, name: str) -> None:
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
