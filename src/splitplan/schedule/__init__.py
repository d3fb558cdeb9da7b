"""Steps, the manifest and the store: all that a board needs to know."""
