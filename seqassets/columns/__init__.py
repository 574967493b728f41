"""What columns of tokens, cells, words and music mean, and operations on them in Arrow.

Nothing here knows of the store or of stages, so both can use it. `tokens` is the place to start.
"""
