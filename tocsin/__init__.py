"""The command line, the demo, the local broker, the web page and the delivery of alerts."""
