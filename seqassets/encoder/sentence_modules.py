"""What a sentence-transformers repository does before and after its transformer."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from seqassets.encoder.base import first_line
from seqassets.encoder.modes import Mode
from seqassets.errors import SeqassetsError

if TYPE_CHECKING:
    from seqassets.encoder.pooling import Readout

# By the name in `pooling_mode`: ours, and the flag of older files. Flags are joined in this order.
_MODES: dict[str, tuple[Mode, str]] = {
    "cls": ("cls", "cls_token"),
    "max": ("max", "max_tokens"),
    "mean": ("mean", "mean_tokens"),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"),
    "weightedmean": ("weightedmean", "weightedmean_tokens"),
    "lasttoken": ("last", "lasttoken"),
}
# Settings of the transformer's module that hand options to transformers, in both spellings.
_OPTIONS = (
    *("model_args", "config_args", "tokenizer_args"),
    *("model_kwargs", "config_kwargs", "processor_kwargs", "processing_kwargs"),
)
_HARMLESS_OPTIONS = {
    *("trust_remote_code", "dtype", "torch_dtype", "attn_implementation", "add_pooling_layer"),
    *("padding_side", "use_fast", "model_max_length"),
}


class _Module(NamedTuple):
    kind: str
    folder: Path


class SentenceModules:
    """The modules of the repository in `folder`. Messages call it `name`."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name

    @property
    def exist(self) -> bool:
        return (self._folder / "modules.json").exists()

    def steps(self) -> list[str]:
        """The modes of pooling, and then the later modules, such as `["mean", "Normalize"]`."""
        with self._reading():
            pooling, *later = self._after_transformer()
            kinds = [module.kind for module in later if module.kind != "Dropout"]
            return [*_modes(pooling), *kinds, *(["Truncate"] if self._width() else [])]

    def readout(self) -> "Readout":
        """Only this needs torch."""
        from seqassets.encoder.pooling import Readout
        from seqassets.encoder.sentence_head import load_head

        with self._reading():
            pooling, *later = self._after_transformer()
            return Readout(_modes(pooling), load_head(later, self._width()))

    def pools_prompt(self) -> bool:
        """False where the prompt's tokens are attended to, but left out of the pooling."""
        with self._reading():
            pooling = self._after_transformer()[0]
            return bool(_read(pooling.folder / "config.json").get("include_prompt", True))

    def max_length(self) -> int | None:
        """The length at which a row is cut, unless the repository leaves that to its tokenizer."""
        settings = self._transformer()
        options = settings.get("tokenizer_args") or settings.get("processor_kwargs") or {}
        length: int | None = options.get("model_max_length") or settings.get("max_seq_length")
        return length

    def lowers_case(self) -> bool:
        """Whether sentence-transformers lower-cases each text, whatever the tokenizer does."""
        return bool(self._transformer().get("do_lower_case"))

    def default_prompt(self) -> str | None:
        """The text that sentence-transformers puts before every row, if there is one."""
        settings = self._optional("config_sentence_transformers.json")
        prompts: dict[Any, str] = settings.get("prompts") or {}
        return prompts.get(settings.get("default_prompt_name"))

    def _width(self) -> int:
        return int(self._optional("config_sentence_transformers.json").get("truncate_dim") or 0)

    def _transformer(self) -> dict[str, Any]:
        """The first module's settings. Early releases named the file after the model's family."""
        usual = self._optional("sentence_bert_config.json")
        return usual or self._optional("sentence_*_config.json")

    def _optional(self, pattern: str) -> dict[str, Any]:
        path = min(self._folder.glob(pattern), default=None)
        with self._reading():
            return dict(_read(path)) if path else {}

    def _after_transformer(self) -> list[_Module]:
        if not self.exist:
            raise ValueError("it has no modules.json")
        _check_transformer(self._transformer())
        modules: list[_Module] = []
        for entry in _read(self._folder / "modules.json"):
            library, *_, kind = entry["type"].split(".")
            if library != "sentence_transformers":
                raise ValueError(f"the module {entry['type']} is code of its own")
            # Only such folders are fetched, and count in a local model's fingerprint.
            if modules and not (entry["path"][:1].isdigit() and "/" not in entry["path"]):
                raise ValueError(f"the folder {entry['path']!r} is not named like 1_Pooling")
            modules.append(_Module(kind, self._folder / entry["path"]))
        if modules[:1] != [("Transformer", self._folder)]:
            raise ValueError("its first module is not the transformer in its own folder")
        if [module.kind for module in modules[1:2]] != ["Pooling"]:
            raise ValueError("its second module is not Pooling")
        return modules[1:]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except SeqassetsError:
            raise
        except Exception as error:  # Each damaged file fails in a way of its own.
            raise SeqassetsError(
                f"Cannot follow the sentence-transformers modules of {self._name}: "
                f"{first_line(error)} For vectors that are not the model's own, set pooling: mean "
                "(or cls, or last) on the stage."
            ) from error


def _check_transformer(settings: dict[str, Any]) -> None:
    """Refuse a first module that does more than give a text's last hidden states."""
    if (task := settings.get("transformer_task", "feature-extraction")) != "feature-extraction":
        raise ValueError(f"its transformer's task is {task}")
    if "message" in settings.get("modality_config", {}):
        raise ValueError("it puts each text through a chat template")
    for group in _OPTIONS:
        if unknown := set(settings.get(group) or ()) - _HARMLESS_OPTIONS:
            raise ValueError(f"it sets {min(unknown)} in its transformer's {group}")


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _modes(pooling: _Module) -> tuple[Mode, ...]:
    settings = _read(pooling.folder / "config.json")
    flagged = [name for name, (_, flag) in _MODES.items() if settings.get(f"pooling_mode_{flag}")]
    names = settings.get("pooling_mode") or flagged or "mean"
    names = [names] if isinstance(names, str) else names
    if unknown := set(names) - set(_MODES):
        raise ValueError(f"the pooling mode {min(unknown)} is not known here")
    return tuple(_MODES[name][0] for name in names)
