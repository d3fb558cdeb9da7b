"""Launch ranks over MPI, and execute each device's steps."""
