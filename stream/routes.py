"""The `[[route]]` tables: who is told of what."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

from stream.events import SEVERITIES, Severity


class Route(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    name: str = Field(pattern=r"^[A-Za-z0-9._-]+$", max_length=40)  # of its consumer group, after the prefix
    webhook_url: SecretStr | None = None
    slack_url: SecretStr | None = None
    pagerduty_key: SecretStr | None = None
    severity: Severity = "info"  # the least
    labels: dict[str, str] = {}

    @model_validator(mode="after")
    def _has_one_receiver(self) -> Route:
        if sum(map(bool, (self.webhook_url, self.slack_url, self.pagerduty_key))) != 1:
            raise ValueError("a route needs one of `webhook_url`, `slack_url` and `pagerduty_key`")
        return self

    def takes(self, severity: Severity, labels: Mapping[str, str]) -> bool:
        return SEVERITIES.index(severity) >= SEVERITIES.index(self.severity) and all(
            label in labels and fnmatchcase(labels[label], pattern) for label, pattern in self.labels.items()
        )
