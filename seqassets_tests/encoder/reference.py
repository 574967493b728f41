"""The plain way to embed, which the encoder must agree with."""

import numpy as np
import torch

from seqassets_tests.tiny_models import VOCABULARY

COSINE_BOUNDS = {"float32": 0.99999, "bfloat16": 0.999, "float16": 0.999}


def random_rows(count=40, longest=24):
    """Rows of ids with repeated lengths. Some hold the pad id."""
    random = np.random.default_rng(0)
    lengths = random.integers(1, longest + 1, count)
    return [random.integers(0, len(VOCABULARY), length).tolist() for length in lengths]


def flatten(rows):
    return np.concatenate(rows).astype(np.int32), np.cumsum([0, *map(len, rows)])


@torch.no_grad()
def padded_vectors(model, rows, pooling="mean", layer=None):
    lengths = torch.tensor([len(row) for row in rows])
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
    mask = torch.arange(ids.shape[1]) < lengths[:, None]
    found = model(input_ids=ids, attention_mask=mask.long(), output_hidden_states=layer is not None)
    hidden = found.last_hidden_state if layer is None else found.hidden_states[layer]
    return {
        "mean": (hidden * mask[..., None]).sum(1) / lengths[:, None],
        "cls": hidden[:, 0],
        "last": hidden[torch.arange(len(rows)), lengths - 1],
    }[pooling].numpy()


def cosines(left, right):
    left, right = left.astype(np.float64), right.astype(np.float64)
    return (left * right).sum(1) / np.linalg.norm(left, axis=1) / np.linalg.norm(right, axis=1)


def assert_agrees(vectors, expected, precision="float32"):
    assert vectors.dtype == np.float32
    assert vectors.shape == expected.shape
    assert cosines(vectors, expected).min() >= COSINE_BOUNDS[precision]
    if precision == "float32":
        np.testing.assert_allclose(vectors, expected, rtol=2e-5, atol=2e-5)
    # A model's vectors can all be alike, so each must also be nearest to its own reference.
    distances = np.linalg.norm(vectors[:, None] - expected[None], axis=2)
    np.testing.assert_allclose(expected[distances.argmin(1)], expected, atol=1e-5)
