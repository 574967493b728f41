"""Stages that make token ids and bring them to one length: `tokenize` and `pack`."""
