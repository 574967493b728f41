"""Answering questions about a store. It knows nothing of building.

`connection` serves SQL, `tracing` serves `trace`, and `describe` serves `show` and the UI.
"""
