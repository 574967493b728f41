"""Imports point down the list of layers, and stages use only what a user's stage can."""

import ast
import re
from pathlib import Path

import pytest

import seqassets
from seqassets import stage_api
from seqassets.stage_api import columns
from seqassets.stages import BUILT_IN

PACKAGE = Path(seqassets.__file__).parent

# A package may import those on later lines.
LAYERS = [
    "__init__ __main__",
    "cli testing",
    "defs",
    "project",
    "asset push report",
    "search",
    "engine",
    "catalog loaders",
    "graph",
    "stages",
    "stage_api",
    "sources",
    "store",
    "columns",
    "starters",
    "encoder midi _bits _fasttext _rows _text _tokens",
    "paths settings wording",
    "errors",
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
EXCEPTIONS = {
    # The Python face builds as a Dagster run, and `defs` hands that face to users' own assets.
    ("project.py", "defs"),
    # The name `seqassets.midi.MidiBatches` is released.
    ("midi/__init__.py", "loaders"),
}
PUBLIC = {*stage_api.__all__, *(f"columns.{name}" for name in columns.__all__)}
NOT_FOR_READERS = {"graph", "stages", "stage_api", "sources"}
FIELD_CODE = {
    "embeddings": ["encoder"],
    "words": ["encoder"],
    "midi": ["midi"],
    "tokens": ["_tokens"],
    "curation": ["_bits", "_fasttext", "_text"],
}


def imports(source):
    """The dotted name of all that the code imports when it runs, in functions too."""
    waiting = [ast.parse(source)]
    while waiting:
        node = waiting.pop()
        is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        waiting += node.orelse if is_for_types else ast.iter_child_nodes(node)
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "write the import in full"
            module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (module + alias.name for alias in node.names)


def is_allowed(file, name):
    own, (library, *inner) = Path(file).with_suffix("").parts, name.split(".")
    if library != "seqassets":
        is_too_heavy = own[0] == "encoder" and library in ("pyarrow", "pydantic")
        return not is_too_heavy and (library != "dagster" or own[0] == "defs")
    other = inner[0] if inner else "__init__"
    if own[0] == "stages":
        is_public = other == "stage_api" and ".".join(inner[1:]) in PUBLIC
        is_own = inner[:2] == ["stages", own[1]] or other in FIELD_CODE.get(own[1], [])
        return is_public or is_own
    if own[0] in ("catalog", "loaders") and other in NOT_FOR_READERS:
        return False
    return other == own[0] or LEVELS[other] > LEVELS[own[0]] or (file, other) in EXCEPTIONS


def faults(file, source):
    found = [name for name in imports(source) if not is_allowed(file, name)]
    if file.startswith("stages/"):
        # Private hooks are the engine's. A stage's own private names are reached through `self`.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Attribute) and re.match("_(?!replace)[a-z]", node.attr):
                is_own = ast.unparse(node.value) == "self" and node.attr != "_context"
                found += [] if is_own else [ast.unparse(node)]
    return found


def sources():
    return {
        path.relative_to(PACKAGE).as_posix(): path.read_text() for path in PACKAGE.rglob("*.py")
    }


def test_imports_point_down_and_stages_keep_to_the_public_interface():
    assert not {file: found for file, code in sources().items() if (found := faults(file, code))}


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("graph/nodes.py", "from seqassets.engine.build import Build"),
        ("midi/piece.py", "def f():\n from seqassets.store import layout"),
        ("project.py", "from seqassets import cli"),
        ("store/layout.py", "import seqassets.project"),
        ("loaders/loader.py", "from seqassets.sources.reading import read_file"),
        ("catalog/diff.py", "from seqassets.loaders import Loader"),
        ("engine/build.py", "import dagster as dg"),
        ("encoder/encoder.py", "import pyarrow"),
        ("stages/rows/filter.py", "from seqassets.store.sql import connect"),
        ("stages/rows/filter.py", "from seqassets.stage_api.context import bind"),
        ("stages/rows/filter.py", "from seqassets.stages.tokens.pack import Pack"),
        ("stages/rows/filter.py", "from seqassets.columns.tokens import flatten"),
        ("stages/rows/filter.py", "from seqassets.midi import Piece"),
        ("stages/rows/filter.py", "out._folder"),
        ("stages/rows/filter.py", "self._context.store"),
    ],
)
def test_a_breach_is_found(file, code):
    assert faults(file, code)


def test_every_package_and_module_outside_the_stages_says_what_it_is_for():
    # A stage's module has the docstring of its class.
    files = {file: code for file, code in sources().items() if Path(file).stem not in BUILT_IN}
    bare = [file for file, code in files.items() if not ast.get_docstring(ast.parse(code))]
    assert bare == ["__main__.py"]


def test_no_two_folders_of_the_engine_import_each_other():
    edges = {
        (file.split("/")[1], name.split(".")[2])
        for file, code in sources().items()
        for name in imports(code)
        if file.startswith("engine/") and name.startswith("seqassets.engine.")
    }
    assert ("execution", "planning") in edges
    assert not [(a, b) for a, b in edges if a != b and (b, a) in edges]


def test_the_engine_cannot_tell_a_built_in_stage_from_a_user_s():
    asking = [file for file, code in sources().items() if "BUILT_IN" in code]
    assert sorted(asking) == [
        "graph/json_schema.py",
        "graph/stage_classes.py",
        "stages/__init__.py",
    ]
