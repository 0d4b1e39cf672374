"""A FIFO queue in front of worker processes. `AdmissionController` bounds it."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from operator import attrgetter
from time import perf_counter
from typing import Literal, NamedTuple

from app.observability.metrics import Metrics
from app.workers.process import WorkerProcess
from app.workers.protocol import BodyRequest, WorkerRequest, WorkerResponse
from behrt.errors import WorkerError

type PoolName = Literal["quick", "bulk", "explain"]
type DropPolicy = Callable[[float], Exception | None]
"""Maps a request's seconds in the queue to the error that drops it, or to None to run it."""

_PIPELINING_QUEUE_DEPTH = 3
_MAX_BATCH_REQUESTS = 8
_MAX_BATCH_BYTES = 2**16
_MAX_REMOTE_BATCH_BYTES = 2**19
"""For workers that call a GPU batcher, where larger batches share one round trip."""


class _QueuedRequest(NamedTuple):
    request: WorkerRequest
    future: asyncio.Future[WorkerResponse]
    get_drop_error: DropPolicy
    enqueue_time: float


class WorkerPool:
    """Sends each free worker a batch of the queued requests, without waiting for more."""

    def __init__(
        self, name: PoolName, workers: list[WorkerProcess], metrics: Metrics, uses_batcher: bool
    ) -> None:
        self.name = name
        self.workers = workers
        self._metrics = metrics
        self._max_batch_bytes = _MAX_REMOTE_BATCH_BYTES if uses_batcher else _MAX_BATCH_BYTES
        self._queue = deque[_QueuedRequest]()
        self._tasks = set[asyncio.Task[None]]()
        metrics.queue_depth.labels(name).set_function(lambda: self.queue_depth)

    @property
    def is_idle(self) -> bool:
        return not any(worker.in_flight_batch_count for worker in self.workers)

    @property
    def queue_depth(self) -> int:
        return len(self._queue)

    def submit_request(
        self, request: WorkerRequest, get_drop_error: DropPolicy, is_pipelined: bool = False
    ) -> asyncio.Future[WorkerResponse]:
        """Enqueue `request`.

        With pipelining, a worker receives its next batch before it finishes the current one, so it
        never waits for this process. The quick pool enables it under load.
        """
        future = asyncio.Future[WorkerResponse]()
        self._queue.append(_QueuedRequest(request, future, get_drop_error, perf_counter()))
        is_pipelined |= self.name == "quick" and len(self._queue) >= _PIPELINING_QUEUE_DEPTH
        worker = min(self.workers, key=attrgetter("in_flight_batch_count"))
        if worker.in_flight_batch_count < (2 if is_pipelined else 1):
            worker.in_flight_batch_count += 1
            task = asyncio.create_task(self._drain_queue(worker))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return future

    async def _drain_queue(self, worker: WorkerProcess) -> None:
        try:
            while self._queue:
                if batch := self._dequeue_batch():
                    await self._run_batch(worker, batch)
        finally:
            worker.in_flight_batch_count -= 1

    async def _run_batch(self, worker: WorkerProcess, batch: list[_QueuedRequest]) -> None:
        try:
            result = await worker.run_requests([queued.request for queued in batch])
        except (WorkerError, OSError) as error:
            for queued in batch:
                _resolve_future(queued.future, WorkerError(str(error)))
            return
        self._metrics.record_batch(result)
        responses = {response.request_id: response for response in result.responses}
        for queued in batch:
            _resolve_future(queued.future, responses[queued.request.request_id])

    def _dequeue_batch(self) -> list[_QueuedRequest]:
        """Take one worker's share of the queue, within limits that bound the batch's latency."""
        max_size = min(_MAX_BATCH_REQUESTS, math.ceil(len(self._queue) / len(self.workers)))
        batch: list[_QueuedRequest] = []
        batch_bytes = 0
        while self._queue and len(batch) < max_size:
            batch_bytes += self._estimate_size(self._queue[0].request)
            if batch and batch_bytes >= self._max_batch_bytes:
                break
            queued = self._queue.popleft()
            queue_seconds = perf_counter() - queued.enqueue_time
            self._metrics.stage_seconds["queue"].observe(queue_seconds)
            if error := queued.get_drop_error(queue_seconds):
                _resolve_future(queued.future, error)
            elif not queued.future.cancelled():
                batch.append(queued)
        return batch

    def _estimate_size(self, request: WorkerRequest) -> int:
        """Return the body's size, or a whole batch if the size does not predict the work."""
        if self.name == "quick" and isinstance(request, BodyRequest):
            return self._max_batch_bytes if request.body.is_gzipped else len(request.body.content)
        return self._max_batch_bytes


def _resolve_future(
    future: asyncio.Future[WorkerResponse], result: WorkerResponse | Exception
) -> None:
    if future.cancelled():
        return
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)
