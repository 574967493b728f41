"""Which of the files that a pattern reaches are data, and in what order, wherever they lie."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatch
from pathlib import Path

from seqassets.errors import SeqassetsError
from seqassets.sources.files.companions import cell_ranger_copies, lists_beside_matrices
from seqassets.sources.formats import FORMATS, format_by_suffix, suffix_of
from seqassets.sources.settings import Entry

# Lower-case source.txt is as likely to be half of a translation corpus.
_READMES = re.compile(
    r"((?i:readme|licen[cs]e|copying|copyright|changelog)|SOURCES?|NOTICE|CITATION|AUTHORS)"
    r"(\.(?i:txt|md|rst))?"
)
# What `map`, `filter` and `shuffle` of `datasets` leave beside the data.
_CACHES = re.compile(r"cache-.+\.arrow")
WILDCARD = re.compile(r"[*?[]")
PARTITION = re.compile(r"([^=]+)=(.*)")
# Spark passes over every name that starts with _, but people give such names to data too.
_BOOKKEEPING = re.compile(
    r"_(temporary|delta_log|change_data|spark_metadata|impala_insert_staging"
    r"|SUCCESS|(common_)?metadata|(started|committed)_(vacuum)?\d+)"
    r"|deletion_vector_.+\.bin"
    # Iceberg's versions and manifests.
    r"|(v\d+|\d{5}-[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?|version-hint\.text"
    r"|snap-\d+-.+\.avro|[0-9a-f-]{36}-m\d+\.avro"
)
_SHARD = re.compile(r"(?P<before>.*\D)(?P<number>\d{5})(?P<after>-of-(?P<count>\d{5}))(?P<end>.*)")
_DOWNLOADING = (".part", ".partial", ".crdownload", ".incomplete")


def choose(
    direct: set[Path], inside: set[Path], entry: Entry, where: str
) -> tuple[list[Path], list[Path]]:
    """Of the files that match and those in folders that do: those to take, and the others."""
    copies: set[Path] = set()
    if _may_read_cells(entry):
        companions = lists_beside_matrices(direct | inside)
        direct, inside = direct - companions, inside - companions
        copies = cell_ranger_copies(direct | inside)
    in_folders = _data_files(_named_as_data(inside) - copies, entry, where)
    taken = (_named_as_data(direct) - copies) | in_folders
    if not taken and not (taken := direct):
        raise SeqassetsError(
            f"{where} holds no file of a known format. Set format:, or name the files."
        )
    ends = [format.index_suffix for format in FORMATS.values() if format.index_suffix]
    indexes = {f"{path}{end}" for path in taken for end in ends}
    left = (path for path in (direct | inside) - taken if str(path) not in indexes)
    return sorted(taken, key=natural_order), sorted(left, key=natural_order)


def _data_files(paths: set[Path], entry: Entry, where: str) -> set[Path]:
    """Of a folder's files, those of its one format."""
    if format := entry.settings.format:
        return {path for path in paths if suffix_of(path) in FORMATS[format].suffixes} or paths
    known = {path for path in paths if format_by_suffix(path)}
    examples = {_kind(path): path for path in sorted(known)}
    if len(examples) > 1:
        kinds = ", ".join(f"{name} ({path.name})" for name, path in sorted(examples.items()))
        raise SeqassetsError(
            f"{where} holds files of several formats: {kinds}. "
            "Choose with format: or a glob, or list a glob for each."
        )
    return known


def _kind(path: Path) -> str:
    # An .h5ad file beside Cell Ranger's matrices may hold the same cells, or others.
    return "Matrix Market" if suffix_of(path) == ".mtx" else str(format_by_suffix(path))


def _may_read_cells(entry: Entry) -> bool:
    settings = entry.settings
    fit = settings.format_settings <= set(FORMATS["cells"].settings)
    return fit and settings.format in (None, "cells")


def _named_as_data(paths: set[Path]) -> set[Path]:
    return {
        path
        for path in paths
        if not (_READMES.fullmatch(path.name) or _CACHES.fullmatch(path.name))
    }


def passed_over_warning(names: list[str], place: str) -> tuple[str, ...]:
    if not names:
        return ()
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    listed = ", ".join(names[:5]) + more
    return (
        f"Passed over {listed}: not taken for data. To read one, name it in {place}.path; "
        "otherwise give a glob that matches only the data.",
    )


def natural_order(path: Path) -> tuple[list[list[str | int]], str]:
    def key(part: str) -> list[str | int]:
        runs = re.split(r"([0-9]+)", part.casefold())
        return [int(run) if index % 2 else run for index, run in enumerate(runs)]

    return [key(part) for part in path.parts], str(path)


def fixed_part(pattern: Path) -> Path:
    """A glob's folders before its first wildcard."""
    return next(path for path in (pattern, *pattern.parents) if not WILDCARD.search(str(path)))


def names_below(path: Path, named: Path) -> tuple[str, ...]:
    return path.parts[len(named.parts) :]


def without_bookkeeping(paths: Iterable[Path], named: Path, pattern: str) -> set[Path]:
    """Less the drafts, logs and markers of Spark and its kin, unless the pattern spells them."""
    spelled = pattern.split("/")
    return {
        path
        for path in paths
        if set(filter(_BOOKKEEPING.fullmatch, names_below(path, named))).issubset(spelled)
    }


def refuse_partial_download(
    taken: Sequence[str], passed_over: Sequence[str], pattern: str, place: str
) -> None:
    """Both lists have an entry's names. A few shards of many are a sample, but most are not."""
    for name in passed_over:
        if name.endswith(_DOWNLOADING):
            raise SeqassetsError(f"{name} is a download that has not ended. Finish or delete it.")
    series = defaultdict(list)
    for match in filter(None, map(_SHARD.fullmatch, taken)):
        series[match["before"], int(match["count"])].append(match)
    last_part = pattern.rpartition("/")[2]
    for (before, count), shards in series.items():
        # Brackets pick shards by their numbers.
        if not count / 2 < len(shards) < count or "[" in last_part:
            continue
        numbers = {int(shard["number"]) for shard in shards}
        first = int(count in numbers)
        for number in sorted(set(range(first, first + count)) - numbers):
            name = f"{before}{number:05}{shards[0]['after']}{shards[0]['end']}"
            if not WILDCARD.search(last_part) or fnmatch(name.rpartition("/")[2], last_part):
                raise SeqassetsError(
                    f"{name} is missing, though {len(shards):,} of its {count:,} shards are there. "
                    f"Download it. To read only those, give {place} a glob with brackets:\n"
                    f'  path: "{before.rpartition("/")[0] or "."}/*[0-9]-of-*"'
                )
