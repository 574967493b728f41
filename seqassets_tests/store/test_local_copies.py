import os
import shutil
from types import SimpleNamespace

from seqassets.store.storage.local_copies import LocalCopies


def test_a_disk_that_is_smaller_than_the_limit_never_fills(tmp_path, monkeypatch):
    def used():
        return sum(path.stat().st_blocks * 512 for path in tmp_path.iterdir())

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6 - used()))
    copies = LocalCopies(tmp_path, 10**10)
    for number in range(100):
        copies.write(str(number), os.urandom(20_000))
        assert used() <= 500_000
    assert used() > 400_000 and (tmp_path / "99").exists()
