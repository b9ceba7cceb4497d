"""Telling a running deployment what you know."""
