from functools import partial

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification

from seqassets import SeqassetsError
from seqassets.encoder import hardware
from seqassets.encoder.base import BaseEncoder
from seqassets_tests import tiny_models
from seqassets_tests.encoder.reference import random_rows

LABELS = {0: "acid", 1: "base", 2: "salt"}


def save_classifier(lab, family="bert", **settings):
    make = tiny_models.tiny_esm if family == "esm" else partial(tiny_models.tiny_model, family)
    model = make(auto=AutoModelForSequenceClassification, **{"id2label": LABELS} | settings)
    model.save_pretrained(lab.folder / "model")
    return model


def classify(lab, rows, model="model", **settings):
    lab.write_rows("a.jsonl", [{"input_ids": row} for row in rows])
    lab.define("a.jsonl", classes={"use": "classify", "model": model, **settings}).build()
    return lab.asset("classes").arrow().to_pydict()


@torch.no_grad()
def logits(model, rows):
    return torch.cat([model(torch.tensor([row]), use_cache=False).logits for row in rows])


@pytest.mark.parametrize(
    ("family", "settings", "is_fast"),
    [
        ("bert", {"hidden_act": "relu"}, True),
        ("roberta", {}, True),
        ("distilbert", {"hidden_dim": 64}, True),
        ("esm", {}, True),
        ("electra", {}, False),
        ("gpt2", {"pad_token_id": None}, False),
    ],
)
def test_the_best_class_and_its_probability(lab, family, settings, is_fast):
    model, rows = save_classifier(lab, family, **settings), random_rows(30, 8)
    found = classify(lab, rows)
    scores, classes = logits(model, rows).softmax(1).max(1)
    assert found["label"] == [LABELS[number] for number in classes.tolist()]
    np.testing.assert_allclose(found["score"], scores, atol=1e-5)
    manifest = lab.version("classes").shards[0].manifest
    assert manifest.measures["worst_score_error"] < 1e-5
    assert ("own code" not in manifest.notes[0]) == is_fast


@pytest.mark.parametrize(
    ("settings", "score"),
    [
        ({"id2label": {0: "logp"}}, lambda found: found[:, 0]),
        ({"problem_type": "multi_label_classification"}, lambda found: found.sigmoid().amax(1)),
    ],
)
def test_a_regression_and_independent_labels(lab, settings, score):
    model, rows = save_classifier(lab, **settings), random_rows(8)
    found = classify(lab, rows, output="predicted_")
    assert list(found) == ["input_ids", "predicted_label", "predicted_score"]
    np.testing.assert_allclose(found["predicted_score"], score(logits(model, rows)), atol=1e-5)


def test_equal_and_earlier_rows_are_not_run_again(lab):
    save_classifier(lab, initializer_range=1.0)
    rows = [[5 + n, 6] for n in range(20)]
    first = classify(lab, rows + rows[:3])
    assert len(set(first["label"])) > 1
    assert lab.version("classes").counts == {"encoded": 20}
    second = classify(lab, [[9], *rows + rows[:3]])
    assert lab.version("classes").counts == {"encoded": 1}
    assert {name: values[1:] for name, values in second.items()} == first


def test_a_named_label_gets_its_own_probability_and_never_that_of_an_earlier_build(lab):
    names = {0: "acid", 1: "base", 2: "acid", 3: "7"}
    model, rows = save_classifier(lab, initializer_range=1.0, id2label=names), random_rows(12, 8)
    scores = logits(model, rows).softmax(1)
    classify(lab, rows[1:])
    for label, classes in [("acid", [0, 2]), (7, [3]), ("base", [1])]:
        found = classify(lab, rows[1:], label=label)
        assert list(found) == ["input_ids", "score"]
        np.testing.assert_allclose(found["score"], scores[1:, classes].sum(1), atol=1e-4)
    np.testing.assert_allclose(classify(lab, rows, label="base")["score"], scores[:, 1], atol=1e-4)
    assert lab.version("classes").counts == {"encoded": 1}
    with pytest.raises(SeqassetsError, match=r'no label "bases"\. Did you mean "base"'):
        classify(lab, rows, label="bases")


def test_a_model_without_a_trained_head_is_refused(lab, tiny_model):
    with pytest.raises(SeqassetsError, match=r"such as classifier\..*trained to classify"):
        classify(lab, [[5]], tiny_model("roberta"))


def test_several_regression_values_are_refused(lab):
    save_classifier(lab, problem_type="regression")
    with pytest.raises(SeqassetsError, match="predicts 3 values"):
        classify(lab, [[5]])


def test_a_wrong_class_fails_even_with_the_right_score(lab, monkeypatch):
    save_classifier(lab, initializer_range=1.0)
    encode = BaseEncoder.encode
    monkeypatch.setattr(BaseEncoder, "encode", lambda *a, **o: np.roll(encode(*a, **o), 1, axis=1))
    with pytest.raises(SeqassetsError, match="gave a score that is off"):
        classify(lab, random_rows(8))


def test_scores_that_bfloat16_gets_wrong_are_computed_in_float32(lab, monkeypatch):
    monkeypatch.setattr(hardware, "choose_precision", lambda floor, device: floor)
    model, rows = save_classifier(lab, id2label={0: "logp"}), random_rows(8)
    # The value is a small difference between large numbers.
    model.classifier.weight.data *= 1e4
    model.classifier.bias.data -= logits(model, rows[:1])[0]
    model.save_pretrained(lab.folder / "model")
    found = classify(lab, rows[:1], precision="bfloat16")
    np.testing.assert_allclose(found["score"], [0], atol=0.02)
    assert "float32 took its place" in lab.version("classes").shards[0].manifest.notes[-1]


def test_the_input_s_labels_are_not_replaced_unasked(lab):
    save_classifier(lab)
    lab.write_rows("a.jsonl", [{"input_ids": [5, 6], "label": "known"}])
    stage = {"use": "classify", "model": "model"}
    with pytest.raises(SeqassetsError, match="output: predicted_"):
        lab.define("a.jsonl", classes=stage).build()
    lab.define("a.jsonl", classes=stage | {"output": "predicted_"}).build()
    assert lab.column("classes", "label") == ["known"]
