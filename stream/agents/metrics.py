"""What /metrics shows. docs/failures.md lists them."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)
_SIZES = (1, 10, 100, 1000, 3000, 10_000, 30_000, 100_000)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(f"tocsin_{name}", help, labels, registry=registry)

        def gauge(name: str, help: str, *labels: str) -> Gauge:
            return Gauge(f"tocsin_{name}", help, labels, registry=registry)

        def histogram(name: str, help: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"tocsin_{name}", help, buckets=buckets, registry=registry)

        self.received = counter("samples_received", "Samples decoded from input records.", "topic")
        self.scored = counter("samples_scored", "Samples scored, not counting those replayed in recovery.")
        self.rejected = counter("rejected", "Events written to the rejected topic.", "cause")
        self.alerts = counter("alerts", "Alert events published.", "kind", "state")
        self.incidents = counter("incidents", "Incident events published.", "state")
        self.written = counter("written_bytes", "Bytes that Kafka has acknowledged.", "topic")
        self.skipped = counter("expired_records", "Records that Kafka deleted before they were read.", "topic")
        self.checkpoints = counter("checkpoints", "Checkpoints written.")
        self.checkpoint_cpu = counter("checkpoint_cpu_seconds", "CPU time spent packing checkpoints.")
        self.checkpoints_lost = counter("checkpoints_lost", "Recoveries that found their checkpoint gone or damaged.")
        self.workers_replaced = counter("workers_replaced", "Workers that died or froze.")
        self.restarts = counter("stall_restarts", "Times that the instance restarted its work after a stall.")
        self.latency = histogram("latency_seconds", "From routing a batch to Kafka acknowledging its scores.", _SECONDS)
        self.batch_size = histogram("batch_values", "Values in each call of an engine.", _SIZES)
        self.recovery = histogram("recovery_seconds", "Time to take over one partition.", _SECONDS)
        self.ready = gauge("ready", "1 when /readyz passes.")
        self.open_incidents = gauge("open_incidents", "Incidents that are open, on the instance that tracks them.")
        self.stalled = gauge("stalled_partitions", "Partitions in which input waits and makes no progress.")
        self.unreadable = gauge("unreadable_topics", "Input topics that this user may not read.")
        self.lag = gauge("lag_records", "Records not yet dealt with, of partitions owned here.", "topic", "partition")
        self.lag_seconds = gauge("lag_seconds", "Age of the oldest input that waits to be routed or scored here.")
        self.series = gauge("series", "Series known here.")
        self.series_limit = gauge("series_limit", "The most series that the partitions owned here will take.")
        self.warming_up = gauge("series_warming_up", "Series that are still warming up.")
        self.quarantined = gauge("series_set_aside", "Series left unscored because their batches fail.")
        self.held = gauge("held_values", "Values held back to restore their order.")
        self.workers = gauge("workers", "Workers that are running.", "detector")
        self.models = gauge("model_info", "1 for each model that scores a group here.", "group", "model")
        self.refused_models = gauge("models_refused", "Live models that could not be loaded.")
        for cause in ("malformed", "late", "conflict", "future", "limit", "failed"):
            self.rejected.labels(cause)
