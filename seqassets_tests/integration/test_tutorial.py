"""The tutorial, typed into a shell as a reader would, with the real model."""

import os
import re
import subprocess
import sys
from itertools import chain
from pathlib import Path

import yaml

from seqassets_tests.manual import blocks, console_steps, without_what_varies

TUTORIAL = "docs/tutorial.md"
# The examples of these pages go on in the project that the tutorial leaves.
SEQUELS = ("docs/commands.md", "docs/sql.md", "docs/store.md", "docs/sharing.md")


def test_each_step_prints_what_the_tutorial_shows(tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    folder, shown, printed = tmp_path, [], []
    for command, output in chain(*map(console_steps, [TUTORIAL, *SEQUELS])):
        if command.startswith("cd "):
            folder /= command.removeprefix("cd ")
            continue
        result = subprocess.run(
            command,
            shell=True,
            cwd=folder,
            env={**os.environ, "PATH": path},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        assert not re.search("Warning|Traceback", result.stderr), result.stderr
        shown += [command, *without_what_varies(output)]
        printed += [command, *without_what_varies(result.stdout)]
    assert printed == shown
    (project,) = blocks(TUTORIAL, "yaml")
    assert yaml.safe_load(project) == yaml.safe_load((folder / "seqassets.yaml").read_text())
    assert "Set aside" in (folder / "report.html").read_text()
