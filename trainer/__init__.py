"""Fitting, calibrating, judging and promoting models."""
