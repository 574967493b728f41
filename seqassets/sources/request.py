"""What a reader is asked for, and how the project's column names meet a file's."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from seqassets.errors import SeqassetsError
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.ranges import FileRange


def match_key(name: str) -> str:
    """A column name without what does not count in a match."""
    return name.strip().casefold()


@dataclass
class NumberFormat:
    """What a reader learns of a file that bears on its typed cells."""

    decimal_comma: bool = False
    """Whether a comma can be a decimal mark there."""
    decimal: str | None = None
    """`point` or `comma`, if its first numbers show which it uses."""


@dataclass(frozen=True)
class Request:
    """What a format's `read` is given: the file, and the columns that the project file asks for."""

    file: SourceFile
    named: Collection[str] = ()
    """A column that matches one of these takes that spelling."""
    required: Mapping[str, str] = field(default_factory=dict)
    """Each column that must exist, with the place that asks for it."""
    schema: pa.Schema | None = None
    """Without it, a file's chunks may differ in schema."""
    place: str = "source"
    merges_columns: bool = False
    """Whether the source's other files may have columns that this one lacks."""
    range: FileRange | None = None
    """One of those that the format's `ranges` gave, if only that part of the file is wanted."""
    number_format: NumberFormat = field(default_factory=NumberFormat)

    @cached_property
    def selection(self) -> list[tuple[str | None, str | int]]:
        """What `columns:` lists: each new name, if any, and its column."""
        columns = self.file.settings.columns or []
        return list(columns.items()) if isinstance(columns, dict) else [(None, c) for c in columns]

    @cached_property
    def renamed(self) -> dict[str, str]:
        """From a file's column to the name that `columns:` gives it."""
        return {old: new for new, old in self.selection if new and isinstance(old, str)}

    @cached_property
    def needed(self) -> dict[str, str]:
        """The columns that the file itself must have, each with the setting that asks for it."""
        given = set(map(match_key, self.file.partition))
        return {name: why for name, why in self.asked.items() if match_key(name) not in given}

    @cached_property
    def asked(self) -> dict[str, str]:
        """As `needed`, but with the columns that the file's `key=value` folders give."""
        settings = self.file.settings
        made = {*settings.added_columns, *(new for new, _ in self.selection)}
        asked = {name: f"column: in {place}" for name, place in self.required.items()}
        for key in ("explode", "split_column"):
            if name := getattr(settings, key):
                asked[name] = f"{key}: in {self.place}"
        asked = dict.fromkeys(settings.types, f"types: in {self.place}") | asked
        asked = {name: setting for name, setting in asked.items() if name not in made}
        for _, column in self.selection:
            if isinstance(column, str) and column not in settings.added_columns:
                asked[column] = f"columns: in {self.place}"
        for parts in settings.concat.values():
            asked |= {part: f"concat: in {self.place}" for part in parts if isinstance(part, str)}
        return asked

    def lacking(self, names: Collection[str]) -> dict[str, str]:
        """Those of `needed` that are not among the file's `names`, unless nulls may stand in."""
        optional = ("columns:", "types:") if self.merges_columns else ()
        return {
            name: setting
            for name, setting in self.needed.items()
            if name not in names and not setting.startswith(optional)
        }

    @cached_property
    def spellings(self) -> list[str]:
        return list(dict.fromkeys([*self.asked, *sorted(self.named)]))

    def respell(self, names: Sequence[str]) -> list[str]:
        """The file's column names, spelled as the project file spells them."""
        result = list(names)
        for wanted in self.spellings:
            matches = [index for index, name in enumerate(names) if name == wanted] or [
                index
                for index, name in enumerate(result)
                if match_key(name) == match_key(wanted) and name not in self.spellings
            ]
            if len(matches) > 1:
                found = " and ".join(f'"{names[index]}"' for index in matches)
                raise SeqassetsError(
                    f'{self.file.name} has more than one column that could be "{wanted}": {found}. '
                    f"Use one's exact spelling, or rename them with names: in {self.place}."
                )
            if matches:
                result[matches[0]] = wanted
        return result

    def uses(self, names: Sequence[str]) -> list[bool]:
        """For each of the file's columns, whether its values can reach the rows."""
        if not self.selection or len(set(names)) < len(names):
            return [True] * len(names)
        parts = [part for parts in self.file.settings.concat.values() for part in parts]
        asked = {*self.asked, *parts, *(column for _, column in self.selection)}
        numbered = enumerate(self.respell(names), 1)
        return [position in asked or name in asked for position, name in numbered]

    def match_keys(self, name: str) -> set[str]:
        """The match keys of the file's column, and of the names that `columns:` gives it."""
        key = match_key(name)
        return {key, *(match_key(n) for old, n in self.renamed.items() if match_key(old) == key)}

    def declared_types(self, name: str) -> set[str]:
        """What `types:` makes of the file's column."""
        keys = self.match_keys(name)
        return {kind for new, kind in self.file.settings.types.items() if match_key(new) in keys}

    def is_number(self, name: str, position: int) -> bool:
        """Whether `types:` makes numbers of the file's column."""
        names = [name, *(new for new, old in self.selection if new and old in (name, position))]
        kinds = map(self.file.settings.types.get, names)
        return any(kind not in (None, "string", "bool") for kind in kinds)

    def missing(self, column: str | int, names: Sequence[str], setting: str) -> SeqassetsError:
        shown = [name if len(name) <= 60 else name[:57] + "..." for name in names[:50]]
        more = f" and {len(names) - 50:,} more" if len(names) > 50 else ""
        label = f'"{column}"' if isinstance(column, str) else column
        return SeqassetsError(
            f"{self.file.name} has no column {label}. It has: {', '.join(shown)}{more}. "
            f"Set {setting}."
        )
