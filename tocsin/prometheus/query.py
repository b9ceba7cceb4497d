"""What to ask Prometheus for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Query:
    url: str
    selectors: tuple[str, ...]
    start_ms: int
    end_ms: int  # the first moment that is left out
    external_labels: dict[str, str] | None = None  # by default, those in the server's configuration
