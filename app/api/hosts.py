"""Validation of the `Host` header.

With DNS rebinding, a web page reaches a loopback server under the page's own host name.
"""

from collections.abc import Awaitable
from functools import lru_cache

from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.errors import make_problem_response
from app.host_names import is_loopback, parse_host
from app.observability.audit import get_request_context
from app.problems import make_problem
from app.settings import Settings

_PROBE_PATHS = ("/healthz", "/readyz")
_MISDIRECTED_RESPONSE = make_problem_response(
    make_problem(421, "The Host header does not name this server; add it to --allowed-hosts")
)


def restrict_hosts(app: ASGIApp, settings: Settings) -> ASGIApp:
    """Return `app` behind a `Host` check, or unchanged if `settings` allow every host."""
    if settings.is_authenticated and not settings.allowed_hosts:
        return app
    allowed_hosts = set(settings.allowed_hosts)
    if settings.public_url:
        allowed_hosts.add(parse_host(settings.public_url.host or ""))

    @lru_cache(maxsize=64)
    def is_allowed(header: bytes, socket_address: str) -> bool:
        try:
            host = parse_host(header.decode("latin-1"))
        except ValueError:
            return False
        # Prometheus scrapes a pod by its IP address, which no setting can list in advance.
        return is_loopback(host) or host in allowed_hosts or host == socket_address

    def check_host(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        # HTTP/1.0 clients may omit the header. Browsers never do.
        header = get_request_context(scope).headers.get(b"host", b"localhost")
        if is_allowed(header, scope["server"][0]) or scope["path"] in _PROBE_PATHS:
            return app(scope, receive, send)
        return _MISDIRECTED_RESPONSE(scope, receive, send)

    return check_host
