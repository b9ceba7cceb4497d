"""Scoring from Python, and what `tocsin replay` shares with it. docs/python.md is its manual."""
