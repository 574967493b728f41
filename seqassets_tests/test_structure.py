"""Imports run one way, and what users rely on does not move by accident."""

import ast
import json
from pathlib import Path

import seqassets
from seqassets.stages.registry import BUILT_IN, find_stage

PACKAGE = Path(seqassets.__file__).parent

MAY_NOT_IMPORT = {
    "store": {"sources", "stages", "config", "engine", "catalog", "loaders", "defs", "cli"},
    "sources": {"stages", "engine", "catalog", "loaders", "defs", "cli"},
    "stages": {"engine", "catalog", "defs", "cli"},
    "catalog": {"sources", "stages", "engine", "defs", "cli"},
    "loaders": {"sources", "stages", "engine", "defs", "cli"},
    "engine": {"defs", "cli"},
    "defs": {"cli"},
    "encoder": {"store", "config", "stages", "engine", "pyarrow", "pydantic"},
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
            yield name.removeprefix("seqassets.").partition(".")[0]


def test_imports_run_one_way():
    for path in PACKAGE.rglob("*.py"):
        package = path.relative_to(PACKAGE).parts[0]
        banned = MAY_NOT_IMPORT.get(package, set()) | ({"dagster"} if package != "defs" else set())
        assert not banned.intersection(imported_by(path)), path


def test_every_public_name_loads():
    assert all(getattr(seqassets, name) for name in seqassets.__all__)


def test_defaults_are_frozen():
    """A default is left out of fingerprints, so changing one would reuse shards that are wrong."""
    found = {
        use: {
            field.alias or name: field.get_default(call_default_factory=True)
            for name, field in find_stage(use, PACKAGE).model_fields.items()
            if not field.is_required()
        }
        for use in BUILT_IN
    }
    frozen = json.loads((Path(__file__).parent / "stage_defaults.json").read_text())
    assert json.loads(json.dumps(found, default=dict)) == frozen
