"""The JSON Schema of the project file, for editors. `python -m` on this module prints it."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from seqassets.graph.asset_settings import DagsterAssetSettings, DagsterPipelineSettings
from seqassets.graph.project_file import PipelineSettings, ProjectSettings
from seqassets.graph.stage_classes import find_stage
from seqassets.sources.settings import Source
from seqassets.stages import BUILT_IN


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def project_schema() -> dict[str, Any]:
    stages = {use: find_stage(use, Path()) for use in BUILT_IN}
    models: list[type[BaseModel]] = [ProjectSettings, PipelineSettings, Source, *stages.values()]
    models.append(DagsterAssetSettings)
    _, found = models_json_schema(
        [(m, "validation") for m in models], schema_generator=_WithoutTitles
    )
    named = found["$defs"]

    def reference(name: str) -> dict[str, str]:
        return {"$ref": f"#/$defs/{name}"}

    for use, kind in stages.items():
        named[kind.__name__]["properties"]["use"] = {"const": use}
        named[kind.__name__]["properties"]["folder"] = {"default": False, "type": "boolean"}
    for kind_name in (Source.__name__, *(kind.__name__ for kind in stages.values())):
        named[kind_name]["properties"]["dagster"] = reference(DagsterAssetSettings.__name__)
    stage = {
        "type": "object",
        "required": ["use"],
        "properties": {
            "use": {"anyOf": [{"enum": list(BUILT_IN)}, {"type": "string", "pattern": ":"}]}
        },
        "allOf": [
            {"if": {"properties": {"use": {"const": use}}}, "then": reference(kind.__name__)}
            for use, kind in stages.items()
        ],
    }
    named[PipelineSettings.__name__]["properties"] = {
        "source": reference(Source.__name__),
        "schedule": {"anyOf": [{"type": ["string", "null"]}, reference("Schedule")]},
        "stages": {"type": ["object", "null"], "additionalProperties": stage},
        "dagster": reference(DagsterPipelineSettings.__name__),
        "card": reference("CardSettings"),
    }
    project = named.pop(ProjectSettings.__name__)
    project["properties"]["pipelines"]["additionalProperties"] = reference(
        PipelineSettings.__name__
    )
    draft = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": draft, **project, "title": "seqassets.yaml", "$defs": named}


if __name__ == "__main__":
    print(json.dumps(project_schema(), indent=1))
