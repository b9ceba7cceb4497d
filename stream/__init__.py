"""The path of a sample: decoding, ordering, scoring and alerting, live or from a file."""
