"""The command line, the demo and the local broker."""
