import pytest

from stream.settings import Settings
from tocsin.ui.guard import is_from_own_page, is_own_name, may_act

SHARED = {"ui_url": "https://tocsin.example/page/"}
COMPOSE = {"ui_host": "0.0.0.0", "ui_url": "http://localhost:8090/", "ui_actions": True}
HERE, PROXIED = {"Host": "127.0.0.1:8090"}, {"Host": "127.0.0.1:8090", "X-Forwarded-For": "192.0.2.7"}


@pytest.mark.parametrize(
    ("host", "is_own"),
    [
        *[(host, True) for host in ("localhost", "LOCALHOST:80", "127.0.0.1:8090", "[::1]:8090", "tocsin.example")],
        *[(host, False) for host in ("", "localhost.example", "127.0.0.1.example:8090", "[", "localhost:x")],
    ],
)
def test_own_names(host, is_own):
    assert is_own_name({"Host": host}, Settings(**SHARED)) == is_own


@pytest.mark.parametrize(
    ("settings", "headers", "may"),
    [
        ({}, HERE, True),
        ({"ui_host": "::1"}, {"Host": "[::1]:8090"}, True),
        ({}, PROXIED, False),
        ({}, {"Host": "192.0.2.1"}, False),
        ({"ui_host": "0.0.0.0"}, HERE, False),
        ({"ui_host": ""}, HERE, False),
        (SHARED, HERE, False),
        ({"ui_url": "http://localhost:8090"}, HERE, False),
        ({"ui_actions": False}, HERE, False),
        (SHARED | {"ui_actions": True}, PROXIED, True),
        (COMPOSE, {"Host": "localhost:8090"}, True),
        (COMPOSE, PROXIED, False),
        (COMPOSE, {"Host": "192.0.2.1:8090"}, False),
    ],
)
def test_who_may_act(settings, headers, may):
    assert may_act(headers, Settings(**settings)) == may


@pytest.mark.parametrize(
    ("settings", "headers", "is_own"),
    [
        ({}, {"Origin": "http://127.0.0.1:8090", "Sec-Fetch-Site": "same-origin"}, True),
        (SHARED, {"Origin": "https://tocsin.example"}, True),
        ({}, {"Origin": "https://tocsin.example"}, False),
        ({}, {"Origin": "http://127.0.0.1:8091"}, False),
        ({}, {"Origin": "http://127.0.0.1:8090", "Sec-Fetch-Site": "same-site"}, False),
        ({}, {"Origin": "null"}, False),
        ({}, {}, False),
    ],
)
def test_which_pages_may_send_an_action(settings, headers, is_own):
    assert is_from_own_page(HERE | headers, Settings(**settings)) == is_own
