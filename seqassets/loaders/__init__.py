"""Batches for training and inference. They read the store, and know nothing of building."""

from seqassets.loaders.loader import Loader

__all__ = ["Loader"]
