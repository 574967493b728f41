"""A file of a source, and what can be said of it without opening it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from seqassets.sources.files.remote.files import RemoteFile, RemotePath
from seqassets.sources.formats import CSV_SETTINGS, FORMATS, format_by_suffix, suffix_of
from seqassets.sources.settings import ReadSettings


class DeltaFile(NamedTuple):
    """What a Delta table's log says of one of its Parquet files."""

    schema: str
    """The table's columns, as Delta's JSON."""
    partition: dict[str, str | None]
    deleted_rows: bytes
    """Their numbers from 0, as little-endian int64."""


@dataclass(frozen=True)
class SourceFile:
    """One file of a source, with its split and the settings to read it with."""

    path: Path
    """For a file at a URL it gives only the suffix. `open_file` opens both kinds."""
    name: str
    """What messages and traces call it: relative to the project where its pattern was."""
    split: str
    settings: ReadSettings
    warnings: tuple[str, ...] = field(default=(), compare=False)
    """What is amiss with it, or with the files beside it. Reading the file reports these."""
    remote: RemoteFile | None = None
    found_as: tuple[str, ...] = ()
    """Its folders and its name, below the path that the project file spells out."""
    partition: Mapping[str, str | None] = field(default_factory=dict)
    """The columns that `key=value` folders give it."""
    companions: Mapping[str, "SourceFile"] = field(default_factory=dict)
    """By their roles, the files beside it that are read with it, and count in its stamp."""
    delta: DeltaFile | None = None
    is_saved_split: bool = False
    """Whether a `save_to_disk` folder gave it its split."""
    members_name_splits: bool = False
    """For an archive: whether the names of the files inside it may form splits."""

    @property
    def folder(self) -> Path | RemotePath:
        return self.remote.path.parent if self.remote else self.path.parent


def format_by_name(file: SourceFile) -> str | None:
    """The format that the settings and the suffix give, if they give one."""
    if file.settings.format:
        return file.settings.format
    by_suffix = format_by_suffix(file.path)
    given = file.settings.format_settings
    is_open = by_suffix in (None, "text")
    if is_open and "unit" in given:
        return "text"
    if (is_open or by_suffix == "smi") and given & set(CSV_SETTINGS):
        return "csv"
    return by_suffix


def one_row_a_file(file: SourceFile) -> bool:
    """Whether the whole file is one row, so that a shard should hold many files."""
    name = format_by_name(file)
    if name == "text":
        return file.settings.unit == "file"
    if name is None or suffix_of(file.path) in FORMATS[name].containers:
        return False
    return FORMATS[name].one_row_a_file or suffix_of(file.path) in FORMATS[name].one_row_suffixes


def has_lines_in_rows(file: SourceFile) -> bool:
    """Whether a row is several lines of the file, just as they stand there."""
    return format_by_name(file) == "text" and file.settings.unit != "line"


def with_own_splits(file: SourceFile) -> SourceFile:
    """The file with `split_column` set, if its format names each row's split."""
    name = format_by_name(file)
    if not (column := name and FORMATS[name].split_column) or file.settings.split_column:
        return file
    return replace(file, settings=file.settings.model_copy(update={"split_column": column}))


def default_shard_rows(file: SourceFile) -> int:
    return FORMATS[format_by_name(file) or "text"].shard_rows


def may_be_read_in_place(file: SourceFile) -> bool:
    return format_by_name(file) == "arrow" and not file.settings.copy_rows and not file.remote
