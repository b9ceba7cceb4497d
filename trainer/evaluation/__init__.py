"""Accuracy on labelled series. docs/evaluate.md defines each measure."""
