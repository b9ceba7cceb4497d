"""Settings, from flags, then `TOCSIN_*` variables, then `tocsin.toml`."""

import os
import tomllib
from datetime import timedelta
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from detectors.errors import TocsinError
from detectors.registry import DEFAULT_DETECTOR
from stream.formats.inputs import Input
from stream.rules import Duration, Policy, Rule, Rules

DEFAULT_CONFIG = Path("tocsin.toml")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TOCSIN_", extra="forbid", frozen=True, hide_input_in_errors=True)

    # Kafka
    bootstrap: str = "127.0.0.1:9092"
    prefix: str = Field("tocsin", pattern=r"^[A-Za-z0-9._-]+$")

    # Input
    input: list[Input] = [Input()]

    # Models
    model_store: str = "models"
    keep_models: int = Field(5, ge=2)
    refresh_every: Duration = timedelta(days=1)
    refresh_history: Duration = timedelta(days=7)
    refresh_samples: int = Field(2_000_000, ge=1000)

    # Scoring
    detector: str = DEFAULT_DETECTOR
    false_alerts_per_week: float = Field(Policy().false_alerts_per_week, gt=0, le=1000)
    reorder_wait: Duration = timedelta(seconds=2)
    expire_after: Duration = timedelta(days=7)
    max_series: int = Field(1_000_000, gt=0)
    rule: list[Rule] = []

    def rules(self) -> Rules:
        return Rules(self.rule, Policy(detector=self.detector, false_alerts_per_week=self.false_alerts_per_week))


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Flags that are None were not given."""
    config = config or (Path(os.environ["TOCSIN_CONFIG"]) if "TOCSIN_CONFIG" in os.environ else None)
    path = config or DEFAULT_CONFIG
    try:
        from_file = tomllib.loads(path.read_text("utf-8-sig")) if config or path.exists() else {}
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
            faults.append(f"{place} (from {source}): {cause}")
        raise TocsinError("bad setting: " + "; ".join(faults)) from None
    return settings
