"""A user's own virtual environment, which knows nothing of the clone."""

import json
import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

from packaging.requirements import Requirement

CLONE = Path(__file__).parents[2]
PROJECT = tomllib.loads((CLONE / "pyproject.toml").read_text())["project"]


def run(*command, cwd):
    """The output of a command that must succeed."""
    # pip compiles nothing here, so the first command must keep its bytecode for the others.
    unwanted = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    variables = {name: value for name, value in os.environ.items() if name not in unwanted}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def floors():
    """Each main dependency at the oldest release that pyproject.toml allows."""
    return [
        f"{needed.name}=={bound.version}"
        for needed in map(Requirement, PROJECT["dependencies"])
        for bound in needed.specifier
        # Older releases of torch come with gigabytes of CUDA libraries.
        if bound.operator == ">=" and needed.name != "torch"
    ]


class Environment:
    def __init__(self, folder, package, pins=()):
        self.folder = folder
        self.python = folder / "venv/bin/python"
        venv.create(folder / "venv", symlinks=True)
        (folder / "pins.txt").write_text("\n".join(pins))
        pip = (sys.executable, "-m", "pip", "--python", self.python)
        constraints = ("--constraint", CLONE / "constraints.txt", "--constraint", "pins.txt")
        run(*pip, "install", "--quiet", "--no-compile", *constraints, package, cwd=folder)

    def seqassets(self, *arguments):
        return run(self.python.with_name("seqassets"), *arguments, cwd=self.folder)

    def json(self, *arguments):
        return json.loads(self.seqassets(*arguments, "--json"))

    def evaluate(self, program):
        return run(self.python, "-c", program, cwd=self.folder).strip()
