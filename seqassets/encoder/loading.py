"""Load the encoder of a model folder in float32: whole, quietly, and running no code unasked."""

import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import PreTrainedModel
from transformers.utils import logging

from seqassets.errors import SeqassetsError

_NAME_A_MODEL = "Set model: to a hub name, or to a folder written by save_pretrained."


def load_encoder(folder: Path, name: str, trust_remote_code: bool) -> PreTrainedModel:
    """The model in `folder`, without its head, pooler or decoder."""
    settings = _read_config(folder, name)
    if _needs_own_code(settings) and not trust_remote_code:
        raise SeqassetsError(
            f"The model {name} is defined by Python code of its own. If you have read that code "
            "and trust it, set trust_remote_code: true on the embed stage."
        )
    options = {"trust_remote_code": trust_remote_code}
    try:
        with quiet_transformers():
            config = transformers.AutoConfig.from_pretrained(folder, **options)
            # For T5 and its like, this class never builds the decoder.
            known = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
            own_code = _needs_own_code(settings)
            auto = "AutoModelForTextEncoding" if known and not own_code else "AutoModel"
            model, report = getattr(transformers, auto).from_pretrained(
                folder,
                config=config,
                dtype=torch.float32,
                weights_only=True,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # Refused below, with their names.
                **options,
            )
    except Exception as error:  # Each file format and each model raises types of its own.
        raise SeqassetsError(
            f"Cannot load the model {name}: {summarize(error)} Check that its config.json and "
            "weights are complete, and that transformers supports it."
        ) from error
    if "add_pooling_layer" in inspect.signature(type(model)).parameters:
        model.pooler = None
    _refuse_random_weights(model, report, name)
    return encoder_of(model)


def encoder_of(model: PreTrainedModel) -> PreTrainedModel:
    """The part of a model that turns ids into hidden states."""
    base = model.base_model
    has_decoder = model.config.is_encoder_decoder and hasattr(base, "decoder")
    return base.get_encoder() if has_decoder else base


def position_limit(model: PreTrainedModel) -> int | None:
    """The most tokens that a row may have, if the model has such a limit."""
    positions = getattr(model.config, "max_position_embeddings", None)
    if positions is None or positions < 1:
        return None
    # RoBERTa and its relatives number their positions from the pad id plus one.
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    pad_id = getattr(table, "padding_idx", None)
    return int(positions if pad_id is None else positions - pad_id - 1)


def summarize(error: Exception) -> str:
    """The first line of another library's error, as a sentence."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(". ") + "."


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


def _needs_own_code(settings: dict[str, Any]) -> bool:
    # A model may call itself "bert" and still bring its own class. transformers would then fall
    # back on the stock one without a word, and give other vectors.
    classes = settings.get("auto_map") or {}
    known = settings.get("model_type") in transformers.CONFIG_MAPPING
    return "AutoModel" in classes or (bool(classes) and not known)


def _refuse_random_weights(model: PreTrainedModel, report: dict[str, Any], name: str) -> None:
    """transformers fills in what a checkpoint lacks with random numbers."""
    used = {id(tensor) for tensor in encoder_of(model).state_dict(keep_vars=True).values()}
    unloaded = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    lacking = [
        key
        for key, tensor in model.state_dict(keep_vars=True).items()
        if key in unloaded and id(tensor) in used and not key.startswith("pooler.")
    ]
    if lacking:
        raise SeqassetsError(
            f"The checkpoint of {name} lacks {len(lacking)} of the encoder's weights, or has them "
            f"in another shape, such as {lacking[0]}. Its vectors would be random. Use the "
            "weights that belong to its config.json."
        )
