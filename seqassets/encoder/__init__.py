"""Transformer inference without padding: token ids in, one vector a row out."""

from seqassets.encoder.encoder import Encoder

__all__ = ["Encoder"]
