"""Types for a stage's settings that tell the engine what a setting stands for."""

from enum import Enum, auto
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel


class Role(Enum):
    COLUMN = auto()
    FILE = auto()
    PRETRAINED = auto()
    UPSTREAM = auto()
    RUN_ONLY = auto()


T = TypeVar("T")

Column = Annotated[str, Role.COLUMN]
"""A column that the input must have."""

File = Annotated[str, Role.FILE]
"""A file or folder, relative to the project file. Its content counts, and its path does not."""

Pretrained = Annotated[str, Role.PRETRAINED]
"""A folder, or a hub repository, pinned in `seqassets.lock` at the stage's `revision`."""

Upstream = Annotated[str, Role.UPSTREAM]
"""An earlier stage of the pipeline, whose public folder this stage reads."""

RunOnly = Annotated[T, Role.RUN_ONLY]
"""A setting that changes how the work runs, not what comes out. Changing it rebuilds nothing."""


def settings_in_role(settings: BaseModel, *roles: Role) -> dict[str, Any]:
    """The settings that have one of these roles and a value."""
    return {
        name: value
        for name, field in type(settings).model_fields.items()
        if (value := getattr(settings, name)) is not None
        and any(_mentions(note, roles) for note in (field.annotation, *field.metadata))
    }


def _mentions(annotation: Any, roles: tuple[Role, ...]) -> bool:
    if isinstance(annotation, Role):
        return annotation in roles
    return any(_mentions(inner, roles) for inner in get_args(annotation))
