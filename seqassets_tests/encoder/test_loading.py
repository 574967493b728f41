import json
import logging

import numpy as np
import pytest
import torch
import transformers
import yaml
from safetensors.torch import load_file, save_file

from seqassets.encoder.accuracy import worst_cosine
from seqassets.encoder.encoder import Encoder
from seqassets.errors import SeqassetsError
from seqassets_tests.encoder.reference import assert_agrees, flatten, padded_vectors, random_rows
from seqassets_tests.tiny_models import VOCABULARY, tiny_model

OWN_CODE = """
import transformers

class RobertaModel(transformers.RobertaModel):
    def forward(self, **inputs):
        return (-super().forward(**inputs)[0],)
"""

PORTED_CODE = """
import transformers

class RobertaConfig(transformers.RobertaConfig):
    pass

class RobertaModel(transformers.RobertaModel):
    config_class = RobertaConfig

    def __init__(self, config):
        super().__init__(config, add_pooling_layer=False)
        self.encoder.shift = transformers.modeling_utils.nn.Linear(32, 32)

    def forward(self, **inputs):
        return (self.encoder.shift(super().forward(**inputs)[0]),)
"""
CODE_WITH_BUFFERS = """
import torch
import transformers

class RobertaModel(transformers.RobertaModel):
    def __init__(self, config):
        super().__init__(config, add_pooling_layer=False)
        self.register_buffer("scale", torch.arange(32.0), persistent=False)

    def forward(self, **inputs):
        return (super().forward(**inputs)[0] * self.scale,)
"""


@pytest.fixture(autouse=True)
def private_module_cache(tmp_path, monkeypatch):
    modules = str(tmp_path / "modules")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", modules)


def load(folder, **options):
    return Encoder.load(folder, name="zinc", **options)


def edit_config(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def drop_weights(folder, prefix):
    path = folder / "model.safetensors"
    weights = load_file(path)
    path.unlink()  # The tensors still map the old file.
    save_file({key: weights[key] for key in weights if not key.startswith(prefix)}, path)


def add_weights(folder, weights):
    path = folder / "model.safetensors"
    weights = load_file(path) | weights
    path.unlink()
    save_file(weights, path)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([5, len(VOCABULARY)], f"id {len(VOCABULARY)}, .*zinc .* of {len(VOCABULARY)} .*tokenizer"),
        ([5, -3], f"id -3, .*zinc .* of {len(VOCABULARY)} .*tokenizer"),
        ([5] * 129, "129 tokens, .*zinc takes at most 128. Set max_length: 128 on the tokenize"),
        ([], "no tokens"),
    ],
)
def test_rows_that_the_model_cannot_take(folder, row, message):
    with pytest.raises(SeqassetsError, match=message):
        load(folder).encode(*flatten([[4, 5], row]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:99"}, '"cuda:99" is not available.*device: cpu'),
        ({"device": "gpu"}, '"gpu". Set device: to cpu, cuda'),
    ],
)
def test_wrong_settings(folder, options, message):
    with pytest.raises(SeqassetsError, match=message):
        load(folder, **options)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", None, "zinc is not a model: it has no readable config.json"),
        ("config.json", "{", "zinc is not a model: it has no readable config.json"),
        ("config.json", "{}", "zinc is not a model: .* no model_type"),
        ("config.json", '{"model_type": "novel"}', "Cannot load the model zinc: .*novel"),
        ("model.safetensors", None, "Cannot load the model zinc: .*model.safetensors"),
        ("model.safetensors", "cut short", "Cannot load the model zinc: .*are complete"),
    ],
)
def test_a_missing_or_damaged_file(folder, file, content, message):
    (folder / file).unlink()
    if content:
        (folder / file).write_text(content)
    with pytest.raises(SeqassetsError, match=message):
        load(folder)


def test_a_model_of_images():
    with pytest.raises(SeqassetsError, match="ViTModel cannot encode token ids"):
        Encoder(tiny_model("vit"))


def test_a_missing_weight_is_not_made_up(folder):
    drop_weights(folder, "roberta.encoder.layer.1.output.dense.weight")
    with pytest.raises(SeqassetsError, match=r"zinc lacks 1 .* encoder.layer.1.output.dense"):
        load(folder)


def test_a_weight_of_another_shape_is_not_made_up(folder):
    edit_config(folder, vocab_size=500)
    with pytest.raises(SeqassetsError, match=r"another shape, such as embeddings\.word_embeddings"):
        load(folder)


def test_a_pickled_checkpoint_may_hold_only_weights(folder):
    rows = flatten(random_rows())
    expected = load(folder).encode(*rows)
    weights = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    torch.save(weights, folder / "pytorch_model.bin")
    np.testing.assert_allclose(load(folder).encode(*rows), expected, atol=1e-5)
    torch.save(weights | {"saved_in": folder}, folder / "pytorch_model.bin")
    with pytest.raises(SeqassetsError, match="Cannot load the model zinc: Weights only"):
        load(folder)


@pytest.mark.parametrize("model_type", ["roberta", "novel"])
def test_own_code_needs_trust(folder, model_type):
    edit_config(folder, model_type=model_type, auto_map={"AutoModel": "own.RobertaModel"})
    with pytest.raises(SeqassetsError, match=r"zinc is defined by .* trust_remote_code: true"):
        load(folder)


def test_trusted_code_is_what_runs(folder):
    rows = random_rows()
    expected = -load(folder).encode(*flatten(rows))
    (folder / "own.py").write_text(OWN_CODE)
    edit_config(folder, auto_map={"AutoModel": "own.RobertaModel"})
    assert_agrees(load(folder, trust_remote_code=True).encode(*flatten(rows)), expected)


def test_buffers_that_own_code_does_not_save_are_set(folder):
    rows = flatten(random_rows())
    expected = load(folder).encode(*rows) * np.arange(32, dtype=np.float32)
    (folder / "own.py").write_text(CODE_WITH_BUFFERS)
    edit_config(folder, auto_map={"AutoModel": "own.RobertaModel"})
    encoder = load(folder, trust_remote_code=True)
    for vectors in encoder.encode(*rows), encoder.expected(*rows):
        np.testing.assert_allclose(vectors, expected, atol=1e-3)


def test_the_reference_does_not_share_what_loading_left_to_chance(folder):
    code = CODE_WITH_BUFFERS.replace("torch.arange(32.0)", "torch.randn(32)")
    (folder / "own.py").write_text(code)
    edit_config(folder, auto_map={"AutoModel": "own.RobertaModel"})
    encoder, rows = load(folder, trust_remote_code=True), flatten(random_rows(4))
    assert worst_cosine(encoder.encode(*rows), encoder.expected(*rows)) < 0.99


def test_code_that_transformers_has_taken_in_runs_only_if_its_weights_need_it(folder):
    rows = flatten(random_rows())
    plain = load(folder).encode(*rows)
    (folder / "own.py").write_text(PORTED_CODE)
    edit_config(
        folder, auto_map={"AutoConfig": "own.RobertaConfig", "AutoModel": "own.RobertaModel"}
    )
    for trusted in False, True:
        encoder = load(folder, trust_remote_code=trusted)
        assert encoder.method == "packed"
        assert_agrees(encoder.encode(*rows), plain)
    shift = {"weight": torch.eye(32), "bias": torch.ones(32)}
    add_weights(folder, {f"roberta.encoder.shift.{name}": shift[name] for name in shift})
    with pytest.raises(SeqassetsError, match="trust_remote_code: true"):
        load(folder)
    assert_agrees(load(folder, trust_remote_code=True).encode(*rows), plain + 1)


@pytest.mark.parametrize("kind", ["relative_key", "relative_key_query", "alibi"])
def test_positions_that_the_stock_class_does_not_compute_are_refused(folder, kind):
    edit_config(folder, position_embedding_type=kind)
    with pytest.raises(SeqassetsError, match=f"position_embedding_type: {kind}, which"):
        load(folder)


def test_unused_weights_are_refused_unless_they_are_a_head_s_or_constants(folder):
    harmless = ("roberta.embeddings.position_ids", "roberta.pooler.dense.bias", "qa_outputs.bias")
    add_weights(folder, {name: torch.zeros(32) for name in harmless})
    rows = flatten(random_rows(3))
    plain = load(folder).encode(*rows)
    adapters = [f"roberta.encoder.layer.{n}.adapter.weight" for n in range(2)]
    add_weights(folder, {name: torch.ones(2) for name in adapters})
    with pytest.raises(SeqassetsError, match=r"2 weights that RobertaModel does not use") as error:
        load(folder)
    settles_it = yaml.safe_load(str(error.value).splitlines()[-1])
    assert settles_it == {"ignore_weights": ["roberta.encoder.layer.*.adapter.*"]}
    assert_agrees(load(folder, **settles_it).encode(*rows), plain)
    edit_config(folder, num_hidden_layers=1)
    with pytest.raises(SeqassetsError, match=r"such as roberta\.encoder\.layer\.1\.attention"):
        load(folder, **settles_it)


@pytest.mark.parametrize(
    ("family", "settings", "leftover"),
    [
        ("electra", {"embedding_size": 32}, "electra.embeddings_project.weight"),
        ("deberta-v2", {}, "deberta.embeddings.word_embeddings._weight"),
    ],
)
def test_the_leftovers_of_published_checkpoints_are_accepted(family, settings, leftover, tmp_path):
    model, rows = tiny_model(family, **settings), random_rows(3)
    model.save_pretrained(tmp_path)
    add_weights(tmp_path, {leftover: torch.ones(2)})
    assert_agrees(load(tmp_path).encode(*flatten(rows)), padded_vectors(model, rows))


@pytest.mark.parametrize(
    ("family", "settings"),
    [("t5", {"d_ff": 64, "d_kv": 8}), ("bart", {"decoder_layers": 1, "encoder_ffn_dim": 64})],
)
@pytest.mark.parametrize("decoder_saved", [True, False])
def test_an_encoder_decoder_gives_its_encoder(family, settings, decoder_saved, tmp_path):
    model, rows = tiny_model(family, **settings), random_rows()
    expected = padded_vectors(model.get_encoder(), rows)
    model.save_pretrained(tmp_path)
    if not decoder_saved:
        drop_weights(tmp_path, "decoder.")
    for encoder in load(tmp_path), Encoder(model):
        assert_agrees(encoder.encode(*flatten(rows)), expected)


def test_loading_is_silent_and_leaves_logging_as_it_was(folder, capfd, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    load(folder).encode(*flatten(random_rows()))
    assert capfd.readouterr() == ("", "")
    assert not caplog.text
    transformers.AutoModel.from_pretrained(folder)
    assert "Loading weights" in capfd.readouterr().err
    assert "lm_head" in caplog.text


def test_relative_positions_set_no_limit():
    encoder = Encoder(tiny_model("t5", d_ff=64, d_kv=8, max_position_embeddings=None))
    assert encoder.max_length is None
    assert np.isfinite(encoder.encode(*flatten([[5] * 600]))).all()
