"""The log lines of long-running commands."""

import sys

import structlog


def configure_logs(format: str, level: str = "info") -> None:
    """To standard error. Values are quoted, so a series' name cannot forge a line."""
    console = structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), repr_native_str=True, pad_event_to=0)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer() if format == "json" else console,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
