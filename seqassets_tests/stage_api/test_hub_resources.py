"""Hub names, when the hub accepts a connection and then says nothing."""

import socket

import pytest
from huggingface_hub import constants, hf_api

from seqassets import SeqassetsError
from seqassets.stage_api import resources
from seqassets.stage_api.resources import HubResource, latest_commit

COMMIT, OTHER = "a" * 40, "b" * 40


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """The client's folder for the repository `lab/model`."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(resources, "_HUB_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(hf_api.api, "endpoint", f"http://127.0.0.1:{silent.getsockname()[1]}")
        yield tmp_path / "models--lab--model"


def download(cached, commit):
    (folder := cached / "snapshots" / commit / "V2").mkdir(parents=True)
    (folder / "config.json").write_text("{}")


def resolve(revision=None):
    return latest_commit("lab/model", revision, fall_back_to_cache=True)


def test_a_silent_hub_is_an_error_and_not_a_wait(cached):
    with pytest.raises(SeqassetsError, match=r"hub did not give it \(.*timed out"):
        resolve()


def test_a_repository_that_was_fetched_by_commit_resolves_and_opens(cached, tmp_path):
    download(cached, COMMIT)
    assert resolve() == resolve(COMMIT) == COMMIT
    folder = HubResource("lab/model", COMMIT, tmp_path).fetch(lambda names: names)
    assert (folder / "V2/config.json").exists()
    with pytest.raises(SeqassetsError):
        resolve("v2")
    with pytest.raises(SeqassetsError):
        latest_commit("lab/model", None, fall_back_to_cache=False)


def test_among_several_commits_only_a_recorded_branch_decides(cached):
    download(cached, COMMIT)
    download(cached, OTHER)
    with pytest.raises(SeqassetsError):
        resolve()
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(OTHER)
    assert resolve() == OTHER
