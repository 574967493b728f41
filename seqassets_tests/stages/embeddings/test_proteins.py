"""Residue pooling, a vector a token and windows, against transformers a window at a time."""

import math
import random

import numpy as np
import pyarrow as pa
import pytest
import torch
from transformers import AutoModel, AutoTokenizer, EsmTokenizer

from seqassets import SeqassetsError
from seqassets.encoder import native
from seqassets.stages.embeddings import token_vectors
from seqassets_tests import tiny_models

LETTERS = "ACDEFGHIKLMNPQRSTVWY"
ROOM = 30
_draw = random.Random(0)
SHORT, FULL, OVER, START = ("".join(_draw.choices(LETTERS, k=n)) for n in (7, ROOM, ROOM + 1, 70))
PROTEINS = [SHORT, START + "WWKC", "M", FULL, OVER, SHORT, START + "DEGA", "MK<mask>V", OVER]


@pytest.fixture(scope="module")
def esm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("esm")
    tokens = ["<cls>", "<pad>", "<eos>", "<unk>", "<mask>", *LETTERS, "X", "-", "<null_1>"]
    (folder / "vocab.txt").write_text("\n".join(tokens))
    EsmTokenizer.from_pretrained(folder).save_pretrained(folder)
    tiny_models.tiny_esm(max_position_embeddings=ROOM + 2).save_pretrained(folder)
    return str(folder)


@torch.no_grad()
def in_windows(model, ids, room):
    """Each token's state from the window whose middle is nearest, and each window's first state."""
    start, *body, end = ids
    spare = max(len(body) - room, 0)
    steps = math.ceil(spare / (room - room // 4))
    shifts = [n * spare // steps for n in range(steps + 1)] if steps else [0]
    runs = {s: model(torch.tensor([[start, *body[s : s + room], end]]))[0][0] for s in shifts}
    states = [runs[0][0]]
    for place in range(len(body)):
        shift = min(reversed(shifts), key=lambda s: abs(s + (room - 1) / 2 - place))
        states.append(runs[shift][1 + place - shift])
    firsts = torch.stack([run[0] for run in runs.values()])
    return torch.stack([*states, runs[shifts[-1]][-1]]).numpy(), firsts.numpy()


def define(lab, name, proteins, shard_rows=100, **stages):
    lab.write_rows("a.jsonl", [{"sequence": protein} for protein in proteins])
    stages = {key: {"use": "embed", "model": name, "input": "ids"} | s for key, s in stages.items()}
    ids = {"use": "tokenize", "column": "sequence", "tokenizer": name, "special_tokens": "parse"}
    return lab.define({"path": "a.jsonl", "shard_rows": shard_rows}, ids=ids, **stages)


def assert_as_transformers(lab, name, proteins, room, poolings=("residues", "none", "cls")):
    stages = {"default": {}} | {pooling: {"pooling": pooling} for pooling in poolings}
    define(lab, name, proteins, **stages).build()
    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    found = {stage: lab.column(stage, "embedding") for stage in stages}
    for row, protein in enumerate(proteins):
        states, firsts = in_windows(model, tokenizer.encode(protein), room)
        expected = {"default": states.mean(0), "residues": states[1:-1].mean(0)}
        expected |= {"none": states, "cls": firsts.mean(0)}
        for stage, vectors in found.items():
            own = expected[stage]
            np.testing.assert_allclose(vectors[row], own, atol=1e-4, err_msg=f"{stage} {row}")
    return found


@pytest.mark.parametrize("way", ["native", "packed", "stock"])
def test_every_pooling_reads_a_long_protein_to_its_end(lab, esm, way, monkeypatch):
    if way == "packed":
        monkeypatch.setattr(native, "kernels_for", lambda *_: None)
    if way == "stock":
        monkeypatch.setattr("seqassets.encoder.encoder.can_pack", lambda _: False)
    # A repeated row then lies in another batch than its first.
    monkeypatch.setattr(token_vectors, "_BATCH_BYTES", 60 * 4 * tiny_models.WIDTH)
    for stage, vectors in assert_as_transformers(lab, esm, PROTEINS, ROOM).items():
        assert np.abs(np.subtract(vectors[1], vectors[6])).max() > 1e-3
        assert lab.version(stage).counts == {"encoded": 7, "windowed": 4}


def test_stored_vectors_are_copied_only_where_they_hold(lab, esm):
    stages = {
        "each": {"pooling": "none", "dtype": "float16", "normalize": True},
        "one": {},
    }
    define(lab, esm, PROTEINS, **stages).build()
    each, means = lab.column("each", "embedding"), lab.column("one", "embedding")
    kind = lab.asset("each").arrow("train")["embedding"].type
    assert kind == pa.list_(pa.list_(pa.float16(), tiny_models.WIDTH))
    np.testing.assert_allclose(np.linalg.norm(np.concatenate(each), axis=1), 1, atol=1e-3)

    stages["one"] = {"long": "windows"}
    define(lab, esm, [*PROTEINS, START], shard_rows=4, **stages).build()
    assert [lab.version(stage).counts["encoded"] for stage in stages] == [1, 1]
    assert lab.column("each", "embedding")[:-1] == each
    assert lab.column("one", "embedding")[:-1] == means

    define(lab, esm, PROTEINS, one={"pooling": "residues", "normalize": True}).build()
    assert lab.version("one").counts["encoded"] == 7
    np.testing.assert_allclose(np.linalg.norm(lab.column("one", "embedding"), axis=1), 1, 1e-5)


def test_small_letters_and_a_final_stop_give_the_residues_ids(lab, esm):
    spellings = ["MKVL", "mkvl", "MkvL*", "MKVL*", "m<mask>vl*", "MK*VL", "*"]
    define(lab, esm, spellings).build()
    plain, masked = map(AutoTokenizer.from_pretrained(esm).encode, ["MKVL", "M<mask>VL"])
    assert lab.column("ids", "input_ids") == [plain] * 4 + [masked]
    assert lab.version("ids").set_aside == {"unknown_tokens": 2}


@pytest.mark.parametrize(("max_length", "cut"), [(72, 2), (76, 0)])
def test_isoforms_that_max_length_cuts_are_counted_and_warned_of(lab, esm, max_length, cut):
    proteins = [SHORT] * 98 + [START + "WWKC", START + "DEGA"]
    lab.write_rows("a.jsonl", [{"sequence": protein} for protein in proteins])
    ids = {"use": "tokenize", "column": "sequence", "tokenizer": esm, "max_length": max_length}
    lab.define("a.jsonl", ids=ids).build()
    assert lab.version("ids").counts["truncated"] == cut
    assert any("isoforms" in line for line in lab.said) == bool(cut)


def test_ids_without_special_tokens_lose_no_residue(lab, esm):
    rows = [([5, 6, 7], [1, 1, 1]), ([0, 2], [1, 1]), ([1, 5, 6, 7], [0, 1, 1, 1])]
    lab.write_rows("a.jsonl", [{"input_ids": ids, "attention_mask": mask} for ids, mask in rows])
    stage = {"use": "embed", "model": esm}
    lab.define("a.jsonl", one=stage | {"pooling": "residues"}).build()
    expected = AutoModel.from_pretrained(esm)(torch.tensor([[5, 6, 7]]))[0].mean(1).tolist()
    np.testing.assert_allclose(lab.column("one", "embedding"), expected * 2, atol=1e-5)
    assert lab.version("one").set_aside == {"empty": 1}
    with pytest.raises(SeqassetsError, match="padding before a token"):
        lab.define("a.jsonl", each=stage | {"pooling": "none"}).build()


def test_a_model_of_text_reads_windows_when_asked(lab, tiny_model):
    name, text = tiny_model("roberta"), "".join(random.Random(1).choices("abcXYZ", k=300))
    with pytest.raises(SeqassetsError, match=r"302 tokens.*long: windows"):
        define(lab, name, [text], one={}).build()
    define(lab, name, [text], one={"long": "windows"}).build()
    ids, model = lab.column("ids", "input_ids")[0], AutoModel.from_pretrained(name)
    states, _ = in_windows(model, ids, tiny_models.POSITIONS - 2)
    np.testing.assert_allclose(lab.column("one", "embedding"), [states.mean(0)], atol=1e-5)

    define(
        lab, name, [text[:200]], one={"long": "windows", "prompt": "Q:", "pooling": "cls"}
    ).build()
    windows = AutoTokenizer.from_pretrained(name)([f"Q:{text[:124]}", f"Q:{text[76:200]}"])
    firsts = model(torch.tensor(windows["input_ids"]))[0][:, 0]
    np.testing.assert_allclose(lab.column("one", "embedding"), [firsts.mean(0).tolist()], atol=1e-5)


@pytest.mark.slow
def test_esm_2_itself(lab):
    start = "".join(random.Random(2).choices(LETTERS, k=1030))
    proteins = ["GIVEQCCTSICSLYQLENYCN", start + "WKC" * 9, start + "DEG" * 9]
    # The small model has every pooling, and each takes seconds here.
    found = assert_as_transformers(lab, "facebook/esm2_t6_8M_UR50D", proteins, 1024, ["none"])
    assert np.abs(np.subtract(*found["default"][1:])).max() > 1e-3
