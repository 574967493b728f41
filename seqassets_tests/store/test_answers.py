"""Kept answers, through logs and packs."""

import pytest
from xxhash import xxh3_128_digest

from seqassets.store import answers
from seqassets.store.answers import KeptAnswers, copy_answers
from seqassets.store.layout import Store
from seqassets.store.upkeep.gc import collect

KEYS = [xxh3_128_digest(str(number).encode()) for number in range(100)]
ANSWERS = [b"a" * number for number in range(100)]


@pytest.fixture(autouse=True)
def _small_packs(monkeypatch):
    monkeypatch.setattr(answers, "_MOST_ANSWERS", 32)
    monkeypatch.setattr(answers, "_LEAST_SHARE", 1)


def filled(store, numbers):
    kept = KeptAnswers(store, "org/model")
    for number in numbers:
        kept.add({KEYS[number]: ANSWERS[number]})
        kept.tidy()
    return kept


def found(store):
    return KeptAnswers(store, "org/model").find(KEYS)


def test_answers_outlast_packing_gc_and_copies(either_store, lab, tmp_path):
    store = Store.at(lab.url or lab.store)
    kept = filled(store, range(99))
    assert kept.find(KEYS) == found(store) == [*ANSWERS[:99], None]
    assert len(store.storage.list("answers/org_model/packs")) == 3
    assert len(store.storage.list("answers/org_model/logs")) == (3 if store.url else 1)
    kept.close()
    collect(store, 0, dry_run=False)
    assert not store.local.storage.list("cache/answers")
    there, back = Store.at(tmp_path / "there"), Store.at(f"{store.location}2")
    copy_answers(store, there)
    copy_answers(there, back)
    assert found(store) == found(there) == found(back) == [*ANSWERS[:99], None]


def test_a_log_that_another_build_still_writes_is_not_packed_away(tmp_path):
    store = Store.at(tmp_path)
    slow = filled(store, range(5))
    filled(store, range(6, 100)).close()
    slow.add({KEYS[5]: ANSWERS[5]})
    assert found(store) == ANSWERS
    slow.close()


def test_damage_loses_only_the_answers_that_it_touches_and_gives_no_wrong_one(tmp_path):
    store = Store.at(tmp_path)
    filled(store, range(40)).close()
    assert found(store)[:40] == ANSWERS[:40]
    (log,), (pack,) = (list(tmp_path.rglob(f"{kind}/*")) for kind in ("logs", "packs"))
    log.write_bytes(log.read_bytes()[:-1])
    pack.write_bytes(pack.read_bytes().replace(b"aaaa", b"aaba", 1))
    assert found(Store.at(tmp_path)) == [None] * 32 + ANSWERS[32:39] + [None] * 61
    filled(Store.at(tmp_path), [*range(32), *range(39, 100)]).close()
    assert found(Store.at(tmp_path)) == ANSWERS
