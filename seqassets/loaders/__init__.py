"""Batches for training and inference. They read the store, and know nothing of building."""

from seqassets.loaders.diffusion import diffusion_batches
from seqassets.loaders.loader import Loader
from seqassets.loaders.sample_library import SampleLibrary

__all__ = ["Loader", "SampleLibrary", "diffusion_batches"]
