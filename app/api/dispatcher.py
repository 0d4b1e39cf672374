"""From an authenticated HTTP request to a response: admit, read the body, submit to a pool."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import count
from typing import Any

from fastapi import HTTPException, Request, Response
from msgspec.structs import replace
from starlette.requests import ClientDisconnect

from app.api.admission import AdmissionController, OverloadError
from app.api.connection import get_connection
from app.api.errors import RETRY_HEADERS, make_problem_response
from app.observability.audit import get_request_context
from app.observability.metrics import Metrics
from app.problems import PROBLEM_MEDIA_TYPE, check_content_size, make_problem
from app.settings import Settings
from app.workers.pool import WorkerPool
from app.workers.protocol import (
    LARGE_BODY_BYTES,
    BatchRequest,
    BodyRequest,
    ErrorResponse,
    FhirRequest,
    HookRequest,
    PredictRequest,
    ReasonsRequest,
    RequestBody,
    RerouteResponse,
    SplitResponse,
    SuccessResponse,
    WorkerRequest,
    WorkerResponse,
)
from app.workers.supervisor import WorkerPools
from behrt.errors import FieldError, WorkerError
from behrt.explain.options import ExplanationOptions, parse_explanation_options
from behrt.tasks.definitions import Tasks

FHIR_MEDIA_TYPE = "application/fhir+json"
_CLIENT_CLOSED_STATUS = 499
_READ_PAUSE_BYTES = 2**16
"""uvicorn stops reading from a socket once it has buffered this much of a body."""
# Built once, because under overload most responses are this one.
_OVERLOAD_RESPONSE = make_problem_response(
    make_problem(429, "The server is overloaded; retry the request"), RETRY_HEADERS
)
type _DisconnectCheck = Callable[[], bool]


def check_query_parameters(request: Request, allowed_names: Collection[str] = ()) -> None:
    if any(name not in allowed_names for name in request.query_params):
        raise HTTPException(422, "The query has a parameter that this route does not accept")


class RequestDispatcher:
    def __init__(
        self,
        settings: Settings,
        pools: WorkerPools,
        admission: AdmissionController,
        metrics: Metrics,
        tasks: Tasks,
    ) -> None:
        self.settings = settings
        self.pools = pools
        self.admission = admission
        self.metrics = metrics
        self._tasks = tasks
        self._request_ids = count()

    def parse_explanation_query(self, request: Request) -> ExplanationOptions | None:
        if not request.scope["query_string"]:
            return None
        check_query_parameters(request, ("explain", "attention"))
        query = request.query_params
        attention = query.get("attention", "false").lower()
        if attention not in ("true", "false"):
            raise FieldError.for_field("attention", "Should be true or false")
        return parse_explanation_options(query.getlist("explain"), attention == "true", self._tasks)

    async def dispatch_request(
        self, request: Request, message_type: type[BodyRequest], **fields: Any
    ) -> Response:
        """Send the body to a worker as a `message_type` that also has `fields`."""
        context, settings = get_request_context(request.scope), self.settings
        encoding = context.headers.get(b"content-encoding", b"identity").strip().lower()
        if encoding not in (b"identity", b"gzip"):
            raise HTTPException(415, "Content-Encoding must be gzip or identity")
        is_journey = message_type is PredictRequest
        max_bytes = settings.max_journey_bytes if is_journey else settings.max_batch_bytes
        declared_size = int(context.headers.get(b"content-length", 0))
        check_content_size(declared_size, max_bytes)
        is_explained = fields.get("explanation_options") is not None

        content = b""
        try:
            # Checked before the body is buffered, so that a rejection is cheap.
            pool = self._select_pool(message_type, declared_size, is_explained)
            self.admission.check_queue_capacity(pool)
            content = await self._read_body(request, max_bytes)
            body = RequestBody(content, encoding == b"gzip", max_bytes)
            message = message_type(next(self._request_ids), body, **fields)
            if len(content) > _READ_PAUSE_BYTES:
                # A pending `receive` resumes reading, so that a disconnect is noticed. It returns
                # when the response is complete.
                _pending_receive = asyncio.ensure_future(request.receive())  # noqa: RUF006
            is_disconnected = get_connection(request.scope).is_disconnected
            pool = self._select_pool(message_type, len(content), is_explained)
            response = await self._run_request(message, pool, is_disconnected)
        except OverloadError:
            return _OVERLOAD_RESPONSE
        except ClientDisconnect:
            return Response(status_code=_CLIENT_CLOSED_STATUS)
        except WorkerError as error:
            logging.getLogger("app").error("Request not scored: %s", error)
            raise HTTPException(503, "A worker failed; retry the request", RETRY_HEADERS) from None
        finally:
            self.admission.release_bytes(len(content))

        if isinstance(response, ErrorResponse):
            headers = RETRY_HEADERS if response.status == 503 else None
            return Response(response.content, response.status, headers, PROBLEM_MEDIA_TYPE)
        assert isinstance(response, SuccessResponse)
        context.prediction_count = response.prediction_count
        media_type = FHIR_MEDIA_TYPE if message_type is FhirRequest else "application/json"
        return Response(response.content, media_type=media_type)

    def _select_pool(
        self, message_type: type[BodyRequest], size: int, is_explained: bool
    ) -> WorkerPool:
        if is_explained:
            return self.pools.explain
        if message_type is BatchRequest or size > LARGE_BODY_BYTES:
            return self.pools.bulk
        return self.pools.quick

    async def _read_body(self, request: Request, max_bytes: int) -> bytes:
        """Return the body. The caller must release its size with `release_bytes`."""
        chunks: list[bytes] = []
        size, start_time, has_more = 0, time.perf_counter(), True
        try:
            async with asyncio.timeout(self.settings.body_timeout_seconds):
                while has_more:
                    event = await request.receive()
                    if event["type"] == "http.disconnect":
                        raise ClientDisconnect
                    chunk, has_more = event.get("body", b""), event.get("more_body", False)
                    check_content_size(size + len(chunk), max_bytes)
                    self.admission.reserve_bytes(len(chunk), size + len(chunk), max_bytes)
                    size += len(chunk)
                    chunks.append(chunk)
        except BaseException as error:
            self.admission.release_bytes(size)
            if isinstance(error, TimeoutError):
                timeout = self.settings.body_timeout_seconds
                detail = f"The body did not arrive within body_timeout_seconds={timeout:g}"
                raise HTTPException(408, detail, {"Connection": "close"}) from None
            raise
        self.metrics.stage_seconds["receive"].observe(time.perf_counter() - start_time)
        return b"".join(chunks)

    async def _run_request(
        self, message: BodyRequest, pool: WorkerPool, is_disconnected: _DisconnectCheck
    ) -> WorkerResponse:
        """Submit `message` and any follow-up requests. Return a success or an error."""
        reasons_deadline = 0.0
        if isinstance(message, FhirRequest | HookRequest) and self._can_add_reasons():
            reasons_deadline = time.monotonic() + self.settings.reasons_seconds
            message = replace(message, returns_reasons_context=True)
        response = await self._submit_request(message, pool, is_disconnected)
        if isinstance(response, RerouteResponse):
            response = await self._submit_request(message, self.pools.bulk, is_disconnected)
        if isinstance(response, SplitResponse):
            return await self._run_batch_parts(message, response.parts, is_disconnected)
        if reasons_deadline and isinstance(response, SuccessResponse) and self._can_add_reasons():
            return await self._add_reasons(response, reasons_deadline, is_disconnected)
        return response

    def _submit_request(
        self,
        message: WorkerRequest,
        pool: WorkerPool,
        is_disconnected: _DisconnectCheck,
        is_batch_part: bool = False,
    ) -> asyncio.Future[WorkerResponse]:
        def get_drop_error(queue_seconds: float) -> Exception | None:
            if is_disconnected():
                return ClientDisconnect()
            return self.admission.get_queue_timeout_error(pool, queue_seconds)

        # The parts of a batch were admitted with the batch.
        if not is_batch_part:
            self.admission.check_queue_capacity(pool)
        return pool.submit_request(message, get_drop_error, is_pipelined=is_batch_part)

    def _can_add_reasons(self) -> bool:
        return self.settings.reasons_seconds > 0 and self.pools.explain.is_idle

    async def _add_reasons(
        self, response: SuccessResponse, deadline: float, is_disconnected: _DisconnectCheck
    ) -> SuccessResponse:
        """Return `response` with reasons if they are ready by `deadline`, and else unchanged."""
        timeout = deadline - time.monotonic()
        # The worker's deadline is earlier, so that a partial result still arrives in time.
        worker_deadline = deadline - timeout / 5
        message = ReasonsRequest(response.request_id, response.reasons_context, worker_deadline)
        with suppress(TimeoutError, WorkerError, OverloadError):
            future = self._submit_request(message, self.pools.explain, is_disconnected)
            explained = await asyncio.wait_for(future, timeout)
            if isinstance(explained, SuccessResponse):
                return explained
        return response

    async def _run_batch_parts(
        self, message: BodyRequest, parts: list[bytes], is_disconnected: _DisconnectCheck
    ) -> WorkerResponse:
        """Score `parts` on all bulk workers, a few at a time so that other batches interleave."""
        pool, pending_parts = self.pools.bulk, enumerate(parts)
        responses: dict[int, WorkerResponse] = {}

        async def submit_parts() -> None:
            for index, part in pending_parts:
                body = RequestBody(part, False, message.body.max_bytes)
                responses[index] = await self._submit_request(
                    BatchRequest(next(self._request_ids), body),
                    pool,
                    is_disconnected,
                    is_batch_part=True,
                )

        tasks = [asyncio.create_task(submit_parts()) for _ in range(2 * len(pool.workers))]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        array_items, prediction_count = [], 0
        for _, response in sorted(responses.items()):
            if not isinstance(response, SuccessResponse):
                return response
            array_items.append(response.content[1:-1])
            prediction_count += response.prediction_count
        content = b"[%b]" % b",".join(array_items)
        return SuccessResponse(message.request_id, content, prediction_count)
