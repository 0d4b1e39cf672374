"""The uvicorn server: TLS, connection timeouts and graceful shutdown."""

import asyncio
import logging
import resource
import socket
import ssl
from contextlib import suppress
from functools import partial
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp

from app.api.admission import AdmissionController
from app.api.connection import DrainBodyMiddleware, LimitedConnection
from app.settings import Settings
from behrt.errors import InputError

_LAME_DUCK_SECONDS = 0.3
_TIMEOUT_GRACE_SECONDS = 1
"""Lets the dispatcher send its 408 before the connection is aborted."""
_RESERVED_DESCRIPTORS = 1024
_logger = logging.getLogger("app")


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, settings: Settings, admission: AdmissionController) -> None:
        self._settings = settings
        self._admission = admission
        self._open_connections: set[LimitedConnection] = set()
        config = uvicorn.Config(
            DrainBodyMiddleware(app),
            settings.host,
            settings.port,
            http=cast(Any, partial(LimitedConnection, admission, self._open_connections)),
            ws="none",
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            # An access log contains URLs, and callers put patient ids in URLs.
            access_log=False,
            log_config=None,
            # Above a proxy's typical 60 seconds, so that it never reuses a closing connection.
            timeout_keep_alive=75,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            ssl_keyfile_password="",
        )
        try:
            config.load()
        except ssl.SSLError:
            raise InputError(
                f"{settings.tls_cert} and {settings.tls_key} are not a PEM certificate and its "
                "unencrypted private key"
            ) from None
        super().__init__(config)

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        _raise_open_file_limit(self._settings.max_connections + _RESERVED_DESCRIPTORS)
        timeout_task = asyncio.create_task(self._abort_stalled_connections())
        try:
            await super().serve(sockets)
        finally:
            timeout_task.cancel()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        host, port, *_ = self.servers[0].sockets[0].getsockname()
        scheme = "https" if self._settings.tls_cert else "http"
        _logger.info("Listening on %s://%s:%d", scheme, f"[{host}]" if ":" in host else host, port)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._admission.is_draining = True
        _logger.info("Shutting down after the in-flight requests complete")
        await asyncio.sleep(self._settings.drain_seconds)
        # uvicorn closes the port after the lame-duck period, which would reset late connections.
        for server in self.servers:
            server.close()
        if self._open_connections:
            self.config.timeout_lame_duck = _LAME_DUCK_SECONDS  # type: ignore[assignment]
        await super().shutdown(sockets)

    async def _abort_stalled_connections(self) -> None:
        timeout_seconds = self._settings.body_timeout_seconds + _TIMEOUT_GRACE_SECONDS
        while True:
            await asyncio.sleep(1)
            for connection in list(self._open_connections):
                connection.abort_if_stalled(timeout_seconds)


def _raise_open_file_limit(required_count: int) -> None:
    """With the default limit of 1,024, connections would leave no descriptor for a new worker."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    new_limit = min(max(soft_limit, required_count), hard_limit)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))
