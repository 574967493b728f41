"""`verify` finds damage to any stored file, and a build after `--repair` undoes it."""

import errno
import shutil
import subprocess

import pytest

from seqassets import SeqassetsError
from seqassets.store.upkeep.verify import repair
from seqassets_tests.faults.project import assert_whole, content, damage, define, stored_path
from seqassets_tests.lab import Lab, numbered


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.chmod(0o644)
    path.write_bytes(data)


def cut(path):
    path.chmod(0o644)
    path.write_bytes(path.read_bytes()[:-1])


def delete(path):
    path.unlink()


def one_of_each_kind(private):
    found = {}
    for path in sorted(private.rglob("*")):
        top, *_ = place = path.relative_to(private).parts
        is_stored = top in ("objects", "shards", "assets", "lines") and path.suffix != ".lock"
        if path.is_file() and is_stored:
            asset = place[2] if top == "assets" else None
            found[top, asset, path.name if path.suffix == ".json" else path.suffix] = path
    # Selections and schemas have no suffix that would tell them apart.
    paths = {*found.values(), *(p for p in private.glob("objects/*/*") if not p.suffix)}
    return [path.relative_to(private) for path in sorted(paths)]


@pytest.mark.parametrize("harm", [flip, cut, delete])
def test_damage_to_any_kind_of_file_is_found_and_undone(tmp_path, harm):
    (sound := define(tmp_path / "sound")).build()
    expected, names = content(sound), one_of_each_kind(sound.store / ".seqassets")
    assert len(names) > 20
    for name in names:
        shutil.rmtree(tmp_path / "harmed", ignore_errors=True)
        subprocess.run(["cp", "-a", sound.folder, tmp_path / "harmed"], check=True)
        lab = Lab(tmp_path / "harmed")
        harm(path := lab.store / ".seqassets" / name)
        found = damage(lab)
        assert path in [each.path for each in found], name
        repair(lab.project._store, found)
        lab.build()
        assert_whole(lab, expected)


def test_the_commands_name_the_damage_and_only_that_shard_is_rebuilt(tmp_path):
    (lab := define(tmp_path)).build()
    old = lab.asset("kept").version
    define(tmp_path, 12).build()
    assert "All are whole" in lab.run("verify").stdout
    flip(stored_path(lab, "kept", 0, "train.0.selection"))
    out = lab.run("verify", status=1).stdout
    assert f"p/kept version {lab.asset('kept').version}, shard 0" in out
    assert "is not as it was written" in out
    assert lab.json("verify", "--repair")["repaired"]
    with pytest.raises(SeqassetsError, match="verify --repair"):
        lab.asset("kept").arrow()
    assert lab.reasons()["kept"] == {0: "missing from the store"}
    assert lab.build() == {"raw": [], "kept": [0], "mixed": [], "lengths": []}
    assert lab.asset("kept", version=old).arrow().num_rows == 8
    assert damage(lab) == []


@pytest.mark.usefixtures("either_store")
def test_a_stage_that_shares_a_damaged_object_does_not_run_again(lab, another_machine):
    lab.write("a.csv", numbered(8))
    lab.write(
        "own.py",
        "import pathlib, seqassets\n@seqassets.per_row\ndef size(text: str) -> int:\n"
        "    with open(pathlib.Path(__file__).with_name('calls'), 'a') as log:\n"
        "        print(text, file=log)\n"
        "    return len(text)",
    )
    last = {"use": "filter", "where": "id != '1'"}
    lab.define({"path": "a.csv", "shard_rows": 4}, sized={"use": "own:size"}, last=last).build()
    expected = lab.rows("p/sized")
    storage = lab.graph.store.storage
    key = lab.version("raw").shards[1].manifest.file("train.arrow").key
    storage.put(key, storage.get(key).replace(b"word5", b"ward5"))
    another_machine()
    with pytest.raises(SeqassetsError, match="verify --repair"):
        lab.rows("p/sized")
    repair(lab.project._store, damage(lab))
    assert lab.build() == {"raw": [1], "sized": [1], "last": []}
    assert (lab.rows("p/sized"), damage(lab)) == (expected, [])
    assert len((lab.folder / "calls").read_text().split()) == 8


def test_a_damaged_record_is_never_believed(tmp_path):
    (lab := define(tmp_path)).build()
    record = lab.asset("kept").path.parent / "version.json"
    record.write_text(record.read_text().replace('"rows":4', '"rows":3', 1))
    with pytest.raises(SeqassetsError, match=r"version.json is damaged. Run seqassets verify"):
        lab.asset("kept")
    assert "is damaged" in lab.run("gc", "--grace", "0", status=1).stderr


def test_a_damaged_cache_is_worked_out_again(tmp_path):
    (lab := define(tmp_path)).build()
    expected = content(lab)
    for path in (lab.store / ".seqassets/cache").rglob("*.json"):
        cut(path)
    repair(lab.project._store, damage(lab))
    assert not any(lab.build().values())
    assert_whole(lab, expected)


def test_a_pinned_version_outlives_its_damaged_record(tmp_path):
    (lab := define(tmp_path)).build()
    lab.project.pin("p/kept")
    folder = lab.asset("kept").path
    define(tmp_path, 12).build()
    flip(folder.parent / "version.json")
    repair(lab.project._store, damage(lab))
    assert "is damaged" in lab.run("gc", "--grace", "0", status=1).stderr
    assert len(list(folder.rglob("*.arrow"))) == 2


def test_a_lost_mount_is_not_taken_for_damage(tmp_path, monkeypatch):
    def stale(path):
        raise OSError(errno.ESTALE, "Stale file handle")

    (lab := define(tmp_path)).build()
    monkeypatch.setattr("seqassets.store.upkeep.verify.checksum", stale)
    with pytest.raises(OSError, match="Stale"):
        damage(lab)
