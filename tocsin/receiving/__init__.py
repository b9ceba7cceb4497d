"""`tocsin receive`: Prometheus remote write and OTLP over HTTP, into Kafka."""
