"""Turn raw sequence data into versioned, training-ready datasets."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqassets.asset import Asset
    from seqassets.defs.definitions import ProjectComponent, ProjectResource, definitions
    from seqassets.errors import SeqassetsError, UsageError
    from seqassets.project import Project, define, open
    from seqassets.stage_api.asker import SetAside
    from seqassets.stage_api.output import Output
    from seqassets.stage_api.per_row import per_row
    from seqassets.stage_api.setting_types import (
        Column,
        File,
        Other,
        Pretrained,
        RunOnly,
        TextColumn,
        Upstream,
    )
    from seqassets.stage_api.stage import Stage
    from seqassets.stage_api.task import Input, Task
    from seqassets.store.shards.rows import Rows

__all__ = [
    "Asset",
    "Column",
    "File",
    "Input",
    "Other",
    "Output",
    "Pretrained",
    "Project",
    "ProjectComponent",
    "ProjectResource",
    "Rows",
    "RunOnly",
    "SeqassetsError",
    "SetAside",
    "Stage",
    "Task",
    "TextColumn",
    "Upstream",
    "UsageError",
    "define",
    "definitions",
    "open",
    "per_row",
]

# Each name is imported on first use, so `import seqassets` costs nothing.
_HOMES = {
    "asset": ["Asset"],
    "defs.definitions": ["ProjectComponent", "ProjectResource", "definitions"],
    "errors": ["SeqassetsError", "UsageError"],
    "project": ["Project", "define", "open"],
    "stage_api.asker": ["SetAside"],
    "stage_api.per_row": ["per_row"],
    "stage_api.stage": ["Stage"],
    "stage_api.output": ["Output"],
    "stage_api.setting_types": [
        "Column",
        "File",
        "Other",
        "Pretrained",
        "RunOnly",
        "TextColumn",
        "Upstream",
    ],
    "stage_api.task": ["Input", "Task"],
    "store.shards.rows": ["Rows"],
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return importlib.import_module(f"{__name__}.testing")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
