"""Imports run one way."""

import ast
from pathlib import Path

import seqassets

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
