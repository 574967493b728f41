import gzip
import json
import os
import shutil

import datasets
import pyarrow as pa
import pytest

from seqassets import SeqassetsError
from seqassets_tests.lab import Lab
from seqassets_tests.sources.reading import read

KEEP = {"use": "filter", "column": "input_ids", "min_length": 1}


def table(count=10, start=0):
    rows = range(start, start + count)
    ids = pa.array([[n] * (n % 3 + 1) for n in rows], pa.list_(pa.int16()))
    return pa.table({"Name": [f"n{n}" for n in rows], "input_ids": ids})


def ipc(rows, new=pa.ipc.new_stream, **options):
    sink = pa.BufferOutputStream()
    with new(sink, rows.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(rows, max_chunksize=3)
    return sink.getvalue().to_pybytes()


def stored_files(lab):
    return list((lab.store / ".seqassets/objects").rglob("*.arrow"))


def state_of(folder):
    return {
        path: (path.stat().st_ctime_ns, path.stat().st_nlink)
        for path in [folder, *folder.rglob("*")]
    }


@pytest.mark.parametrize(
    ("name", "content", "in_place"),
    [
        ("a.arrow", ipc(table()), True),
        ("a.arrow", ipc(table())[:-8], True),
        ("a.arrow", ipc(table(), use_legacy_format=True), True),
        ("a.feather", ipc(table(), pa.ipc.new_file), True),
        ("a.feather", ipc(table(), pa.ipc.new_file, compression="zstd"), False),
        ("a.arrow.gz", gzip.compress(ipc(table())), False),
    ],
    ids=["stream", "no end mark", "old stream", "file", "compressed buffers", "gzip"],
)
def test_what_is_uncompressed_is_read_in_place(lab, name, content, in_place):
    lab.write(name, content)
    lab.define({"path": name, "shard_rows": 4}).build()
    assert lab.asset("raw").arrow().equals(table())
    assert lab.asset("raw").dataset().to_list() == table().to_pylist()
    assert (lab.store / "p/raw").exists() == bool(stored_files(lab)) == (not in_place)


def test_columns_are_chosen_and_renamed_in_place(lab):
    lab.write("a.arrow", ipc(table()))
    lab.define({"path": "a.arrow", "columns": {"ids": 2, "label": "name"}}).build()
    assert lab.asset("raw").arrow().to_pylist()[4] == {"ids": [4, 4], "label": "n4"}
    assert not stored_files(lab)


def test_a_saved_dataset_keeps_its_splits_and_order_and_is_never_written_to(lab):
    folder = lab.folder / "saved"
    splits = {"test": datasets.Dataset(table(12)), "train": datasets.Dataset(table(5, 50))}
    datasets.DatasetDict(splits).save_to_disk(folder, num_shards={"test": 11, "train": 1})
    datasets.load_from_disk(folder)["train"].map(lambda row: {"Name": "a cache file"})
    before = state_of(folder)
    lab.define("saved", kept=KEEP).build()
    lab.asset("raw").dataset("test").shuffle(seed=0).map(lambda row: row)
    assert lab.asset("kept").splits == ["test", "train"]
    assert lab.asset("kept").arrow("test").equals(table(12))
    assert lab.asset("kept").arrow("train").equals(table(5, 50))
    assert state_of(folder) == before


def test_a_folder_from_an_old_release_of_datasets(lab):
    lab.write("old/dataset.arrow", ipc(table().append_column("kind", [[0, 1] * 5])))
    features = {
        "Name": {"dtype": "string", "id": None, "_type": "Value"},
        "input_ids": {
            "feature": {"dtype": "int16", "_type": "Value"},
            "length": -1,
            "_type": "Sequence",
        },
        "kind": {"num_classes": 2, "names": ["T", "B"], "names_file": None, "_type": "ClassLabel"},
    }
    lab.write("old/dataset_info.json", json.dumps({"features": features}))
    state = {"_data_files": [{"filename": "dataset.arrow"}], "_indices_data_files": None}
    lab.write("old/state.json", json.dumps(state))
    lab.define("old", kept=KEEP).build()
    assert lab.asset("kept").dataset().features["kind"].names == ["T", "B"]
    lab.write("old/state.json", json.dumps(state | {"_indices_data_files": [{"filename": "i"}]}))
    with pytest.raises(SeqassetsError, match="flatten_indices"):
        lab.build()


@pytest.mark.parametrize("copy", [False, True])
def test_an_old_version_never_gives_other_rows(lab, copy):
    path = lab.write("a.arrow", ipc(table()))
    lab.define({"path": "a.arrow", "copy": copy, "shard_rows": 4}, kept=KEEP).build()
    old = lab.asset("raw")
    os.utime(path)
    assert old.arrow().equals(table())
    path.unlink()
    lab.write("a.arrow", ipc(pa.concat_tables([table(9), table(1, 77)])))
    if copy:
        assert old.arrow().equals(table())
    else:
        with pytest.raises(SeqassetsError, match=r"a\.arrow has changed.*copy: true"):
            old.arrow()
    assert lab.build() == {"raw": [2], "kept": [2]}


def test_moving_the_project_or_turning_copy_on_rebuilds_no_stage(lab, tmp_path):
    lab.write("a.arrow", ipc(table()))
    lab.define("a.arrow", kept=KEEP).build()
    moved = Lab(shutil.move(lab.folder, tmp_path / "moved"))
    assert moved.asset("raw").arrow().equals(table())
    assert moved.build() == {"raw": [], "kept": []}
    assert moved.define({"path": "a.arrow", "copy": True}, kept=KEEP).build()["kept"] == []


def test_files_of_different_integer_types_share_the_wider(lab):
    wide = table(2, 10).cast(pa.schema({"Name": pa.string(), "input_ids": pa.list_(pa.int32())}))
    lab.write("1.arrow", ipc(table()))
    lab.write("2.arrow", ipc(wide))
    lab.define("*.arrow").build()
    assert lab.asset("raw").arrow().equals(table(12).cast(wide.schema))


def damaged_offsets():
    content, offsets = ipc(table(3)), pa.array([0, 1, 3, 6], pa.int32()).buffers()[1].to_pybytes()
    return content.replace(offsets, offsets[:4] + b"\xff\xff\xff\x7f" + offsets[8:])


@pytest.mark.parametrize("content", [ipc(table())[:-40], b"smiles\nCCO\n", b"", damaged_offsets()])
def test_a_damaged_file_is_named(lab, content):
    lab.write("a.arrow", content)
    with pytest.raises(SeqassetsError, match=r"a\.arrow is cut off, damaged or not Arrow"):
        lab.define("a.arrow").build()


def test_a_column_of_large_lists_can_be_exploded(lab):
    lab.write("a.arrow", ipc(pa.table({"n": pa.array([[1, 2], [3]], pa.large_list(pa.int8()))})))
    lab.define({"path": "a.arrow", "explode": "n"}).build()
    assert lab.column("raw", "n") == [1, 2, 3]


LONG = "text too long to lie inside its view"
TEXT = pa.array(["a", None, LONG, "", "b"], pa.string_view())
# Views may come in any order, and share their items.
LISTS = pa.ListViewArray.from_arrays(
    [3, 0, 1, 2, 0], [2, 3, 1, 0, 5], TEXT, mask=pa.array([False, False, True, False, False])
)
TEXTS = pa.list_(pa.string())


@pytest.mark.parametrize(
    ("column", "plain"),
    [
        (TEXT, pa.string()),
        (TEXT.cast(pa.binary_view()), pa.binary()),
        (TEXT.cast(pa.json_(pa.string_view())), pa.string()),
        (pa.DictionaryArray.from_arrays([2, 0, None, 2, 4], TEXT), pa.string()),
        (LISTS, TEXTS),
        (
            pa.array([[1], None, [2, 3], [], [4]], pa.large_list_view(pa.int8())),
            pa.list_(pa.int8()),
        ),
        (pa.LargeListArray.from_arrays([0, 1, 1, 3, 4, 5], LISTS), pa.list_(TEXTS)),
        (pa.FixedSizeListArray.from_arrays(TEXT, 1), TEXTS),
        (pa.StructArray.from_arrays([LISTS], ["a"], mask=TEXT.is_null()), pa.struct({"a": TEXTS})),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_views_become_plain_types_and_are_copied(lab, column, plain):
    lab.write("a.arrow", ipc(pa.table({"value": column})))
    lab.define({"path": "a.arrow", "shard_rows": 2}).build()
    (lab.folder / "a.arrow").unlink()
    assert lab.asset("raw").arrow().schema.types == [plain]
    assert lab.column("raw", "value") == column.to_pylist()


def test_a_map_of_views_becomes_a_list_of_pairs(lab):
    kind = pa.map_(pa.string_view(), pa.string_view())
    lab.write("a.arrow", ipc(pa.table({"m": pa.array([[], None, [], [("k", LONG)]], kind)})))
    lab.define("a.arrow").build()
    assert lab.column("raw", "m") == [[], None, [], [{"key": "k", "value": LONG}]]


def test_a_saved_dataset_of_views_opens_and_views_that_are_left_out_cost_no_copy(lab):
    datasets.Dataset(pa.table({"text": TEXT, "n": range(5)})).save_to_disk(lab.folder / "saved")
    lab.define({"path": "saved", "columns": ["n"]}).build()
    assert not stored_files(lab)
    lab.define("saved", kept={"use": "filter", "column": "text", "min_length": 2}).build()
    assert lab.asset("kept").dataset().to_list() == [{"text": LONG, "n": 2}]


@pytest.mark.parametrize("value", [0, "web"])
def test_a_constant_is_not_taken_for_a_column_of_the_file(lab, value):
    lab.write("a.arrow", ipc(table(2)))
    lab.define({"path": "a.arrow", "constants": {"origin": value}}).build()
    assert lab.column("raw", "origin") == [value, value]


@pytest.mark.parametrize("sizes", [(4, 4), (2, 900), (900, 2), (0, 3), (3, 0), (4, 4, 4)])
@pytest.mark.parametrize("form", ["stream", "old stream", "gzip", "file", "compressed buffers"])
def test_files_joined_with_cat_are_refused(tmp_path, form, sizes):
    write = {
        "stream": ipc,
        "old stream": lambda rows: ipc(rows, use_legacy_format=True),
        "gzip": lambda rows: gzip.compress(ipc(rows)),
        "file": lambda rows: ipc(rows, pa.ipc.new_file),
        "compressed buffers": lambda rows: ipc(rows, pa.ipc.new_file, compression="lz4"),
    }[form]
    with pytest.raises(
        SeqassetsError, match=r"a\.arrow .* joined end to end.*Keep the files apart"
    ):
        read(tmp_path / "a.arrow", b"".join(write(table(900).slice(0, size)) for size in sizes))


def test_padding_and_the_magic_in_a_value_are_no_join(tmp_path):
    rows = pa.table({"text": pa.array(["ARROW1ARROW1"] * 9).dictionary_encode()})
    for content in (ipc(rows, pa.ipc.new_file), ipc(rows) + bytes(500)):
        assert read(tmp_path / "a.arrow", content).rows == rows.to_pylist()


def test_the_file_format_compressed_whole_is_read(lab):
    lab.write("a.feather.gz", gzip.compress(ipc(pa.table({"n": [1, 2]}), pa.ipc.new_file)))
    lab.define("a.feather.gz").build()
    assert lab.column("raw", "n") == [1, 2]
