"""Working out which shards an asset should have, and which are due. Start with `planner`."""
