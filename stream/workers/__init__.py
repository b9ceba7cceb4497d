"""Worker processes, which hold the networks."""
