"""Alert events made to order, and a webhook that records what it is sent."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from stream.encode import Encoder
from stream.engine import alerts
from stream.kafka.wire import now_ms
from stream.routes import Route
from stream.rules import Policy

MINUTE_MS = 60_000
EVERYTHING = Route(name="webhook", webhook_url="unused")


def fired(name, minutes_ago=0, labels=None, kind="anomaly"):
    at_ms = now_ms() - int(minutes_ago * MINUTE_MS)
    return alerts.fire(
        name, labels or {}, kind, at_ms, Policy(), fired_at=at_ms, peak_score=2.0, summary=f"{name} is odd"
    )


def ended(alert):
    return alerts.resolve(alert, alert.started_at + 1, "recovered")


def publish(deployment, *events):
    deployment.send(list(map(Encoder().event, events)), topic=deployment.topics.alerts, partition=0)


@contextmanager
def webhook():
    """`answer(body)` gives the status, sent with `headers`. `accepted` got 200; `requests` are the headers of all."""
    hook = SimpleNamespace(answer=lambda body: 200, accepted=[], requests=[], headers={})
    hook.heard = lambda: [(alert["name"], alert["state"]) for body in hook.accepted for alert in body["alerts"]]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            hook.requests.append(self.headers)
            if (status := hook.answer(body)) == 200:
                hook.accepted.append(body)
            self.send_response(status)
            for header in hook.headers.items():
                self.send_header(*header)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        hook.url = f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield hook
        finally:
            server.shutdown()
