"""ASGI middleware for request ids, request metrics and the audit log. It never reads a body."""

import re
from collections.abc import Awaitable
from dataclasses import dataclass
from random import getrandbits
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.observability import logs
from app.observability.metrics import Metrics
from behrt.schema.prediction import ModelId

_CONTEXT_KEY = "behrt.context"
_REQUEST_ID_HEADER = b"x-request-id"
_UUID = re.compile(rb"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_MAX_USER_BYTES = 128


@dataclass(slots=True)
class RequestContext:
    """A request's headers, indexed once, and the audit fields that its route sets."""

    headers: dict[bytes, bytes]
    caller: str | None = None
    prediction_count: int = 0


def get_request_context(scope: Scope) -> RequestContext:
    context: RequestContext = scope[_CONTEXT_KEY]
    return context


class AuditMiddleware:
    def __init__(self, app: ASGIApp, metrics: Metrics, model: ModelId, caller_header: str) -> None:
        self._app = app
        self._metrics = metrics
        self._model = model
        self._caller_header = caller_header.lower().encode()

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        start_time = perf_counter()
        scope[_CONTEXT_KEY] = context = RequestContext(dict(scope["headers"]))
        request_id = context.headers.get(_REQUEST_ID_HEADER, b"")
        # An id that is not a UUID is arbitrary text, which could identify a patient.
        if not _UUID.fullmatch(request_id):
            request_id = b"%032x" % getrandbits(128)

        def send_audited(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (_REQUEST_ID_HEADER, request_id)]
                seconds = perf_counter() - start_time
                self._record_response(scope, message["status"], seconds, request_id)
            return send(message)

        return self._app(scope, receive, send_audited)

    def _record_response(
        self, scope: Scope, status: int, seconds: float, request_id: bytes
    ) -> None:
        route = getattr(scope.get("route"), "path", "other")
        self._metrics.get_request_counter(route, status).inc()
        self._metrics.get_latency_histogram(route).observe(seconds)
        if scope["method"] != "POST" and status != 401:
            return
        context = get_request_context(scope)
        user = context.headers.get(self._caller_header, b"")[:_MAX_USER_BYTES]
        line = logs.format_log_line(
            "info" if status < 500 else "error",
            "audit",
            request_id=request_id.decode(),
            caller=context.caller,
            user=user.decode("latin-1") or None,
            address=(scope["client"] or [None])[0],
            route=route,
            status=status,
            predictions=context.prediction_count,
            model=self._model["name"],
            version=self._model["version"],
            ms=round(seconds * 1000, 1),
        )
        logs.log_buffer.add_line(line)
