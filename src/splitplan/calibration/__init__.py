"""Timing probes, and fitting latency models to them."""
