"""One convolution block: its operation counts, its cost and the row balancers."""
