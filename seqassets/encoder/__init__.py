"""Transformer inference without padding: token ids in, one vector a row out.

Start with `encoder.Encoder`. It runs a model in one of three ways: `native`, `packed` or `stock`.
It imports torch and transformers, which takes seconds. `kept.KeptEncoder` runs the native kernels
without either, for a model that has passed its check on this kind of machine.
"""
