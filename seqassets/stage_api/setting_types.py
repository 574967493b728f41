"""Types for a stage's settings that tell the engine what a setting stands for."""

from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, Field, GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from seqassets.columns.kinds import TEXT
from seqassets.settings import ENGINE_SETTINGS, RUN_ONLY_MARK, Settings, remember_secrets_in


class Role(Enum):
    """What a setting stands for. The types below carry it, and `settings_in_role` finds it."""

    COLUMN = auto()
    FILE = auto()
    PRETRAINED = auto()
    UPSTREAM = auto()
    OTHER = auto()
    INPUT = auto()
    RUN_ONLY = auto()

    def __get_pydantic_core_schema__(self, kind: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        """pydantic calls this wherever the type is used, so it reaches into nested models."""
        schema = handler(kind)
        if self is not Role.RUN_ONLY:
            return schema
        marking = core_schema.wrap_serializer_function_ser_schema(
            _mark_run_only, schema=schema, info_arg=True
        )
        return core_schema.with_info_before_validator_function(
            _remember_run_only, schema, serialization=marking
        )


def _remember_run_only(value: Any, info: core_schema.ValidationInfo) -> Any:
    remember_secrets_in(value, is_secret=info.field_name not in ENGINE_SETTINGS)
    return value


def _mark_run_only(
    value: Any,
    serialize: core_schema.SerializerFunctionWrapHandler,
    info: core_schema.SerializationInfo,
) -> Any:
    if info.context != RUN_ONLY_MARK:
        return serialize(value)
    remember_secrets_in(value, is_secret=True)
    return RUN_ONLY_MARK


T = TypeVar("T")

Column = Annotated[str, Role.COLUMN]
"""A column that the input must have."""

TextColumn = Annotated[Column, TEXT]
"""A column that must hold text. For other kinds, annotate `Column` with a `Holds`."""

_ASSET_PREFIX = "asset:"


class AssetReference(Settings):
    """`{asset: NAME}` in the place of a path: that asset's folder, or one `file` in it."""

    asset: str = Field(min_length=1)
    file: str | None = None

    def __str__(self) -> str:
        return f"{_ASSET_PREFIX}{self.asset}{f'#{self.file}' if self.file else ''}"

    @staticmethod
    def within(value: str) -> "AssetReference | None":
        """The reference that a `File` or `Pretrained` setting holds as text, if it holds one."""
        asset, _, file = value.removeprefix(_ASSET_PREFIX).partition("#")
        is_one = value.startswith(_ASSET_PREFIX) and asset
        return AssetReference(asset=asset, file=file or None) if is_one else None


def _as_text(value: Any) -> Any:
    return str(AssetReference.model_validate(value)) if isinstance(value, dict) else value


_PathOrAsset = Annotated[
    str, BeforeValidator(_as_text, json_schema_input_type=str | AssetReference)
]

File = Annotated[_PathOrAsset, Role.FILE]
"""A file or folder, relative to the project file. Its content counts, and its path does not."""

Pretrained = Annotated[_PathOrAsset, Role.PRETRAINED]
"""A folder, or a hub repository, pinned in `seqassets.lock` at the stage's `revision`."""

Upstream = Annotated[str, Role.UPSTREAM]
"""An earlier stage, or an asset of another pipeline, whose public folder this stage reads."""

if TYPE_CHECKING:
    from seqassets.stage_api.other_rows import OtherRows

    Other = OtherRows
else:
    Other = Annotated[str, Role.OTHER]
    """An asset to look rows up in. In `check`, `prepare` and a task, the setting is its rows."""

InputAsset = Annotated[str, Role.INPUT]
"""In a list, or as a mapping's keys: assets whose rows the stage takes, in the place of `input`."""

RunOnly = Annotated[T, Role.RUN_ONLY]
"""A setting that changes how the work runs, not what comes out, such as a key to a service.

Changing it rebuilds nothing, and its value is in no record, report or message.
"""


class OnlyFor:
    """Marks a setting that has an effect only under some values of another, and is else refused.

    As in `keep_end: Annotated[bool, OnlyFor("mode", "pad")] = False`.
    """

    def __init__(self, setting: str, *values: str) -> None:
        self.setting, self.values = setting, values


def settings_in_role(settings: BaseModel, *roles: Role) -> dict[str, Any]:
    """The settings that have one of these roles and a value."""
    names = (name for name, role in setting_notes(settings, Role) if role in roles)
    return {name: value for name in names if (value := getattr(settings, name)) is not None}


def names_in(value: Any) -> list[str]:
    """What a setting names, be it one name, a list or the keys of a mapping."""
    return [] if value is None else [value] if isinstance(value, str) else list(value)


def named_columns(settings: BaseModel) -> list[str]:
    return [
        n for value in settings_in_role(settings, Role.COLUMN).values() for n in names_in(value)
    ]


def asset_references(settings: BaseModel) -> dict[str, AssetReference]:
    """The `File` and `Pretrained` settings that name an asset."""
    paths = settings_in_role(settings, Role.FILE, Role.PRETRAINED)
    return {name: found for name, path in paths.items() if (found := AssetReference.within(path))}


def setting_notes(settings: BaseModel | type[BaseModel], kind: type[T]) -> Iterator[tuple[str, T]]:
    """Each annotation of this kind in the settings' types, with the name of its setting."""
    model = settings if isinstance(settings, type) else type(settings)
    return ((name, note) for name, note in _all_notes(model) if isinstance(note, kind))


@lru_cache(maxsize=256)
def _all_notes(model: type[BaseModel]) -> list[tuple[str, object]]:
    """They are kept, since the project file is read again before each version is published."""
    found = []
    for name, field in model.model_fields.items():
        waiting = [field.annotation, *field.metadata]
        while waiting:
            waiting += get_args(note := waiting.pop())
            found.append((name, note))
    return found
