import pytest

from seqassets.encoder import hardware, native
from seqassets_tests.stages.embeddings.conftest import empty_cache  # noqa: F401
from seqassets_tests.tiny_models import save_tiny_model


@pytest.fixture
def any_precision(monkeypatch):
    """Compute in 16 bits even on a processor that has to emulate them."""
    monkeypatch.setattr(hardware, "is_native", lambda precision, device: True)


@pytest.fixture
def torch_only(monkeypatch):
    monkeypatch.setattr(native, "kernels_for", lambda *arguments: None)


@pytest.fixture(params=["fastest", "torch"])
def either_kernels(request):
    if request.param == "torch":
        request.getfixturevalue("torch_only")


@pytest.fixture
def folder(tmp_path):
    """A saved tiny RoBERTa."""
    return save_tiny_model("roberta", tmp_path / "model")
