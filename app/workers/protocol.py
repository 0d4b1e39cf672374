"""Every message between the server's processes.

Most are pickled. That is safe because only the server and its children can open the pipes.
"""

import pickle
import struct
from typing import NamedTuple

from msgspec import Struct

from app.settings import Settings
from behrt.explain.options import ExplanationOptions
from behrt.inference.packed_engine import PackedJourney
from behrt.terminology.catalog import SiteMaps

LENGTH_PREFIX = struct.Struct("!Q")
DEVICE_FAULT_EXIT_STATUS = 70
LARGE_BODY_BYTES = 2**21
"""Larger bodies go to the bulk pool. A journey of this size takes a worker about 50 ms."""


def encode_message(message: object) -> bytes:
    content = pickle.dumps(message)
    return LENGTH_PREFIX.pack(len(content)) + content


# Start-up: the server sends a configuration, and receives `RuntimeInfo` or `StartupFailure`.


class WorkerConfig(Struct, frozen=True):
    settings: Settings
    site_maps: SiteMaps
    niceness: int
    loads_explainer: bool
    batcher_address: str | None
    """The GPU batcher's socket, or None if the worker runs the model itself."""
    use_cuda: bool


class BatcherConfig(Struct, frozen=True):
    settings: Settings
    gpu_index: int
    listener_descriptor: int


class RuntimeInfo(NamedTuple):
    version: str
    provider: str
    precision: str


class StartupFailure(Struct, frozen=True):
    message: str


# Server to worker: a list of requests.


class WorkerRequest(Struct, frozen=True):
    request_id: int
    """Unique within a batch, unlike the `X-Request-ID` header, which a client can choose."""


class RequestBody(Struct, frozen=True):
    content: bytes
    is_gzipped: bool
    max_bytes: int
    """The limit after decompression."""


class BodyRequest(WorkerRequest, frozen=True):
    body: RequestBody


class PredictRequest(BodyRequest, frozen=True):
    explanation_options: ExplanationOptions | None = None


class BatchRequest(BodyRequest, frozen=True):
    explanation_options: ExplanationOptions | None = None


class ConvertRequest(BodyRequest, frozen=True):
    as_of: str = ""


class FhirRequest(BodyRequest, frozen=True):
    as_of: str = ""
    returns_reasons_context: bool = False


class HookRequest(BodyRequest, frozen=True):
    hook: str
    returns_reasons_context: bool = False


class ReasonsRequest(WorkerRequest, frozen=True):
    """Repeats a `FhirRequest` or `HookRequest` with explanations."""

    reasons_context: bytes
    deadline: float
    """On `time.monotonic`, which all processes of a host share."""


# Worker to server: a `ResponseBatch` with one response per request.


class WorkerResponse(Struct, frozen=True):
    request_id: int


class SuccessResponse(WorkerResponse, frozen=True):
    content: bytes
    prediction_count: int
    reasons_context: bytes = b""
    """The parsed request, for a `ReasonsRequest`. It is opaque to the HTTP process."""


class ErrorResponse(WorkerResponse, frozen=True):
    status: int
    content: bytes


class RerouteResponse(WorkerResponse, frozen=True):
    """The request is too slow for the quick pool and must be resubmitted to the bulk pool."""


class SplitResponse(WorkerResponse, frozen=True):
    """The batch must be resubmitted as these smaller JSON arrays."""

    parts: list[bytes]


class ResponseBatch(Struct, frozen=True):
    responses: list[WorkerResponse]
    stage_seconds: dict[str, float]
    batch_sizes: list[int]
    drift_counts: dict[tuple[str, str, int], int]


# Between a worker and the GPU batcher. These are MessagePack, which is faster to decode.


class InferenceRequest(Struct, frozen=True, array_like=True):
    request_id: int
    journeys: list[PackedJourney]


class InferenceResponse(Struct, frozen=True, array_like=True):
    request_id: int
    logits: bytes
    """float32 [journeys, intervals]."""
    batch_sizes: list[int]
    """Sent to only one of the workers that shared the batches, so that each is counted once."""
