"""Fitting, judging and promoting models."""
