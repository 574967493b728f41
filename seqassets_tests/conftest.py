import os
import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from seqassets import errors

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Test processes share the cores, and threads that spin while they wait would starve the others.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.pop("DAGSTER_HOME", None)
# A test that names a bucket without a server of its own, as an example in the manual may, must fail
# on this machine. The clients would otherwise ask a cloud's metadata address for credentials.
_NO_SERVER = "127.0.0.1:9"
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": f"http://{_NO_SERVER}",
    "AWS_ACCESS_KEY_ID": "dummy-key-of-the-tests",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret-of-the-tests",
    "STORAGE_EMULATOR_HOST": f"http://{_NO_SERVER}",
    "GCE_METADATA_HOST": _NO_SERVER,
    "GCE_METADATA_IP": _NO_SERVER,
}
# `datasets` reads this once, as it is imported.
_DATASETS_CACHE = tempfile.TemporaryDirectory(prefix="seqassets-tests-")
os.environ["HF_DATASETS_CACHE"] = _DATASETS_CACHE.name

pytest_plugins = ["seqassets_tests.midi.fixtures", "seqassets_tests.store.buckets"]
# These run only when their folder is named, as `make integration` and `make packaging` do.
collect_ignore = ["integration", "packaging"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    # Compressed bytes may hold the time, and all test processes must give a test the same name.
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["SEQASSETS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _no_earlier_secrets():
    """A process hides every key that it has met, which would change the next test's errors."""
    errors._secrets.clear()


@pytest.fixture(scope="session")
def data():
    """The folder of real public files."""
    folder = os.environ.get("SEQASSETS_TEST_DATA")
    if not folder:
        pytest.skip("set SEQASSETS_TEST_DATA to the folder of real test files")
    return Path(folder).resolve(strict=True)


@pytest.fixture
def lab(tmp_path):
    from seqassets_tests.lab import Lab

    return Lab(tmp_path / "project")


@pytest.fixture
def own_stages(lab):
    """Put `my_stages.py` beside the project file."""
    return lab.write("my_stages.py", (Path(__file__).parent / "my_stages.py").read_text())


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Gives the folder of a tiny "bert", "roberta" or "gpt2", with a SMILES tokenizer."""
    from seqassets_tests.tiny_models import save_tiny_model

    return cache(lambda family: str(save_tiny_model(family, tmp_path_factory.mktemp(family))))
