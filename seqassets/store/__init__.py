"""The store on disk: immutable shards, and the versions that list them."""
