"""The `source:` of a pipeline: which files, and how to read them."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    field_validator,
    model_validator,
)

from seqassets.errors import suggest
from seqassets.settings import Settings
from seqassets.sources.formats import FORMATS, format_by_suffix
from seqassets.sources.secrets import public_url, redacted, scheme_of

TYPE_NAMES = (
    *("string", "bool", "float32", "float64"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)
URL_SCHEMES = ("s3", "gs", "hf", "https", "http")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "bar": "|"}
_SPLIT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_]{0,63}")


def _column(value: Any) -> str | int:
    if (isinstance(value, str) and value.strip()) or (type(value) is int and value >= 1):
        return value
    raise ValueError(f"{value!r} is not a column: give its name, or its position counted from 1")


def _selection(value: Any) -> list[str | int] | dict[str, str | int] | None:
    if value is None:
        return None
    if not value and isinstance(value, list | dict):
        raise ValueError("list at least one column, or leave this out to keep them all")
    if isinstance(value, dict):
        return {str(name): _column(column) for name, column in value.items()}
    return [_column(column) for column in (value if isinstance(value, list) else [value])]


Column = Annotated[Any, PlainValidator(_column)]


class ReadSettings(Settings):
    """How one file becomes rows."""

    model_config = ConfigDict(serialize_by_alias=True)

    format: str | None = None
    encoding: str | None = None
    # With None, the file itself decides. If it cannot, the build stops and asks for the setting.
    cr_ends_line: bool | None = None
    delimiter: str | None = None
    quotes: bool | None = None
    escape: Literal["quote", "backslash"] | None = None
    trim: bool | None = None
    comments: bool | None = None
    row_names: bool | None = None
    header_line: int | None = Field(None, ge=1)
    names: list[str] | None = Field(None, min_length=1)
    all_rows: bool = False
    records: str | bool | None = None
    unit: Literal["line", "paragraph", "file"] = "line"
    layer: str | None = None
    gene_column: str | None = None
    columns: Annotated[Any, PlainValidator(_selection)] = None
    types: dict[str, str] = Field(default_factory=dict)
    decimal: Literal["point", "comma"] | None = None
    concat: dict[str, Annotated[list[Column], Field(min_length=1)]] = Field(default_factory=dict)
    constants: dict[str, bool | int | float | str] = Field(default_factory=dict)
    file_column: str | None = Field(None, min_length=1)
    explode: str | None = None
    split_column: str | None = None
    # The name `copy` belongs to a method of pydantic's models.
    copy_rows: bool = Field(False, alias="copy")
    storage_options: dict[str, Any] = Field(default_factory=dict, repr=False)
    max_record_bytes: int = Field(64 << 20, ge=1, le=1 << 30)

    @field_validator("format")
    @classmethod
    def _known_format(cls, name: str | None) -> str | None:
        if name is not None and name not in FORMATS:
            raise ValueError(f'there is no format "{name}". {suggest(name, FORMATS)}')
        return name

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            # Encoding a letter also refuses codecs that are not for text, such as zlib.
            return codecs.lookup(name).name if name is not None and "a".encode(name) else None
        except (LookupError, UnicodeError):
            raise ValueError(
                f'there is no encoding "{name}". Use a name such as utf-8, utf-16-le or cp1252.'
            ) from None

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, delimiter: str | None) -> str | None:
        if delimiter is None:
            return None
        delimiter = _DELIMITER_NAMES.get(delimiter, delimiter)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
            raise ValueError("give one ASCII character other than a quote or line end, or tab")
        return delimiter

    @field_validator("records")
    @classmethod
    def _key_or_false(cls, key: str | bool | None) -> str | bool | None:
        if key in (True, ""):
            raise ValueError("give the key that holds the records, or false if an object is a row")
        return key

    @field_validator("names")
    @classmethod
    def _distinct_names(cls, names: list[str] | None) -> list[str] | None:
        if names and (len(set(names)) < len(names) or not all(map(str.strip, names))):
            raise ValueError("give each column a name of its own")
        return names

    @field_validator("types")
    @classmethod
    def _known_types(cls, types: dict[str, str]) -> dict[str, str]:
        for name in types.values():
            if name not in TYPE_NAMES:
                raise ValueError(f'there is no type "{name}". {suggest(name, TYPE_NAMES)}')
        return types

    @property
    def format_settings(self) -> set[str]:
        """The given settings that not every format has. `quotes: true` suits any."""
        given = self.model_dump(exclude_defaults=True, exclude={"quotes"} if self.quotes else None)
        return given.keys() & {key for format in FORMATS.values() for key in format.settings}

    @property
    def added_columns(self) -> list[str]:
        """The columns that these settings give every file."""
        return [*self.concat, *self.constants, *filter(None, [self.file_column])]

    @model_validator(mode="after")
    def _settings_fit_format(self) -> Self:
        if self.format and (unfit := self.format_settings - set(FORMATS[self.format].settings)):
            raise ValueError(f"{min(unfit)}: does not apply to format: {self.format}")
        return self


@dataclass(frozen=True)
class Entry:
    """One file, folder or glob of a source."""

    split: str
    pattern: str
    settings: ReadSettings


class Source(ReadSettings):
    """A pipeline's files, and how they are cut into shards."""

    path: Any
    shard_rows: int | None = Field(None, ge=1)
    max_shards: int | None = Field(None, ge=1)
    max_bad_rows: float = Field(0.1, ge=0, le=1)
    merge_columns: bool = False
    group_files: bool | None = None
    deps: list[Annotated[str, Field(pattern=r"^[^/]+(/[^/]+)*$")]] = Field(default_factory=list)

    @field_validator("path")
    @classmethod
    def _well_formed(cls, path: Any) -> Any:
        for _, pattern, own in _flatten(path):
            _check_url(pattern)
            _read_settings(own)
        return path

    @model_validator(mode="after")
    def _entries_agree(self) -> Self:
        by_column = any(entry.settings.split_column for entry in self.entries())
        if by_column and self.names_splits:
            raise ValueError("both path: and split_column: name the splits; keep one of them")
        return self

    @property
    def names_splits(self) -> bool:
        return _names_splits(self.path)

    @property
    def may_have_several_splits(self) -> bool:
        entries = self.entries()
        if len({entry.split for entry in entries}) > 1:
            return True
        # Several files may be named for splits, and a folder may be a saved dataset that has some.
        pattern = entries[0].pattern
        is_one_file = format_by_suffix(Path(pattern)) and not re.search(r"[*?[]", pattern)
        by_files = not self.names_splits and (len(entries) > 1 or not is_one_file)
        return by_files or any(entry.settings.split_column for entry in entries)

    def entries(self) -> list[Entry]:
        """Every file, folder and glob in order, each with its split and its full settings."""
        shared = self.model_dump(include=set(ReadSettings.model_fields), exclude_defaults=True)
        return [
            Entry(split, pattern, _read_settings(_inherited(shared, own.get("format")) | own))
            for split, pattern, own in _flatten(self.path)
        ]


def _check_url(pattern: str) -> None:
    scheme = scheme_of(pattern)
    if scheme and scheme not in URL_SCHEMES:
        known = ", ".join(f"{name}://" for name in URL_SCHEMES)
        raise ValueError(f"{scheme}:// cannot be read. Give a plain path, or one of {known}")
    if scheme in ("s3", "gs", "hf") and public_url(pattern) != pattern:
        raise ValueError(f"{scheme}:// takes its keys from the environment or storage_options:")


def _inherited(shared: dict[str, Any], format: str | None) -> dict[str, Any]:
    """The source's settings, less those that mean nothing to an entry's own format."""
    if format is None:
        return shared
    unfit = {key for other in FORMATS.values() for key in other.settings}
    unfit -= set(FORMATS[format].settings)
    return {key: value for key, value in shared.items() if key not in unfit}


def _read_settings(given: dict[str, Any]) -> ReadSettings:
    for key in given:
        if key not in ReadSettings.setting_names():
            nearest = suggest(str(key), ReadSettings.setting_names())
            raise ValueError(f'an entry has no setting "{key}". {nearest}')
    try:
        return ReadSettings.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"{part}: " for part in first["loc"])
        raise ValueError(where + first["msg"].removeprefix("Value error, ")) from None


def _names_splits(path: Any) -> bool:
    return isinstance(path, dict) and "path" not in path


def _flatten(path: Any) -> list[tuple[str, str, dict[str, Any]]]:
    splits = path if _names_splits(path) and path else {"train": path}
    for split in splits:
        if not isinstance(split, str) or not _SPLIT_NAME.fullmatch(split):
            raise ValueError(f'"{split}" cannot name a split: use letters, digits and _, as text')
    if len({split.lower() for split in splits}) < len(splits):
        raise ValueError("two splits differ only in case, and some disks cannot tell them apart")
    return [(split, *found) for split, part in splits.items() for found in _patterns(part, {})]


def _patterns(path: Any, own: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    if isinstance(path, str) and re.search(r"[\0-\x1f]", path):
        raise ValueError("this path holds a control character. Write / between folders, not \\")
    if isinstance(path, str) and path.strip():
        return [(path, own)]
    if isinstance(path, list) and path:
        return [found for item in path for found in _patterns(item, own)]
    if isinstance(path, dict) and "path" in path:
        return _patterns(path["path"], own | {k: v for k, v in path.items() if k != "path"})
    raise ValueError(
        "expected a file, a folder, a glob, a URL, a mapping with path: or a list of these, not "
        f"{redacted(path)!r}"
    )
