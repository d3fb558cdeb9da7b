"""Operator records, their sources, and the fitting of latency models."""
