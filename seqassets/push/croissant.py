"""The version's description in Croissant 1.0, MLCommons' JSON-LD format for datasets."""

import json
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from seqassets.columns.tokens import is_list, is_text
from seqassets.graph.card_settings import CardSettings
from seqassets.push.contents import Contents
from seqassets.push.provenance import Step, publishable
from seqassets.store.records import Version

_NAMESPACE = "http://mlcommons.org/croissant/"
_TERMS = (
    "citeAs column extract field fileObject fileProperty fileSet format includes isLiveDataset "
    "jsonPath key md5 parentField path recordSet references regex repeated replace separator "
    "source subField transform"
)
# The format lays these down.
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": _NAMESPACE,
    "rai": f"{_NAMESPACE}RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    **{term: f"cr:{term}" for term in _TERMS.split()},
}
_MEDIA_TYPES = {
    ".csv": "text/csv",
    ".json": "application/json",
    ".jsonl": "application/jsonlines",
    ".parquet": "application/x-parquet",
    ".txt": "text/plain",
}
_DATA_TYPES = {
    "sc:Text": is_text,
    "sc:Boolean": pa.types.is_boolean,
    "sc:Integer": pa.types.is_integer,
    "sc:Float": pa.types.is_floating,
    "sc:Date": lambda kind: pa.types.is_date(kind) or pa.types.is_timestamp(kind),
}


def write_croissant(
    version: Version, contents: Contents, steps: Sequence[Step], settings: CardSettings
) -> str:
    in_splits = {name for names in contents.splits.values() for name in names}
    others = {file.name: [file.name] for file in contents.files if file.name not in in_splits}
    file_sets = {f"{split}-files": names for split, names in contents.splits.items()} | others
    made = (f"{each.version.asset} ({publishable(each.version.recipe.use)})" for each in steps)
    described = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": f"{_NAMESPACE}1.0",
        "name": version.asset.replace("/", "-"),
        "description": f"Built by seqassets through {', '.join(made)}. README.md has the lineage.",
        "version": f"1.0.0+{version.id}",
        "datePublished": f"{version.created:%Y-%m-%d}",
        "distribution": [_file_set(*each) for each in file_sets.items()],
    }
    if settings.license:
        described["license"] = publishable(settings.license)
    if schema := version.row_schema:
        record_sets = (_record_set(split, schema) for split in contents.splits)
        described["recordSet"] = [each for each in record_sets if each["field"]]
    return json.dumps(described, indent=2, ensure_ascii=False) + "\n"


def _file_set(name: str, files: list[str]) -> dict[str, Any]:
    suffix = PurePosixPath(files[0]).suffix
    return {
        "@type": "cr:FileSet",
        "@id": quote(name),
        "encodingFormat": _MEDIA_TYPES.get(suffix, "application/octet-stream"),
        "includes": files,
    }


def _record_set(split: str, schema: pa.Schema) -> dict[str, Any]:
    """It has the columns of plain values and of lists of them. The card lists the others too."""
    fields = []
    for field in schema:
        kind = field.type.value_type if is_list(field.type) else field.type
        if data_type := next((name for name, fits in _DATA_TYPES.items() if fits(kind)), None):
            source = {"fileSet": {"@id": f"{split}-files"}, "extract": {"column": field.name}}
            fields.append(
                {
                    "@type": "cr:Field",
                    "@id": f"{split}/{quote(field.name, safe='')}",
                    "dataType": data_type,
                    "source": source,
                    **({"repeated": True} if is_list(field.type) else {}),
                }
            )
    return {"@type": "cr:RecordSet", "@id": split, "name": split, "field": fields}
