"""The Python API, the command line, the demo, the local broker, the web page and the delivery of alerts."""

lazy from detectors.errors import TocsinError
lazy from tocsin.api.result import Result
lazy from tocsin.api.scorer import Scorer, score

__all__ = ["Result", "Scorer", "TocsinError", "score"]
