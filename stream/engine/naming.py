"""What the names of metrics and labels say, by the conventions of Prometheus, OpenTelemetry and Telegraf."""

import re
from functools import lru_cache

_GAUGE_WORDS = frozenset(
    {"used", "usage", "inuse", "free", "avail", "available", "size", "level", "percent", "pct", "ratio"}
    | {"memory", "mem", "heap", "rss", "disk", "depth", "lag", "backlog", "queue", "pending", "open", "fds"}
    | {"threads", "goroutines", "temperature", "temp", "celsius"}
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CLOCK = re.compile(
    r"(?:^|_)(?:timestamp|uptime|sysuptime|last_seen|(?:boot|start|creation|last_gc|last_success)_time)"
    r"(?:_(?:s|seconds|ms|millis|milliseconds|ns))?$|^node_time_seconds$"
)
# `thread_count` is a gauge, and nothing that one sample holds tells it from a histogram's count. A unit before the
# suffix does. CloudWatch's exporters put the statistic there, and their sums are of one period each.
_MEASURED = re.compile(r"(?!aws_).*[_.](?:(?:milli|micro|nano)?seconds|ms|bytes|duration|latency)")
_INSTANCE_IDS = ("service.instance.id", "service_instance_id")
_OF_ONE_RUN = frozenset(
    {"service_instance_id", "process_pid", "process_parent_pid", "process_creation_time", "container_id", "k8s_pod_uid"}
)
_RANDOM = re.compile(r"[0-9a-fA-F]{8}")


@lru_cache(16_384)
def is_clock_or_constant(metric: str) -> bool:
    """A timestamp, an uptime, or a 1 that only carries labels."""
    return metric.endswith("_info") or bool(_CLOCK.search(re.sub(r"[\W_]+", "_", metric.lower())))


@lru_cache(16_384)
def is_counter(metric: str) -> bool | None:
    """None if the name does not say."""
    if metric.endswith("_total"):
        return True
    return None if _GAUGE_WORDS.isdisjoint(word.lower() for word in _WORD.findall(metric)) else False


def is_histogram(base: str) -> bool:
    """Whether this with `_count` or `_sum` after it is a part of one."""
    return bool(_MEASURED.fullmatch(base))


def labels_of_one_run(labels: dict[str, str]) -> set[str]:
    """Those that an OpenTelemetry service has anew at each start. An id that someone has chosen is none of them."""
    if not any(_RANDOM.search(labels[label]) for label in _INSTANCE_IDS if label in labels):
        return set()
    return {label for label in labels if label.replace(".", "_") in _OF_ONE_RUN}
