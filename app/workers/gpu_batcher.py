"""The process that runs the model on one GPU, and the client that workers call it through.

There is no batching timer: the requests that arrive during one run form the next batch.
"""

import logging
import selectors
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import count
from multiprocessing.connection import Client, Connection

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from app.problems import format_traceback
from app.workers.channel import ParentChannel
from app.workers.protocol import (
    DEVICE_FAULT_EXIT_STATUS,
    BatcherConfig,
    InferenceRequest,
    InferenceResponse,
    RuntimeInfo,
    StartupFailure,
)
from behrt.artifacts.artifact import Bundle
from behrt.errors import InputError, WorkerError
from behrt.inference.cuda_driver import enable_blocking_sync
from behrt.inference.packed_engine import PackedEngine, pack_journey
from behrt.inference.precisions import load_engine
from behrt.tokenization.encoded import EncodedJourney

_encode_message = msgpack.Encoder().encode
_decode_request = msgpack.Decoder(InferenceRequest).decode
_decode_response = msgpack.Decoder(InferenceResponse).decode


class RemoteEngine:
    """An engine that calls the batcher, whose socket only the server's user can access.

    It waits for each response inside the context manager that `wait_context` returns.
    """

    def __init__(
        self, address: str, wait_context: Callable[[], AbstractContextManager[None]] = nullcontext
    ) -> None:
        self._address = address
        self._wait_context = wait_context
        self._connection: Connection | None = None
        self._request_ids = count()
        self.batch_sizes: list[int] = []
        """`InferenceResponse.batch_sizes` of the last call."""

    def __call__(self, journeys: Sequence[EncodedJourney]) -> list[NDArray[np.float32]]:
        request = InferenceRequest(next(self._request_ids), list(map(pack_journey, journeys)))
        # The first attempt may use a connection to a batcher that has since been restarted.
        for _ in range(2):
            with suppress(EOFError, OSError):
                self._connection = self._connection or Client(self._address)
                self._connection.send_bytes(_encode_message(request))
                with self._wait_context():
                    content = self._connection.recv_bytes()
                response = _decode_response(content)
                if response.request_id == request.request_id:
                    self.batch_sizes = response.batch_sizes
                    logits = np.frombuffer(response.logits, np.float32)
                    return list(logits.reshape(len(journeys), -1))
            self._connection = None
        raise WorkerError("The GPU batcher process failed; retry the request")


def main() -> None:
    channel = ParentChannel()
    config: BatcherConfig = channel.receive_message()
    settings = config.settings
    if settings.device != "cpu":
        enable_blocking_sync(config.gpu_index)
    try:
        bundle = Bundle(settings.bundle_path)
        loaded = load_engine(
            bundle, settings.device, settings.precision, settings.batch_slots, config.gpu_index
        )
    except InputError as error:
        channel.send_message(StartupFailure(str(error)))
        return
    channel.send_message(RuntimeInfo(bundle.version, loaded.provider, loaded.precision))
    if not isinstance(loaded.engine, PackedEngine):
        return
    try:
        _serve_workers(loaded.engine, socket.socket(fileno=config.listener_descriptor))
    except Exception as error:
        logging.getLogger("app").error("Inference failed: %s", format_traceback(error))
        sys.exit(DEVICE_FAULT_EXIT_STATUS)


def _serve_workers(engine: PackedEngine, listener: socket.socket) -> None:
    """Run until the server closes this process's standard input."""
    selector = selectors.DefaultSelector()
    selector.register(sys.stdin, selectors.EVENT_READ)
    selector.register(listener, selectors.EVENT_READ)
    while True:
        requests: dict[Connection, InferenceRequest] = {}
        for key, _ in selector.select():
            source = key.fileobj
            if isinstance(source, Connection):
                try:
                    requests[source] = _decode_request(source.recv_bytes())
                except (EOFError, OSError):
                    selector.unregister(source)
            elif source is listener:
                selector.register(Connection(listener.accept()[0].detach()), selectors.EVENT_READ)
            else:
                return
        if requests:
            _run_requests(engine, requests)


def _run_requests(engine: PackedEngine, requests: dict[Connection, InferenceRequest]) -> None:
    journeys = [journey for request in requests.values() for journey in request.journeys]
    batches = list(engine.split_batches(journeys))
    logits = np.concatenate([engine.run_batch(batch) for batch in batches])
    batch_sizes = [len(batch) for batch in batches]
    end = 0
    for connection, request in requests.items():
        start, end = end, end + len(request.journeys)
        response = InferenceResponse(request.request_id, logits[start:end].tobytes(), batch_sizes)
        with suppress(OSError):
            connection.send_bytes(_encode_message(response))
        batch_sizes = []
