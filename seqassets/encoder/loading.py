"""Load a model folder in float32: whole, quietly, and running no code unasked."""

import inspect
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import PreTrainedModel
from transformers.utils import logging

from seqassets.encoder import checkpoints
from seqassets.errors import SeqassetsError

_NAME_A_MODEL = "Set model: to a hub name, or to a folder written by save_pretrained."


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
        own_code &= bool(_lacking(model, report, auto) or checkpoints.unused_weights(model, report))
    if own_code:
        if not trust_remote_code:
            raise SeqassetsError(
                f"The model {name} is defined by Python code of its own. If you have read that "
                "code and trust it, set trust_remote_code: true on this stage."
            )
        model, report = _from_pretrained(folder, name, auto, own_code=True)
    if type(model).__module__.startswith("transformers."):
        checkpoints.refuse_other_positions(model, name)
    else:
        checkpoints.restore_buffers(model, name)
    if lacking := _lacking(model, report, auto):
        remedy = "Use the weights that belong to its config.json"
        raise SeqassetsError(
            f"The checkpoint of {name} lacks {len(lacking)} of the model's weights, or has them "
            f"in another shape, such as {lacking[0]}. Its results would be random. {remedy}"
            f"{', of a model that was trained to classify' if classifier else ''}."
        )
    if unused := checkpoints.unused_weights(model, report, ignore_weights):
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


def first_position(model: PreTrainedModel) -> int:
    """RoBERTa and its relatives number their positions from the pad id plus one."""
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    pad_id = getattr(table, "padding_idx", None)
    return 0 if pad_id is None else int(pad_id) + 1


def position_limit(model: PreTrainedModel) -> int | None:
    """The most tokens that a row may have, if the model has such a limit."""
    positions = getattr(model.config, "max_position_embeddings", None)
    return None if positions is None or positions < 1 else int(positions) - first_position(model)


def first_line(error: Exception) -> str:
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
) -> tuple[PreTrainedModel, checkpoints.Report]:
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


def _lacking(model: PreTrainedModel, report: checkpoints.Report, auto: str) -> list[str]:
    used = encoder_of(model) if auto == "AutoModel" else model
    return checkpoints.lacking_weights(model, used, report)
