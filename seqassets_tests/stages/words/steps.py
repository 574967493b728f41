"""Stages that the tests of the word pipeline share."""

import numpy as np

WORDS = {"use": "split_words", "column": "text", "splitter": "whitespace"}
VOCAB = {"use": "vocab", "min_count": 1}
TOKENS = {"use": "encode_words", "vocab": "vocab"}


def packed(mode, length):
    return {"use": "pack", "mode": mode, "length": length}


def matrix(lab, stage, column="input_ids", split="train"):
    return np.array(lab.column(stage, column, split), "<i4")
