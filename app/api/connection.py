"""Per-connection limits that uvicorn lacks: head size, and read and write timeouts."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.api.admission import AdmissionController

_MAX_HEAD_BYTES = 2**16
_HEAD_TOO_LARGE_BODY = b"The request head exceeds %d bytes." % _MAX_HEAD_BYTES
_HEAD_TOO_LARGE_RESPONSE = (
    b"HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain; charset=utf-8\r\n"
    b"content-length: %d\r\nconnection: close\r\n\r\n%b"
) % (len(_HEAD_TOO_LARGE_BODY), _HEAD_TOO_LARGE_BODY)
_CLOSE_TIMEOUT_SECONDS = 1
_CONNECTION_KEY = "behrt.connection"


def get_connection(scope: Scope) -> "LimitedConnection":
    connection: LimitedConnection = scope["state"][_CONNECTION_KEY]
    return connection


class LimitedConnection(HttpToolsProtocol):
    """Overrides only asyncio's and httptools' callbacks, and reads none of uvicorn's state."""

    def __init__(
        self,
        admission: AdmissionController,
        open_connections: set["LimitedConnection"],
        **uvicorn_arguments: Any,
    ) -> None:
        # uvicorn copies `app_state` to the ASGI state of each request on this connection.
        uvicorn_arguments["app_state"] = {_CONNECTION_KEY: self}
        super().__init__(**uvicorn_arguments)
        self._admission = admission
        self._open_connections = open_connections
        self._non_body_bytes = 0
        self._has_parsed_body = False
        self._is_write_paused = False
        # Each start time is None unless the server is waiting for the client in that phase.
        self._read_start_time: float | None = time.monotonic()
        self._write_start_time: float | None = None
        self._close_start_time: float | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._client_transport: asyncio.Transport = transport
        if self._admission.can_accept_connection(len(self._open_connections)):
            self._open_connections.add(self)
        else:
            transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._open_connections.discard(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        # Blank lines between requests reach no parser callback, but must also time out.
        self._read_start_time = self._read_start_time or time.monotonic()
        self._has_parsed_body = False
        super().data_received(data)
        self._non_body_bytes = 0 if self._has_parsed_body else self._non_body_bytes + len(data)
        if self._non_body_bytes > _MAX_HEAD_BYTES and not self._client_transport.is_closing():
            self._client_transport.write(_HEAD_TOO_LARGE_RESPONSE)
            self._client_transport.close()

    def on_message_begin(self) -> None:
        self._read_start_time = time.monotonic()
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._has_parsed_body = True
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._has_parsed_body = True
        self._read_start_time = None
        super().on_message_complete()

    def pause_writing(self) -> None:
        self._is_write_paused = True
        super().pause_writing()

    def resume_writing(self) -> None:
        self._is_write_paused = False
        self._write_start_time = None
        super().resume_writing()

    def is_disconnected(self) -> bool:
        return self._client_transport.is_closing()

    def abort_if_stalled(self, timeout_seconds: float) -> None:
        """Abort if the client has blocked a read, a write or the close. Call it periodically."""
        now, transport = time.monotonic(), self._client_transport
        if self._is_write_paused or transport.get_write_buffer_size():
            self._write_start_time = self._write_start_time or now
        else:
            self._write_start_time = None
            # A TLS close otherwise waits 30 seconds for an idle client's close_notify.
            if transport.is_closing():
                self._close_start_time = self._close_start_time or now
        timers = (
            (self._read_start_time, timeout_seconds),
            (self._write_start_time, timeout_seconds),
            (self._close_start_time, _CLOSE_TIMEOUT_SECONDS),
        )
        if any(start_time and now - start_time > timeout for start_time, timeout in timers):
            transport.abort()


class DrainBodyMiddleware:
    """Discards the unread part of a request body before it completes the response.

    Closing a socket with unread data resets the connection, and the client would lose an early
    response such as a 401. The connection's read timeout bounds the wait.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_unread_body = True

        async def receive_event() -> Message:
            nonlocal has_unread_body
            event = await receive()
            has_unread_body = event.get("more_body", False)
            return event

        async def drain_and_complete(message: Message) -> None:
            await send({**message, "more_body": True})
            while has_unread_body:
                await receive_event()
            await send({"type": "http.response.body"})

        def send_event(message: Message) -> Awaitable[None]:
            is_last = message["type"] == "http.response.body" and not message.get("more_body")
            return drain_and_complete(message) if is_last and has_unread_body else send(message)

        await self._app(scope, receive_event, send_event)
