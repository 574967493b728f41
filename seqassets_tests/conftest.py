import os
from pathlib import Path

import pytest

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.pop("DAGSTER_HOME", None)


@pytest.fixture(scope="session")
def data():
    """The folder of real public files."""
    folder = os.environ.get("SEQASSETS_TEST_DATA")
    if not folder:
        pytest.skip("set SEQASSETS_TEST_DATA to the folder of real test files")
    return Path(folder).resolve(strict=True)
