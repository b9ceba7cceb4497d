"""Files in and out: one reader for every kind of metrics file, and the writers of scores and alerts."""
