"""Settings, from flags, then `TOCSIN_*` variables, then `tocsin.toml`."""

import os
import re
import tomllib
from datetime import timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, FilePath, HttpUrl, SecretStr, TypeAdapter, ValidationError, field_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from detectors.errors import TocsinError
from detectors.registry import DEFAULT_DETECTOR
from stream.formats.inputs import Input
from stream.packs import PackName, pack_rules
from stream.routes import Route
from stream.rules import Duration, Policy, Rule, Rules

DEFAULT_CONFIG = Path("tocsin.toml")
DEFAULT_MAX_SERIES = 250_000
RULE_SETTINGS = "detector", "false_alerts_per_week", "packs", "rule"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TOCSIN_", extra="forbid", frozen=True, hide_input_in_errors=True)

    # Kafka
    bootstrap: str = "127.0.0.1:9092"
    prefix: str = Field("tocsin", pattern=r"^[A-Za-z0-9._-]+$", max_length=200)
    partitions: int = Field(4, ge=1, le=1000)  # of each topic that tocsin creates
    replication_factor: int | None = Field(None, ge=1)  # by default 3, or every broker if there are fewer
    session_timeout: Duration = Field(timedelta(seconds=15), ge=timedelta(seconds=2), le=timedelta(minutes=30))

    # Kafka's security
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    sasl_token_url: SecretStr | None = None
    sasl_token_file: FilePath | None = None
    sasl_scope: str | None = None
    sasl_extensions: dict[str, str] | None = None
    aws_region: str | None = Field(None, pattern=r"^[a-z0-9-]+$")
    tls_ca_file: FilePath | None = None
    tls_cert_file: FilePath | None = None
    tls_key_file: FilePath | None = None
    tls_key_password: SecretStr | None = None

    # Input
    input: list[Input] = [Input()]

    # The receiver
    receive_host: str = "127.0.0.1"
    receive_port: int = Field(9201, ge=0, le=65535)
    receive_token: SecretStr | None = Field(None, min_length=1)
    receive_tls_cert_file: FilePath | None = None
    receive_tls_key_file: FilePath | None = None

    # Output
    output_format: Literal["json", "msgpack"] = "json"
    publish_scores: Literal["all", "anomalous"] = "all"

    # An instance
    http_host: str = "127.0.0.1"
    http_port: int = Field(8080, ge=0, le=65535)
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    batch_wait: Duration = Field(timedelta(milliseconds=100), le=timedelta(seconds=1))
    device: Literal["auto", "cpu", "cuda"] = "auto"
    workers: int | None = Field(None, ge=1, le=256)  # per detector; by default one, or one per GPU
    worker_timeout: Duration = Field(timedelta(seconds=30), ge=timedelta(seconds=1))
    stall_timeout: Duration = Field(timedelta(seconds=30), ge=timedelta(seconds=2))
    checkpoint_every: Duration = timedelta(minutes=1)

    # Models
    model_store: str = "models"
    model_poll: Duration = Field(timedelta(seconds=5), ge=timedelta(milliseconds=100), le=timedelta(minutes=5))
    keep_models: int = Field(5, ge=2)
    refresh_every: Duration = timedelta(days=1)
    refresh_history: Duration = timedelta(days=7)
    refresh_samples: int = Field(2_000_000, ge=1000)

    # The web page
    ui_host: str = "127.0.0.1"
    ui_port: int = Field(8090, ge=0, le=65535)
    ui_url: HttpUrl | None = None  # where people reach it
    ui_actions: bool | None = None  # by default, only on loopback and without `ui_url`

    # Delivery. A URL may hold a secret.
    deliver: Literal["incidents", "alerts"] = "incidents"
    alertmanager_url: SecretStr | None = None  # or several, with commas between them
    webhook_url: SecretStr | None = None
    slack_url: SecretStr | None = None
    pagerduty_key: SecretStr | None = None
    pagerduty_url: HttpUrl = HttpUrl("https://events.pagerduty.com/v2/enqueue")
    route: list[Route] = []
    webhook_wait: Duration = Field(timedelta(seconds=5), le=timedelta(minutes=5))
    notify_max_age: Duration = Field(timedelta(minutes=15), ge=timedelta(minutes=1))

    # Prometheus: reading its history, and writing scores to it
    prometheus_password: SecretStr | None = None
    prometheus_token: SecretStr | None = None
    prometheus_headers: dict[str, SecretStr] | None = None
    prometheus_ca_file: FilePath | None = None
    export_url: SecretStr | None = None
    export_token: SecretStr | None = None
    export_headers: dict[str, SecretStr] | None = None
    export_ca_file: FilePath | None = None
    export_names: list[str] | None = None
    export_labels: dict[str, str] | None = None
    export_max_channels: int = Field(10_000, gt=0)

    # Scoring
    detector: str = DEFAULT_DETECTOR
    false_alerts_per_week: float = Field(Policy.model_fields["false_alerts_per_week"].default, gt=0, le=1000)
    false_pages_per_week: float = Field(1, gt=0, le=1000)
    reorder_wait: Duration = timedelta(seconds=2)
    expire_after: Duration = timedelta(days=7)
    max_series: int = Field(DEFAULT_MAX_SERIES, gt=0)
    max_channels: int | None = Field(None, gt=0)
    packs: list[PackName] = []
    rule: list[Rule] = []

    @field_validator("bootstrap")
    @classmethod
    def _is_addresses(cls, bootstrap: str) -> str:
        for server in bootstrap.split(","):
            address = re.fullmatch(r"\s*(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?\s*", server)
            if not address or not 0 < int(address[1] or 9092) < 65536:
                raise ValueError("expected HOST:PORT, or several with commas between them")
        return bootstrap

    def check_security(self) -> None:
        """Credentials that the protocol would not use mean a connection less safe than its owner thinks."""
        sasl, tls = self.security_protocol.startswith("SASL"), self.security_protocol.endswith("SSL")
        mechanism, token_source = self.sasl_mechanism, self.sasl_token_url or self.sasl_token_file
        if mechanism == "AWS_MSK_IAM" and self.security_protocol != "SASL_SSL":
            raise TocsinError("sasl_mechanism AWS_MSK_IAM needs security_protocol SASL_SSL")
        if mechanism == "OAUTHBEARER" and not (sasl and bool(self.sasl_token_url) != bool(self.sasl_token_file)):
            raise TocsinError(
                "sasl_mechanism OAUTHBEARER needs security_protocol SASL_SSL or SASL_PLAINTEXT,"
                " and one of sasl_token_url and sasl_token_file"
            )
        if mechanism != "OAUTHBEARER" and token_source:
            raise TocsinError("sasl_token_url and sasl_token_file need sasl_mechanism OAUTHBEARER")
        needs_password = sasl and mechanism != "AWS_MSK_IAM" and not self.sasl_token_file
        if needs_password and not (self.sasl_username and self.sasl_password):
            raise TocsinError(f"security_protocol {self.security_protocol} needs sasl_username and sasl_password")
        if not sasl and (self.sasl_username or self.sasl_password):
            raise TocsinError("sasl_username and sasl_password need security_protocol SASL_SSL or SASL_PLAINTEXT")
        if not tls and (self.tls_ca_file or self.tls_cert_file):
            raise TocsinError("tls_ca_file and tls_cert_file need security_protocol SSL or SASL_SSL")
        if self.tls_key_file and not self.tls_cert_file:
            raise TocsinError("tls_key_file needs tls_cert_file")

    @property
    def channel_limit(self) -> int:
        return self.max_channels or max(self.max_series, DEFAULT_MAX_SERIES)

    def rule_document(self) -> dict[str, Any]:
        """The settings that make up the rules, as plain values that `with_rules` takes."""
        return {key: getattr(self, key) for key in RULE_SETTINGS} | {"rule": list(map(plain_rule, self.rule))}

    def with_rules(self, document: dict[str, Any]) -> Settings:
        """Rules that cannot be used, such as a later release's, are a TocsinError."""
        kinds: dict[str, Any] = {key: Settings.model_fields[key].annotation for key in RULE_SETTINGS}
        try:
            changed = self.model_copy(
                update={key: TypeAdapter(kinds[key]).validate_python(value) for key, value in document.items()}
            )
            changed.rules()
        except (KeyError, ValidationError) as error:
            raise TocsinError(f"these rules cannot be used: {error}") from None
        return changed

    def rules(self) -> Rules:
        defaults = Policy(detector=self.detector, false_alerts_per_week=self.false_alerts_per_week)
        return Rules([*pack_rules(self.packs), *self.rule], defaults)


def plain_rule(rule: Rule) -> dict[str, Any]:
    return rule.model_dump(mode="json", exclude_unset=True, by_alias=True)


_TABLES: dict[object, type[BaseModel]] = {"rule": Rule, "input": Input, "route": Route}


def config_path(config: Path | None) -> Path:
    return config or Path(os.environ.get("TOCSIN_CONFIG", DEFAULT_CONFIG))


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Flags that are None were not given."""
    path, is_named = config_path(config), config or "TOCSIN_CONFIG" in os.environ
    try:
        from_file = tomllib.loads(path.read_text("utf-8-sig")) if is_named or path.exists() else {}
    except (OSError, ValueError) as error:
        raise TocsinError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    given = {key: value for key, value in flags.items() if value is not None}
    try:
        from_environment = EnvSettingsSource(Settings)()
        settings = Settings(**{**from_file, **from_environment, **given})
        settings.rules()
    except SettingsError as error:
        raise TocsinError(f"bad TOCSIN_ variable: {error}") from None
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            key = fault["loc"][0] if fault["loc"] else ""
            source = "a flag" if key in given else f"TOCSIN_{key}".upper() if key in from_environment else path
            place = " ".join(f"#{part + 1}" if isinstance(part, int) else part for part in fault["loc"])
            cause = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "extra_forbidden":
                known = _TABLES.get(key, Settings).model_fields
                cause += "".join(
                    f"; did you mean {near}?" for near in get_close_matches(str(fault["loc"][-1]), known, 1)
                )
            faults.append(f"{place} (from {source}): {cause}")
        raise TocsinError("bad setting: " + "; ".join(faults)) from None
    return settings
