"""Placements, their lowering to steps, what those cost, and the plan file."""
