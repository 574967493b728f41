"""Starter projects. A kind is a commented pipeline, `KIND.yaml`, and its sample, `KIND.py`."""

import importlib
import tempfile
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from seqassets.errors import UsageError, suggest

DEMO_KINDS = ("molecules", "genes", "text", "prompts", "midi")
KINDS = (*DEMO_KINDS, "chat", "web", "passages", "proteins")

_HEAD = """\
# `seqassets plan` says what is due, `seqassets build` builds it, and `seqassets ui` shows it.
store: store
"""


def write_starters(project_file: Path, kinds: Sequence[str]) -> None:
    """Write a project that builds as it stands. No existing file is overwritten."""
    for kind in kinds:
        if kind not in KINDS:
            raise UsageError(f'There is no starter "{kind}". {suggest(kind, KINDS)}')
    pipelines = [files(__name__).joinpath(f"{kind}.yaml").read_text("utf-8") for kind in kinds]
    body = "\n".join(text.removeprefix("pipelines:\n") for text in pipelines)
    with tempfile.TemporaryDirectory() as name:
        draft = Path(name)
        (draft / "data").mkdir()
        for kind in kinds:
            importlib.import_module(f"{__name__}.{kind}").write_sample(draft / "data")
        made = {
            project_file.parent / path.relative_to(draft): path.read_bytes()
            for path in draft.rglob("*")
            if path.is_file()
        }
    made[project_file] = f"{_HEAD}pipelines:\n{body}".encode()
    for path, content in reversed(made.items()):
        if path.exists() and (path == project_file or path.read_bytes() != content):
            raise UsageError(f"{path} already exists. Name another folder.")
    for path, content in made.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def write_demo(project_file: Path) -> Path:
    """A project with a starter of each field. One that is already there stays as it is."""
    if not project_file.exists():
        write_starters(project_file, DEMO_KINDS)
    return project_file


def note(kind: str) -> str:
    """What a newcomer should know about the starter's sample."""
    return str(importlib.import_module(f"{__name__}.{kind}").NOTE)
