"""Setting up and training each kind of tokenizer, with the `tokenizers` library."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

from seqassets.stage_api import SeqassetsError

PATTERNS = {"smiles": r"\[[^\]]+\]|Br|Cl|%\d\d|."}
"""By name. An atom is in brackets, or is bromine or chlorine, or has one letter."""

_ROLES = {
    "pad_token": ("<pad>", "[pad]", "<|pad|>"),
    "unk_token": ("<unk>", "[unk]"),
    "bos_token": ("<s>", "<bos>", "[bos]", "<|startoftext|>"),
    "eos_token": ("</s>", "<eos>", "[eos]", "<|endoftext|>"),
    "cls_token": ("[cls]", "<cls>"),
    "sep_token": ("[sep]", "<sep>"),
    "mask_token": ("<mask>", "[mask]"),
}
_USUAL_TOKENS = ["<pad>", "<unk>", "</s>"]
_WORDPIECE_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_CONTINUED = "##"
_LONGEST_WORD = 100
_SPACE = re.compile(r"\s")
# What the unigram trainer adds to the score of each further character that it has no score for.
_RARE_STEP = 1e-4

Texts = Callable[[], Iterable[list[str]]]
"""Gives the texts in batches, anew at each call."""


def special_roles(tokens: Sequence[str]) -> dict[str, str]:
    """The role of each token that is spelled as one of that role usually is."""
    return {role: t for role, names in _ROLES.items() for t in tokens[::-1] if t.lower() in names}


def train(
    texts: Texts, model: str, size: int, special: list[str] | None, pattern: str | None
) -> Any:
    """The trained `tokenizers.Tokenizer`. Its special tokens have the first ids."""
    from tokenizers import Regex, pre_tokenizers, processors

    if special is None:
        special = _WORDPIECE_TOKENS if model == "wordpiece" else _USUAL_TOKENS
    on_bytes = model == "bpe" and pattern not in PATTERNS
    if not on_bytes and "unk_token" not in special_roles(special):
        special = [*special, "[UNK]" if model == "wordpiece" else "<unk>"]
    split = None
    if pattern:
        split = pre_tokenizers.Split(Regex(PATTERNS.get(pattern, pattern)), "isolated")
    trainers = {"bpe": _bpe, "wordpiece": _wordpiece, "unigram": _unigram}
    tokenizer = (_byte_bpe if on_bytes else trainers[model])(texts, size, special, split)
    roles = special_roles(special)
    if (first := roles.get("cls_token")) and (last := roles.get("sep_token")):
        tokenizer.post_processor = processors.BertProcessing(
            (last, tokenizer.token_to_id(last)), (first, tokenizer.token_to_id(first))
        )
    return tokenizer


def _byte_bpe(texts: Texts, size: int, special: list[str], split: Any) -> Any:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not split)
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes]) if split else to_bytes
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    return _fit(tokenizer, trainers.BpeTrainer, texts, size, special, initial_alphabet=alphabet)


def _bpe(texts: Texts, size: int, special: list[str], split: Any) -> Any:
    from tokenizers import Tokenizer, decoders, models, trainers

    tokenizer = Tokenizer(models.BPE(unk_token=special_roles(special)["unk_token"]))
    tokenizer.pre_tokenizer, tokenizer.decoder = split, decoders.Fuse()
    return _fit(tokenizer, trainers.BpeTrainer, texts, size, special)


def _wordpiece(texts: Texts, size: int, special: list[str], split: Any) -> Any:
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.WordPiece(unk_token=special_roles(special)["unk_token"]))
    # WordPiece takes a word over its limit for unknown. Raising the limit would cost time by the
    # cube of a word's length, so longer words are cut.
    limit = pre_tokenizers.Split(Regex(rf"[\s\S]{{1,{_LONGEST_WORD}}}"), "isolated")
    words = split or pre_tokenizers.BertPreTokenizer()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, limit])
    has_spaces = any(_SPACE.search(text) for batch in texts() for text in batch)
    joined = decoders.Sequence([decoders.Replace(Regex(f"^{_CONTINUED}"), ""), decoders.Fuse()])
    tokenizer.decoder = decoders.WordPiece(cleanup=False) if has_spaces and not split else joined
    # The trainer numbers the `##x` tokens in a random order, and breaks ties by those numbers. A
    # first pass finds them, and the second is given them in order, as if they were special.
    alphabet = _fit(tokenizer, trainers.WordPieceTrainer, texts, 0, []).get_vocab()
    continued = sorted(token for token in alphabet if token.startswith(_CONTINUED))
    _fit(tokenizer, trainers.WordPieceTrainer, texts, size, [*special, *continued])
    definition = json.loads(tokenizer.to_str())
    definition["added_tokens"] = [t for t in definition["added_tokens"] if t["content"] in special]
    return Tokenizer.from_str(json.dumps(definition))


def _unigram(texts: Texts, size: int, special: list[str], split: Any) -> Any:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.Unigram())
    tokenizer.pre_tokenizer = split or pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Fuse() if split else decoders.Metaspace()
    unknown = special_roles(special)["unk_token"]
    _fit(tokenizer, trainers.UnigramTrainer, texts, size, special, unk_token=unknown)
    # The trainer adds up scores, and ranks the rarest characters, in a random order. Rounding
    # takes out the first, and one score for all those characters the second.
    pieces = json.loads(tokenizer.to_str())["model"]["vocab"][len(special) :]
    lowest = min(score for _, score in pieces)
    band = lowest + _RARE_STEP * sum(len(piece) == 1 for piece, _ in pieces)
    scores = {p: round(lowest if len(p) == 1 and s <= band else s, 4) for p, s in pieces}
    ranked = sorted(scores.items(), key=lambda pair: (-pair[1], pair[0]))
    tokenizer.model = models.Unigram(
        [*((t, 0.0) for t in special), *ranked], special.index(unknown)
    )
    return tokenizer


def _fit(
    tokenizer: Any, kind: Any, texts: Texts, size: int, special: list[str], **options: Any
) -> Any:
    trainer = kind(vocab_size=size, special_tokens=special, show_progress=False, **options)
    try:
        # Python notices Ctrl-C only between native calls, and this one can take minutes. On a
        # pool's thread it delays neither the interruption nor the end of the process.
        with ThreadPool(1) as pool:
            pool.apply(tokenizer.train_from_iterator, (texts(), trainer))
    except Exception as error:
        if "not large enough" not in str(error):
            raise
        cause = "The text has more different characters than the vocabulary has room for."
        raise SeqassetsError(cause, setting="vocab_size") from error
    return tokenizer
