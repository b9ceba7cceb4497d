"""Talking to Kafka: clients, topics, record batches, and the formats of the internal topics."""
