"""From a baseline and a forecast to how unusual a sample is. `terms` lists the kinds of evidence."""
