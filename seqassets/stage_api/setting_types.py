"""Types for a stage's settings that tell the engine what a setting stands for."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel

from seqassets.columns.kinds import TEXT


class Role(Enum):
    """What a setting stands for. The types below carry it, and `settings_in_role` finds it."""

    COLUMN = auto()
    FILE = auto()
    PRETRAINED = auto()
    UPSTREAM = auto()
    RUN_ONLY = auto()


T = TypeVar("T")

Column = Annotated[str, Role.COLUMN]
"""A column that the input must have."""

TextColumn = Annotated[Column, TEXT]
"""A column that must hold text. For other kinds, annotate `Column` with a `Holds`."""

File = Annotated[str, Role.FILE]
"""A file or folder, relative to the project file. Its content counts, and its path does not."""

Pretrained = Annotated[str, Role.PRETRAINED]
"""A folder, or a hub repository, pinned in `seqassets.lock` at the stage's `revision`."""

Upstream = Annotated[str, Role.UPSTREAM]
"""An earlier stage of the pipeline, whose public folder this stage reads."""

RunOnly = Annotated[T, Role.RUN_ONLY]
"""A setting that changes how the work runs, not what comes out. Changing it rebuilds nothing."""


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


def setting_notes(settings: BaseModel, kind: type[T]) -> Iterator[tuple[str, T]]:
    """Each annotation of this kind in the settings' types, with the name of its setting."""
    for name, field in type(settings).model_fields.items():
        waiting = [field.annotation, *field.metadata]
        while waiting:
            waiting += get_args(note := waiting.pop())
            if isinstance(note, kind):
                yield name, note
