"""What the store writes down about shards and versions. These models are the format on disk."""

import base64
import re
from collections import Counter
from datetime import datetime
from typing import Annotated, Any

import pyarrow as pa
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, field_validator

from seqassets.errors import HIDDEN, without_secrets
from seqassets.settings import CREDENTIAL_NAME
from seqassets.store.hashing import digest

SPLIT_NAME = re.compile(r"\w[\w-]{0,63}", re.ASCII)
"""Splits become the names of folders and files."""
OWN_FILES = "files"
"""The names of the files that a stage wrote itself start with this folder."""
OBJECTS = "objects"
LINES_FOLDER = "lines"

_KEY_OF_A_SERVICE = re.compile(r"\b(hf_|sk-|ghp_|AKIA)[\w-]{16,}")
# A stage may word a warning anew for each of a thousand shards.
_MOST_WARNINGS = 20

_Message = Annotated[str, AfterValidator(without_secrets)]


class Record(BaseModel):
    """The base of all that the store keeps as JSON. A new field needs a default."""

    model_config = ConfigDict(frozen=True)


class Extent(Record):
    """A run of a file's bytes."""

    start: int
    stop: int
    checksum: str


class StoredFile(Record):
    """An immutable file. It is an object, named by its checksum, unless it has a `folder`."""

    name: str
    """What the shard that made it calls it."""
    size: int
    checksum: str
    folder: str | None = None
    """For a file of format 1, the key of the folder in which it lies under its `name`."""
    index: Extent | None = None
    """For an Arrow object, where its index lies."""

    @property
    def key(self) -> str:
        """Where it lies in the store."""
        if self.folder:
            return f"{self.folder}/{self.name}"
        suffix = next((s for s in (".arrow", ".parquet") if self.name.endswith(s)), "")
        return f"{OBJECTS}/{self.checksum[:2]}/{self.checksum}{suffix}"


class Piece(Record):
    """Some columns of a part. They are the selected rows of an object's columns of those names."""

    object: StoredFile
    columns: list[str] | None = None
    """None for all of the part's columns that no other piece names."""
    selection: StoredFile | None = None
    """One bit for each of the object's rows. None selects them all."""


class Part(Record):
    """One shard's rows of one split. It is never empty."""

    split: str
    rows: int
    size: int
    content: str
    """The hash of its schema and values, however they are stored."""
    columns: str
    """The hash of its schema alone."""
    pieces: list[Piece] = []
    """Empty for rows that are read in place."""
    schema_file: StoredFile | None = None
    """The schema of a shared part. A flat part has none: its one object holds just its rows."""

    @property
    def is_shared(self) -> bool:
        return self.schema_file is not None

    @property
    def files(self) -> list[StoredFile]:
        """All that it is made of."""
        found = [file for piece in self.pieces for file in (piece.object, piece.selection)]
        return [file for file in (*found, self.schema_file) if file]


class Manifest(Record):
    """What a shard holds. It says nothing of where the shard stands, so any version can use it."""

    fingerprint: str
    format: int = 1
    files: list[StoredFile] = []
    """The files that were written for it. Its parts may share others."""
    parts: list[Part] = []
    used: int = 0
    """How many input rows went into the output."""
    set_aside: dict[str, int] = {}
    """How many input rows were set aside, by reason."""
    unselected: int | None = None
    """How many input rows the task left on purpose, if it said."""
    counts: dict[str, int] = {}
    measures: dict[str, float] = {}
    warnings: list[_Message] = []
    notes: list[_Message] = []
    """How the shard was made, such as on which device. The build says each one once."""
    seconds: float = 0
    load_seconds: float = 0
    """What a build spends once before such shards, as on loading a model. `seconds` omits it."""
    inputs_checked: bool = False
    """Whether its inputs were checked before use. Releases before 0.3.0 did not check them."""

    @field_validator("files")
    @classmethod
    def _locate_old_files(cls, files: list[StoredFile], info: ValidationInfo) -> list[StoredFile]:
        """In format 1, a shard's files lie in its own folder."""
        if info.data.get("format") != 1:
            return files
        name = info.data.get("fingerprint", "")
        return [file.model_copy(update={"folder": f"shards/{name[:2]}/{name}"}) for file in files]

    @field_validator("parts")
    @classmethod
    def _give_old_parts_pieces(cls, parts: list[Part], info: ValidationInfo) -> list[Part]:
        """In format 1, each part is flat, in a file that is named after its content."""
        if info.data.get("format") != 1 or not info.data.get("files"):
            return parts
        pieces = {file.name: [Piece(object=file)] for file in info.data["files"]}
        return [p.model_copy(update={"pieces": pieces[f"{p.content}.arrow"]}) for p in parts]

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def size(self) -> int:
        """About what it would take on the disk if it shared nothing."""
        shared = [part for part in self.parts if part.is_shared]
        pieces = {file.checksum for part in shared for file in part.files}
        others = (file.size for file in self.files if file.checksum not in pieces)
        return sum(part.size for part in shared) + sum(others)

    @property
    def written_size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def needed_files(self) -> list[StoredFile]:
        """Its own files and those that it shares, each once."""
        shared = (file for part in self.parts for file in part.files)
        return list({file.key: file for file in (*self.files, *shared)}.values())

    def file(self, name: str) -> StoredFile | None:
        return next((file for file in self.files if file.name == name), None)

    @property
    def own_files(self) -> dict[str, StoredFile]:
        """The files that the stage wrote itself, by the names that it gave them."""
        prefix = f"{OWN_FILES}/"
        return {f.name.removeprefix(prefix): f for f in self.files if f.name.startswith(prefix)}


class Span(Record):
    """The rows of one split in the shards `first` up to, but not including, `stop`."""

    split: str
    first: int
    stop: int
    asset: str | None = None
    """The asset that has them. None, as 0.1.0 wrote it, is the version's `input`."""
    is_lookup: bool = False
    """True for rows that the stage only looks things up in, and need not account for."""


class InputTally(Record):
    """What became of one input's rows."""

    rows: int
    unselected: int = 0
    planned: int | None = None
    """How many rows the stage meant to leave unselected, if it said."""


class SourceStamp(Record):
    """A source file as it was when read. While it looks the same, it is not read again."""

    name: str
    size: int
    changed: tuple[int, int]


class InPlace(Record):
    """Where a raw shard's rows lie, when the source is read where it is."""

    file: SourceStamp
    path: str
    """Absolute, or relative to the store."""
    first_row: int
    columns: list[int]
    """Which of the file's columns the rows have."""
    arrow_schema: str


class Shard(Record):
    """A shard in its place in a version."""

    manifest: Manifest
    inputs: list[Span] = []
    """The rows that its origins count through, end to end."""
    in_place: InPlace | None = None


class Reading(Record):
    """One pass over a source file, or over a run of files that each give one row."""

    files: list[str]
    sizes: list[int]
    lines: StoredFile
    """The table that gives the file and line of each row, and of each record that gave none."""
    rows: dict[str, int]
    shard_count: int
    set_aside: dict[str, int]

    @property
    def lines_file(self) -> StoredFile:
        """`lines`, with the place where it lies."""
        return self.lines.model_copy(update={"folder": LINES_FOLDER})


class Recipe(Record):
    """All that decides a stage's output, apart from its input rows."""

    use: str
    code: str
    settings: dict[str, Any] = {}
    """Only those that change output and are not at their default."""
    resources: dict[str, str] = {}
    """By setting, the content hash of the file, model or other asset that it names."""
    true_identity: str | None = None
    """Where a credential was taken out of `settings`, the `identity` that it had before."""

    @property
    def identity(self) -> str:
        """Unlike `==`, it tells 1 from 1.0 and from true, and minds the order of a mapping."""
        return self.true_identity or digest(self.model_dump(exclude={"true_identity"}))


class Version(Record):
    """A whole asset: its shards, and the versions that they were made from."""

    asset: str
    id: str
    created: datetime
    recipe: Recipe
    has_defaults: bool = False
    """Whether `settings` holds those at their default too. Before 0.3.0 it never did."""
    settings: dict[str, Any]
    """A source's as written, and a stage's in full. Neither has `RunOnly` values or credentials."""
    input: str | None
    """The asset whose rows it takes, or the first of several."""
    input_versions: dict[str, str]
    splits: list[str]
    arrow_schema: str | None
    """None for an asset that holds files, not rows."""
    shards: list[Shard]
    readings: list[Reading] = []
    input_rows: int = 0
    unselected: int = 0
    """How many input rows a sampling stage left."""
    taken: dict[str, InputTally] = {}
    """By each asset whose rows it takes. `input_rows` and `unselected` are their sums."""
    lookups: list[str] = []
    """The assets in which it looks rows up."""
    engine_warnings: list[str] = []
    """Those of reading a source, and of the version as a whole. Shards hold their own."""

    @field_validator("settings")
    @classmethod
    def _without_old_keys(cls, settings: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """Before 0.3.0 a version held `RunOnly` values. They are what its recipe lacks."""
        recipe = info.data.get("recipe")
        if not recipe or recipe.use == "source" or info.data.get("has_defaults"):
            return settings
        kept = {n: v for n, v in settings.items() if n in recipe.settings or n in recipe.resources}
        if ":" not in recipe.use:
            return kept
        # The record does not say which fields of a user's nested model were `RunOnly`.
        return dict(without_credentials({n: HIDDEN if _nests(v) else v for n, v in kept.items()}))

    @property
    def settings_in_effect(self) -> dict[str, Any]:
        """`settings`, less the defaults that are empty, as people are shown them."""
        return {
            name: value
            for name, value in self.settings.items()
            if not self.is_default(name) or value not in (None, "", [], {})
        }

    def is_default(self, setting: str) -> bool:
        is_given = setting in self.recipe.settings or setting in self.recipe.resources
        return self.has_defaults and not is_given

    @property
    def warnings(self) -> list[str]:
        """All that is worth a look in its rows, also in shards that an earlier build made."""
        found = list(dict.fromkeys(w for shard in self.shards for w in shard.manifest.warnings))
        if more := found[_MOST_WARNINGS:]:
            found[_MOST_WARNINGS:] = [f"{len(more):,} more warnings, ending with: {more[-1]}"]
        return [*self.engine_warnings, *found]

    @property
    def tallies(self) -> dict[str, InputTally]:
        """`taken`, also for a version from 0.1.0."""
        only = InputTally(rows=self.input_rows, unselected=self.unselected)
        return self.taken or ({self.input: only} if self.input else {})

    @property
    def parents(self) -> list[str]:
        """The assets whose rows its own can be traced to."""
        return list(dict.fromkeys([*self.tallies, *self.lookups]))

    @property
    def row_schema(self) -> pa.Schema | None:
        return decode_schema(self.arrow_schema) if self.arrow_schema else None

    @property
    def rows(self) -> int:
        return sum(shard.manifest.rows for shard in self.shards)

    @property
    def size(self) -> int:
        return sum(shard.manifest.size for shard in self.shards)

    @property
    def is_in_place(self) -> bool:
        return any(shard.in_place for shard in self.shards)

    @property
    def is_shared(self) -> bool:
        """Whether any part shares columns, so that it has no file of just its rows."""
        return any(part.is_shared for shard in self.shards for part in shard.manifest.parts)

    @property
    def split_rows(self) -> dict[str, int]:
        rows = dict.fromkeys(self.splits, 0)
        for shard in self.shards:
            for part in shard.manifest.parts:
                rows[part.split] += part.rows
        return rows

    @property
    def set_aside(self) -> dict[str, int]:
        tallies = [shard.manifest.set_aside for shard in self.shards]
        return add_up(tallies + [reading.set_aside for reading in self.readings])

    @property
    def counts(self) -> dict[str, int]:
        return add_up([shard.manifest.counts for shard in self.shards])


def without_credentials(value: Any) -> Any:
    """A copy of some settings, less what has a credential's name or looks, or is a known secret."""
    if isinstance(value, dict):
        return {
            name: HIDDEN
            if item and CREDENTIAL_NAME.search(str(name))
            else without_credentials(item)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return list(map(without_credentials, value))
    if isinstance(value, str):
        return _KEY_OF_A_SERVICE.sub(HIDDEN, without_secrets(value))
    return value


def _nests(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_nests, value)))


def add_up(tallies: list[dict[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for tally in tallies:
        total.update(tally)
    return dict(total)


def encode_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def decode_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
