"""Loading a network: its nodes, shapes and constants. It knows nothing of cuts."""
