"""Reading a tokenizer's folder without transformers, which takes seconds to import.

`AutoTokenizer` does not always use `tokenizer.json` as it stands: most of its classes replace parts
of it, and other files can add tokens. So this reads only folders in which nothing would change, and
gives up at anything that it does not know.
"""

import json
from pathlib import Path
from typing import Any

from seqassets.store.tokenizers import StoredTokenizer

NO_LIMIT = 10**9
"""transformers writes 1e30 as the length of a tokenizer with no limit."""

_GENERIC = ("PreTrainedTokenizerFast", "TokenizersBackend")
_CLASS_OF_MODEL = {
    "gpt2": "GPT2Tokenizer",
    "gptj": "GPT2Tokenizer",
    "roberta": "RobertaTokenizer",
    "bert": "BertTokenizer",
}
# With the config of any other model, transformers may overrule a generic class.
_KEEP_A_GENERIC_CLASS = (None, "llama", *_CLASS_OF_MODEL)

_ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
_USUAL_TOKENS: dict[str, list[str | None]] = {
    "GPT2Tokenizer": ["<|endoftext|>"] * 3,
    "RobertaTokenizer": ["<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"],
    "BertTokenizer": [None, None, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"],
}
_KNOWN_SETTINGS = {
    *_ROLES,
    *("tokenizer_class", "model_max_length", "truncation_side", "chat_template"),
    *("added_tokens_decoder", "additional_special_tokens", "extra_special_tokens"),
    *("add_prefix_space", "do_lower_case", "tokenize_chinese_chars", "strip_accents"),
    # These change no id where there is a tokenizer.json.
    *("add_bos_token", "add_eos_token", "backend", "clean_up_tokenization_spaces", "errors"),
    *("do_basic_tokenize", "never_split", "is_local", "local_files_only", "model_input_names"),
    *("name_or_path", "padding_side", "special_tokens_map_file", "trim_offsets"),
}


def read_tokenizer(folder: Path, name: str) -> StoredTokenizer | None:
    """What `AutoTokenizer` would make of the folder, or None if only it can say."""
    try:
        return _read(folder, name)
    # A damaged file gets its error from transformers. `tokenizers` raises a bare Exception.
    except Exception:
        return None


def _read(folder: Path, name: str) -> StoredTokenizer | None:
    from tokenizers import Tokenizer

    settings, model = _json(folder / "tokenizer_config.json"), _json(folder / "config.json")
    if "added_tokens_decoder" not in settings:
        settings |= _json(folder / "special_tokens_map.json")
    has_more_files = _json(folder / "added_tokens.json") or any(folder.glob("*chat_templates"))
    kind = _tokenizer_class(settings, model)
    if not kind or has_more_files or settings.keys() - _KNOWN_SETTINGS:
        return None
    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    parts = json.loads(definition := backend.to_str())
    usual = dict(zip(_ROLES, _USUAL_TOKENS.get(kind, []), strict=False))
    named = {r: _spelling(token) for r in _ROLES if (token := settings.get(r, usual.get(r)))}
    if not (_adds_no_tokens(parts, settings, named) and _keeps_its_parts(kind, parts, settings)):
        return None
    ids = {role: backend.token_to_id(token) for role, token in named.items()}
    backend.no_padding()
    backend.no_truncation()
    probe = backend.encode(next(iter(named.values())))
    place = probe.sequence_ids.index(0)
    prefix, suffix = probe.ids[:place], probe.ids[place + 1 :]
    is_wrapped = kind in ("RobertaTokenizer", "BertTokenizer")
    if is_wrapped and (prefix, suffix) != ([ids["cls_token"]], [ids["sep_token"]]):
        return None
    vocabulary, limit = backend.get_vocab(), settings.get("model_max_length", NO_LIMIT)
    if probe.sequence_ids.count(0) != 1 or len(vocabulary) <= len(parts["added_tokens"]):
        return None
    side = settings.get("truncation_side", (parts["truncation"] or {}).get("direction", "right"))
    return StoredTokenizer(
        name=name,
        definition=definition,
        vocab_size=max(vocabulary.values()) + 1,
        pad_id=ids.get("pad_token"),
        eos_id=ids.get("eos_token"),
        unknown_id=ids.get("unk_token"),
        prefix=prefix,
        suffix=suffix,
        max_length=limit if limit < NO_LIMIT else None,
        truncates_left=side.lower() == "left",
        chat_templates=_chat_templates(folder, settings),
        named_tokens=named,
    )


def _json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _spelling(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else str(token["content"])


def _tokenizer_class(settings: dict[str, Any], model: dict[str, Any]) -> str | None:
    model_type = model.get("model_type")
    usual = _CLASS_OF_MODEL.get(str(model_type))
    declared = str(settings.get("tokenizer_class") or usual)
    if model.keys() & {"tokenizer_class", "auto_map", "model_name"}:
        return None
    if declared in _GENERIC and model_type in _KEEP_A_GENERIC_CLASS:
        return declared
    declared = declared.removesuffix("Fast")
    return declared if declared in _USUAL_TOKENS and (declared == usual or not model) else None


def _adds_no_tokens(parts: dict[str, Any], settings: dict[str, Any], named: dict[str, str]) -> bool:
    """Whether `tokenizer.json` has each token that the other files mention, just as they do."""
    added = {str(token.pop("id")): token for token in parts["added_tokens"]}
    special = {token["content"] for token in added.values() if token["special"]}
    lists = [settings.get(f"{key}_special_tokens") or [] for key in ("additional", "extra")]
    return (
        settings.get("added_tokens_decoder", added) == added
        and all(isinstance(tokens, list) for tokens in lists)
        and special >= {*named.values(), *(_spelling(t) for tokens in lists for t in tokens)}
        and (not parts["padding"] or "pad_token" in named)
    )


def _keeps_its_parts(kind: str, parts: dict[str, Any], settings: dict[str, Any]) -> bool:
    """Whether `tokenizer.json` has the very parts that its class would put in their place."""
    if kind in _GENERIC:
        return True
    model = {k: v for k, v in parts["model"].items() if v and k not in ("vocab", "merges")}
    wanted: list[dict[str, Any] | None]
    if kind == "BertTokenizer":
        wanted = [
            {
                "type": "WordPiece",
                "unk_token": _spelling(settings.get("unk_token", "[UNK]")),
                "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100,
            },
            {
                "type": "BertNormalizer",
                "clean_text": True,
                "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
                "strip_accents": settings.get("strip_accents"),
                "lowercase": settings.get("do_lower_case", True),
            },
            {"type": "BertPreTokenizer"},
            {"type": "WordPiece", "prefix": "##", "cleanup": True},
        ]
    else:
        level = {"type": "ByteLevel", "trim_offsets": True, "use_regex": True}
        wanted = [
            {"type": "BPE"},
            None,
            level | {"add_prefix_space": settings.get("add_prefix_space", False)},
            level | {"add_prefix_space": True},
        ]
    return [model, parts["normalizer"], parts["pre_tokenizer"], parts["decoder"]] == wanted


def _chat_templates(folder: Path, settings: dict[str, Any]) -> dict[str, str]:
    if (file := folder / "chat_template.jinja").exists():
        return {"default": file.read_text(encoding="utf-8")}
    templates = settings.get("chat_template") or []
    if isinstance(templates, str):
        return {"default": templates}
    return {entry["name"]: entry["template"] for entry in templates}
