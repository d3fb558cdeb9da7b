"""Tensor files, for `compare`, `verify` and `run` alike."""
