"""Answering questions about a store. It knows nothing of building."""
