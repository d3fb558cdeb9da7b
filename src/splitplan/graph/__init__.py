"""Load a network, give each operator its row rule and cost, and cut shards."""
