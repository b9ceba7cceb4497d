"""Models that say what a series should look like, and the file they are kept in."""
