"""The web page, and the report that `tocsin replay` writes."""
