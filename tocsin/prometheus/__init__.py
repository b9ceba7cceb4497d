"""Prometheus as a source of history, and as a place to keep scores."""
