"""Commits keep every publication, however their writers interleave."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from seqassets.store.history import Commits
from seqassets.store.layout import Store


@pytest.fixture
def commits(either_store, lab):
    return Commits(Store.at(lab.url or lab.store), "assets/p/a")


def published(commits):
    return [entry.version for entry in commits.history()]


@pytest.mark.parametrize("rivals", [1, 12])
def test_a_writer_that_was_overtaken_commits_after_its_rivals(commits, rivals):
    """After twelve commits, the number that the slow writer wants has been deleted again."""
    waiting = [str(number) for number in range(rivals)]

    def is_still_wanted():
        while waiting:
            assert commits.publish(waiting.pop(0), lambda: True)
        return True

    assert commits.publish("slow", is_still_wanted)
    assert published(commits) == [*map(str, range(rivals)), "slow"]
    assert len(commits.store.storage.list(commits.prefix)) <= 9


def test_the_loser_is_asked_again_whether_it_is_wanted(commits):
    def is_first():
        was_empty = not commits.history()
        commits.publish("rival", lambda: True)
        return was_empty

    assert not commits.publish("late", is_first)
    assert published(commits) == ["rival"]


def test_racing_writers_lose_nothing(tmp_path):
    commits, names = Commits(Store(tmp_path), "assets/p/a"), [str(n) for n in range(40)]
    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(lambda name: commits.publish(name, lambda: True), names))
    assert sorted(published(commits)) == sorted(names)


def test_a_commit_whose_answer_is_lost_counts_once(proxy, bucket_url):
    commits, faults = Commits(Store.at(bucket_url), "assets/p/a"), ["lose"]
    proxy.fault = lambda method, path: faults.pop() if faults and method == "PUT" else None
    assert commits.publish("mine", lambda: not commits.history())
    assert (published(commits), faults) == (["mine"], [])
