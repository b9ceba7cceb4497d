"""Ordering, thresholds and alerts. No I/O and no clock: time arrives in the records."""
