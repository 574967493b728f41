"""The store on disk: immutable shards, and the versions that list them.

`records` defines the format, `layout` says where things lie, and `versions` publishes.
"""
