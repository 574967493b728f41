"""The second code location of `seqassets ui`. It defines nothing, and fails with the project file.

Only a location that fails makes Dagster warn on the pages that are open, and list it as "Failed".
"""

import os
from pathlib import Path

import dagster as dg

from seqassets.errors import SeqassetsError

NAME = "project_file"
ERROR_VARIABLE = "SEQASSETS_UI_ERROR"
"""The file in which `seqassets ui` keeps the project's error. It is empty while there is none."""


@dg.definitions
def defs() -> dg.Definitions:
    if error := Path(os.environ[ERROR_VARIABLE]).read_text(encoding="utf-8"):
        raise SeqassetsError(error)
    return dg.Definitions()
