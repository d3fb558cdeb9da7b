"""Latency models, devices and clusters."""
