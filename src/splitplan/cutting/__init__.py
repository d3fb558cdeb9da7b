"""Shards, `export` and `verify`."""
