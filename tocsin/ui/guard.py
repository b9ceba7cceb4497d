"""Who may read the page, and who may act on it. It has no login, so much rests on where a request comes from."""

import ipaddress
from collections.abc import Mapping

from yarl import URL

from stream.settings import Settings

_PROXY_HEADERS = ("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP")


def _host(headers: Mapping[str, str]) -> str:
    try:
        return (URL.build(scheme="http", authority=headers.get("Host", "")).raw_host or "").lower()
    except ValueError:
        return ""


def _address(host: str | None) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address((host or "").strip("[]"))
    except ValueError:
        return None


def _is_loopback(host: str | None) -> bool:
    return host == "localhost" or bool((address := _address(host)) and address.is_loopback)


def is_own_name(headers: Mapping[str, str], settings: Settings) -> bool:
    """Another site can point a name of its own at this address, and so read the page. It cannot do so with a number."""
    names = "localhost", settings.ui_host.lower(), settings.ui_url and settings.ui_url.host
    return bool(host := _host(headers)) and (host in names or _address(host) is not None)


def may_act(headers: Mapping[str, str], settings: Settings) -> bool:
    """A page that is meant for this machine stays read-only for whoever reaches it from another."""
    is_local = _is_loopback(_host(headers)) and not any(name in headers for name in _PROXY_HEADERS)
    if settings.ui_actions is None:
        return is_local and _is_loopback(settings.ui_host.lower()) and not settings.ui_url
    return settings.ui_actions and (is_local or not (settings.ui_url and _is_loopback(settings.ui_url.host)))


def is_from_own_page(headers: Mapping[str, str], settings: Settings) -> bool:
    """Browsers name the page that sends a POST, and no page can change that."""
    host = headers.get("Host", "").lower()
    origins = {f"http://{host}", f"https://{host}"}
    origins |= {str(URL(str(settings.ui_url)).origin())} if settings.ui_url else set()
    return headers.get("Origin") in origins and headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
