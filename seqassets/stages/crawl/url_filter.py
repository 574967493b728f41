import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field, model_validator

from seqassets.stage_api import (
    DroppingStage,
    File,
    Output,
    SeqassetsError,
    Task,
    TextColumn,
    list_files,
    read_lines,
)
from seqassets.stage_api.columns import is_text, row_hashes

Flags = NDArray[np.bool_]

_LISTS = ("domains", "urls", "words", "soft_words", "subwords")
_URL = (
    r"^\s*(?:(?:[a-zA-Z][a-zA-Z0-9+.-]*:)?//)?(?:[^/\\?#]*@)?"
    r"(?P<host>\[[^\]]*\]|[^/\\?#:\s]*)(?::\d*)?(?P<rest>[^#]*)"
)
_SEPARATORS = r"[^\pL\pN\pM]+"
# Lists come as bare domains, as hosts files, with wildcards, or in the syntax of ad blockers.
_LISTED_DOMAIN = re.compile(
    r"(?:[\d.:]+\s+)?(?:\|\||\*?\.|\w+://)?(?P<domain>[^\s/:#^*,|]+?)\.?[/^]?(?:\s+#.*)?"
)
# RE2 is slow with a larger alternation, and then refuses it.
_SUBWORDS_A_PATTERN = 500


class UrlFilter(DroppingStage):
    """One row of the input whose URL is on none of the lists."""

    version = 1

    column: TextColumn
    domains: File | None = None
    """A listed domain blocks itself and its subdomains."""
    urls: File | None = None
    """Whole addresses. Scheme, www., port, fragment and a last slash do not count."""
    words: File | None = None
    """A URL goes if one of these is a whole word of it."""
    soft_words: File | None = None
    min_soft_words: int = Field(2, ge=1)
    """A URL goes if it has so many different ones of `soft_words`."""
    subwords: File | None = None
    """A URL goes if one of these is anywhere in its letters and digits."""

    @model_validator(mode="after")
    def _has_a_list(self) -> Self:
        if not any(getattr(self, name) for name in _LISTS):
            raise ValueError(f"give it a file under one of: {', '.join(_LISTS)}")
        return self

    def build(self, task: Task, out: Output) -> None:
        rules = {
            "domains": self._has_domain,
            "urls": lambda urls: self._urls.holds(_addresses(urls)),
            "words": lambda urls: self._words.count_in(_words_of(urls)) > 0,
            "soft_words": self._has_soft_words,
            "subwords": self._has_subword,
        }
        for batch in task.batches(columns=[self.column]):
            if self.applies_to(batch.split):
                batch = out.keep_filled(batch, self.column)
                for name in filter(self.__getattribute__, _LISTS):
                    urls = batch.rows[self.column]
                    batch = out.keep(batch, ~rules[name](urls), f"blocked_{name[:-1]}", urls)
            out.write_with(batch)
        for warning in self._warnings.values():
            out.warn(warning)

    def _has_domain(self, urls: pa.Array) -> Flags:
        hosts, rows = _split(urls)[0], np.arange(len(urls))
        found = np.zeros(len(urls), np.bool_)
        # Each turn looks the hosts up, and then takes off their first label.
        while len(hosts):
            found[rows[self._domains.holds(hosts)]] = True
            parts = pc.split_pattern(hosts, ".", max_splits=1)
            has_more = pc.list_value_length(parts).to_numpy() == 2
            hosts, rows = pc.list_element(parts.filter(has_more), 1), rows[has_more]
        return found

    def _has_soft_words(self, urls: pa.Array) -> Flags:
        return self._soft_words.count_in(_words_of(urls)) >= self.min_soft_words

    def _has_subword(self, urls: pa.Array) -> Flags:
        letters, found = _letters(_unescaped(urls)), np.zeros(len(urls), np.bool_)
        for pattern in self._subword_patterns:
            found |= _flags(pc.match_substring_regex(letters, pattern))
        return found

    @cached_property
    def _domains(self) -> "_HashedList":
        return _HashedList(map(self._listed_domains, self._entries("domains")))

    @cached_property
    def _urls(self) -> "_HashedList":
        return _HashedList(map(_addresses, self._entries("urls")))

    @cached_property
    def _words(self) -> "_HashedList":
        return _HashedList(map(_letters, self._entries("words")))

    @cached_property
    def _soft_words(self) -> "_HashedList":
        return _HashedList(map(_letters, self._entries("soft_words")))

    @cached_property
    def _subword_patterns(self) -> list[str]:
        blocks = map(_letters, self._entries("subwords"))
        words = [word for block in blocks for word in block.to_pylist() if word]
        starts = range(0, len(words), _SUBWORDS_A_PATTERN)
        return ["|".join(words[start : start + _SUBWORDS_A_PATTERN]) for start in starts]

    @cached_property
    def _warnings(self) -> dict[str, str]:
        return {}

    def _entries(self, setting: str) -> Iterator[pa.Array]:
        """In blocks, the lines of a file or of a folder's files, or the rows of an asset."""
        path = self.locate(setting)
        files = [path / name for name in list_files(path)] if path.is_dir() else [path]
        tables = [file for file in files if file.suffix == ".arrow"]
        for file in tables or files:
            name = f"{setting}: {file.name}"
            blocks = _rows(file, setting) if tables else (b for b, _ in read_lines(file, name))
            for block in map(pc.ascii_trim_whitespace, blocks):
                yield block.filter(pc.invert(pc.starts_with(block, "#")))

    def _listed_domains(self, entries: pa.Array) -> pa.Array:
        is_plain = pc.match_substring_regex(entries, r"^[a-z0-9_-]+(\.[a-z0-9_-]+)*$")
        domains = []
        for entry in entries.filter(pc.invert(is_plain)).to_pylist():
            if found := _LISTED_DOMAIN.fullmatch(entry.lower()):
                domains.append(_punycode(found["domain"]))
            elif entry and not entry.startswith("!"):
                self._warnings.setdefault(
                    "domains",
                    f'domains: has lines that are no domain, such as "{entry[:80]}". They block '
                    "nothing. List the address of a page under urls:.",
                )
        return pa.concat_arrays([entries.filter(is_plain), pa.array(domains, entries.type)])


class _HashedList:
    """A list as 8 bytes an entry. With 10 million, one text in 10^12 is wrongly found there."""

    def __init__(self, blocks: Iterator[pa.Array]) -> None:
        filled = (block.filter(pc.not_equal(block, "")) for block in blocks)
        self._hashes = np.concatenate([np.empty(0, np.uint64), *map(_hashes, filled)])
        self._hashes.sort()

    def holds(self, texts: pa.Array) -> Flags:
        if not len(self._hashes):
            return np.zeros(len(texts), np.bool_)
        hashes = _hashes(texts)
        return np.asarray(
            self._hashes.take(self._hashes.searchsorted(hashes), mode="clip") == hashes
        )

    def count_in(self, lists: pa.Array) -> NDArray[np.int64]:
        """How many different entries each list of words has."""
        words = pa.table({"row": pc.list_parent_indices(lists), "word": lists.flatten()})
        found = words.filter(self.holds(lists.flatten())).group_by(["row", "word"]).aggregate([])
        return np.bincount(found["row"].to_numpy(), minlength=len(lists))


def _rows(file: Path, setting: str) -> Iterator[pa.Array]:
    with pa.ipc.open_stream(pa.memory_map(str(file))) as batches:
        names = [field.name for field in batches.schema if is_text(field.type)]
        if len(names) != 1:
            raise SeqassetsError(
                f"A list needs one column of text, and this asset has {len(names)}: "
                f"{', '.join(names)}. Leave one, with columns: in its source or drop: in a stage.",
                setting=setting,
            )
        yield from (batch[names[0]].drop_null() for batch in batches)


def _hashes(texts: pa.Array) -> NDArray[np.uint64]:
    return row_hashes(pa.record_batch({"text": texts}), ["text"])[:, 0].copy()


def _flags(values: pa.Array) -> Flags:
    return np.asarray(values.to_numpy(zero_copy_only=False))


def _split(urls: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each URL's host, as DNS spells it, and its path and query."""
    hosts, rests = pc.extract_regex(urls, _URL).flatten()
    hosts = pc.ascii_rtrim(pc.utf8_lower(hosts), ".")
    return _changed_where(hosts, pc.invert(pc.string_is_ascii(hosts)), _punycode), rests


def _addresses(urls: pa.Array) -> pa.Array:
    hosts, rests = _split(urls)
    hosts = pc.replace_substring_regex(hosts, r"^www\.", "")
    return pc.binary_join_element_wise(
        hosts, pc.ascii_rtrim(rests, "/ "), pa.scalar("", hosts.type)
    )


def _punycode(host: str) -> str:
    with suppress(UnicodeError):
        return host.encode("idna").decode()
    return host


def _unescaped(urls: pa.Array) -> pa.Array:
    return _changed_where(urls, pc.match_substring(urls, "%"), unquote)


def _changed_where(texts: pa.Array, mask: pa.Array, change: Callable[[str], str]) -> pa.Array:
    """Only the few texts that need it go through Python."""
    changed = pa.array(map(change, texts.filter(mask).to_pylist()), texts.type)
    return pc.replace_with_mask(texts, mask, changed) if len(changed) else texts


def _words_of(urls: pa.Array) -> pa.Array:
    return pc.split_pattern_regex(pc.utf8_lower(_unescaped(urls)), _SEPARATORS)


def _letters(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(texts), _SEPARATORS, "")
