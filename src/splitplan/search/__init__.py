"""Finding a layout, and explaining it."""
