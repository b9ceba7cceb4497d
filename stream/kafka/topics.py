"""The topics of a deployment: their names, and creating those that are missing."""

import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import NamedTuple, Self

from kafka.errors import TopicAlreadyExistsError, for_code

from detectors.errors import TocsinError
from stream.formats.inputs import Input
from stream.formats.registry import RECEIVED
from stream.kafka import clients
from stream.rules import milliseconds
from stream.settings import Settings

DEFAULT_REPLICATION = 3
_AT_MOST_256_MB = {"retention.bytes": str(224 << 20), "segment.bytes": str(32 << 20)}


class Topics(NamedTuple):
    samples: str
    checkpoints: str
    scores: str
    alerts: str
    rejected: str
    layout: str
    pulses: str
    incidents: str
    members: str
    excerpts: str
    control: str
    replies: str

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(*(f"{settings.prefix}.{name}" for name in cls._fields))


class ReceiverTopics(NamedTuple):
    """Only deployments with `tocsin receive` have these. It creates them."""

    received: str
    metadata: str

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(*(f"{settings.prefix}.{name}" for name in cls._fields))


def named_inputs(settings: Settings) -> list[str]:
    return [topic for source in settings.input if source.pattern is None for topic in source.topics]


def match_inputs(settings: Settings, existing: Iterable[str]) -> dict[str, Input]:
    """The input that each topic belongs to: one that names it, else the first whose pattern matches."""
    matched: dict[str, Input] = {}
    received, metadata = ReceiverTopics.of(settings)
    for topic in sorted(set(existing) - {*Topics.of(settings), metadata}):
        named = [source for source in settings.input if source.pattern is None and topic in source.topics]
        fitting = [source for source in settings.input if source.pattern and re.fullmatch(source.pattern, topic)]
        if topic == received:
            matched[topic] = Input.model_construct(topics=(topic,), format=RECEIVED)
        elif named or (fitting and not topic.startswith("_")):  # Kafka and its tools keep their own topics under "_"
            matched[topic] = (named or fitting)[0]
    return matched


def _kept_for(duration: timedelta) -> dict[str, str]:
    return {"cleanup.policy": "delete", "retention.ms": str(milliseconds(duration)), "retention.bytes": "-1"}


def own_configs(settings: Settings) -> dict[str, dict[str, str]]:
    topics = Topics.of(settings)
    return {
        topics.samples: _kept_for(max(settings.refresh_history, timedelta(days=7)) + timedelta(days=1)),
        # tocsin deletes each checkpoint when a newer one is committed; small segments let the disk follow.
        topics.checkpoints: _kept_for(timedelta(days=30)) | {"segment.bytes": str(64 << 20)},
        topics.scores: _kept_for(timedelta(days=1)),
        topics.alerts: _kept_for(timedelta(days=90)),
        topics.rejected: _kept_for(timedelta(days=7)),
        topics.layout: {"cleanup.policy": "compact"},
        topics.control: _kept_for(timedelta(milliseconds=-1)),  # for ever
        topics.replies: _kept_for(timedelta(days=1)),
        topics.pulses: _kept_for(timedelta(days=7)),
        topics.incidents: _kept_for(timedelta(days=90)),
        topics.members: _kept_for(timedelta(days=90)) | _AT_MOST_256_MB,
        topics.excerpts: _kept_for(timedelta(days=90)) | _AT_MOST_256_MB,
    }


def ensure_topics(settings: Settings, configs: Mapping[str, Mapping[str, str]]) -> dict[str, int]:
    """Create those of these topics that are missing, and return how many partitions each has."""
    topics = Topics.of(settings)
    with clients.admin(settings) as admin:
        existing = set(admin.list_topics())
        if missing := [topic for topic in configs if topic not in existing]:
            brokers = len(admin.describe_cluster()["brokers"])
            replication = settings.replication_factor or min(DEFAULT_REPLICATION, brokers)
            single = {topics.alerts, topics.rejected, topics.layout, topics.pulses, topics.incidents}
            single |= {topics.members, topics.excerpts, topics.control, topics.replies}
            wanted = {
                topic: {
                    "num_partitions": 1 if topic in single else settings.partitions,
                    "replication_factor": replication,
                    # Otherwise one replica alone could acknowledge a write, and take it to its grave.
                    "configs": {**configs[topic], **({"min.insync.replicas": "2"} if replication >= 3 else {})},
                }
                for topic in missing
            }
            for result in admin.create_topics(wanted, raise_errors=False)["topics"]:
                if result["error_code"] not in (0, TopicAlreadyExistsError.errno):
                    cause = result["error_message"] or for_code(result["error_code"]).__name__
                    raise TocsinError(
                        f"cannot create topic {result['name']}: {cause.rstrip('.')}. An administrator may create it."
                    )
            admin.wait_for_topics(missing, timeout_ms=60_000)
        return {topic["name"]: len(topic["partitions"]) for topic in admin.describe_topics(list(configs))}
