"""Read tensors, measure their distance, and diagnose a mismatch."""
