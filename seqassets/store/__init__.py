"""The store on disk: immutable shards, and the versions that list them.

`records` defines the format, `layout` says where things lie, `integrity` checks files before
they are used, and `versions` publishes.
"""
