"""The plan, its schedule, the simulator and the search."""
