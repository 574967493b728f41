"""Kept answers, through logs and packs."""

import pytest
from xxhash import xxh3_128_digest

from seqassets.store import answers
from seqassets.store.answer_files import copy_answers
from seqassets.store.answers import KeptAnswers
from seqassets.store.layout import Store
from seqassets.store.upkeep.gc import collect
from seqassets.store.upkeep.verify import Verifier, repair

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


def test_a_worker_catches_up_with_the_logs_and_packs_of_another(tmp_path):
    store = Store.at(tmp_path)
    first = filled(store, range(3))
    for numbers in (range(3, 10), range(10, 50), range(50, 100)):
        filled(store, numbers).close()
        first.catch_up()
        assert first.find(KEYS) == ANSWERS[: numbers.stop] + [None] * (100 - numbers.stop)
    first.close()


def all_but(*lost):
    return [None if n in lost or n >= 40 else answer for n, answer in enumerate(ANSWERS)]


def test_damage_is_reported_and_loses_only_the_answers_that_it_touches(tmp_path):
    folder = tmp_path / "store"
    filled(Store.at(folder), range(40)).close()
    assert found(Store.at(folder)) == all_but()
    (log,), (pack,) = (list(folder.rglob(f"{kind}/*")) for kind in ("logs", "packs"))
    log.write_bytes(log.read_bytes()[:-1])
    assert not Verifier(Store.at(folder)).run()

    # In the log it is a record's size that changes, and in the pack an answer.
    content = bytearray(log.read_bytes())
    content[content.index(KEYS[34]) - 12] ^= 1
    log.write_bytes(content)
    pack.write_bytes(pack.read_bytes().replace(KEYS[4] + b"aaaa", KEYS[4] + b"aaba"))
    store, copied = Store.at(folder), Store.at(tmp_path / "copied")
    copy_answers(store, copied)
    assert found(store) == found(copied) == all_but(4, 34, 39)
    damage = Verifier(store).run()
    assert {each.path for each in damage} == {log, pack}
    repair(store, damage)
    assert not Verifier(store).run() and found(store) == all_but(4, 34, 39)
    filled(store, [4, 34, *range(39, 100)]).close()
    assert found(store) == ANSWERS


def test_a_bucket_s_damaged_pack_is_reported_and_stays_until_a_repair(in_bucket, lab):
    store = Store.at(lab.url)
    filled(store, range(40)).close()
    assert not Verifier(store).run()
    (pack,) = store.storage.list("answers/org_model/packs")
    lost = pack.key.replace(pack.key[-41:-9], "0" * 32)
    store.storage.put(lost, b"no pack")
    assert found(store) == all_but()
    (damage,) = Verifier(store).run()
    assert damage.path.endswith(lost)
    repair(store, [damage])
    assert not Verifier(store).run() and found(store) == all_but()
