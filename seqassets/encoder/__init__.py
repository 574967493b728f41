"""Transformer inference without padding: token ids in, one vector a row out.

Start with `encoder.Encoder`. It runs a model in one of three ways: `native`, `packed` or `stock`.
All but `batches` and `accuracy` import torch, which takes seconds.
"""
