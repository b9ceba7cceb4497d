"""OTLP/HTTP, in protobuf and JSON."""

from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import web
from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse

from stream.formats.base import Faults
from stream.formats.columns import BAD_DATA
from stream.formats.inputs import Input
from stream.formats.otlp import Otlp
from stream.formats.otlp_proto import MANY_MESSAGES, MAX_MESSAGES
from stream.formats.protobuf import declare
from tocsin.receiving.limits import Refusal, too_large
from tocsin.receiving.protocol import Content, Protocol, unsupported

PROTOBUF, JSON = "application/x-protobuf", "application/json"
Status = declare(Status="int32 code = 1; string message = 2")["Status"]  # google.rpc's


class OtlpHttp(Protocol):
    name, path, encodings = "otlp", "/v1/metrics", ("identity", "gzip")

    def __init__(self) -> None:
        self._decoder = Otlp(Input(format="otlp"))

    def variant(self, request: web.Request) -> str:
        if request.content_type not in (PROTOBUF, JSON):
            raise unsupported("Content-Type", request.headers.get("Content-Type", ""), (PROTOBUF, JSON))
        return request.content_type

    def read(self, body: bytes, variant: str) -> Content:
        faults: Faults = []
        payloads = [] if not body or (variant == JSON and _is_empty(body)) else [body]
        rows = self._decoder.rows(payloads, [variant == JSON] * len(payloads), faults)
        if (0, MANY_MESSAGES) in faults:
            raise too_large(f"{MAX_MESSAGES:,} points, metrics and other parts")
        content = Content.of(rows, faults, "ns")
        if content.bad and not len(content.samples):
            raise Refusal(HTTPStatus.BAD_REQUEST, content.bad[0].reason)
        return content

    def answer(self, request: web.Request, content: Content) -> web.Response:
        response = ExportMetricsServiceResponse()
        if content.bad:
            response.partial_success.rejected_data_points = len(content.bad)
            response.partial_success.error_message = content.complaint
        return _encoded(request, response, HTTPStatus.OK)

    def refuse(self, request: web.Request, refusal: Refusal) -> web.Response:
        return _encoded(request, Status(message=str(refusal)), refusal.status)


def _is_empty(body: bytes) -> bool:
    """A valid request. An object with other keys and no metrics is some other format, which must not pass for taken."""
    try:
        return b'"resourceMetrics"' not in body and not msgspec.json.decode(body, type=dict[str, msgspec.Raw])
    except BAD_DATA:
        return False


def _encoded(request: web.Request, message: Any, status: int) -> web.Response:
    if request.content_type == JSON:
        return web.Response(status=status, body=MessageToJson(message, indent=None).encode(), content_type=JSON)
    return web.Response(status=status, body=message.SerializeToString(), content_type=PROTOBUF)
