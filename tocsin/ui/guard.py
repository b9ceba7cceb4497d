"""Who may read the page. It has no login, so this keeps out only other sites' pages."""

import ipaddress

from yarl import URL

from stream.settings import Settings


def is_own_name(host_header: str, settings: Settings) -> bool:
    """Another site can point a name of its own at this address, and so read the page. It cannot do so with a number."""
    try:
        host = URL.build(scheme="http", authority=host_header).raw_host or ""
        if host.lower() in ("localhost", settings.ui_host.lower(), settings.ui_url and settings.ui_url.host):
            return True
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
