"""Start-up, health and shutdown of the three worker pools and the GPU batchers."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import cycle
from pathlib import Path

from app.observability.metrics import Metrics
from app.settings import Settings
from app.workers.pool import PoolName, WorkerPool
from app.workers.process import BatcherProcess, WorkerProcess
from app.workers.protocol import RuntimeInfo, WorkerConfig
from behrt.errors import InputError, WorkerError
from behrt.inference.cuda_driver import count_gpus
from behrt.inference.session import CUDA_PROVIDER, CUDA_UNAVAILABLE_MESSAGE

_LOW_PRIORITY_NICENESS = 10


class WorkerPools:
    """Batches and explanations run in low-priority pools, so they never delay single journeys."""

    def __init__(
        self,
        settings: Settings,
        bundle_version: str,
        metrics: Metrics,
        batchers: list[BatcherProcess],
        use_cuda: bool,
    ) -> None:
        self._batchers = batchers
        addresses = cycle([batcher.address for batcher in batchers] or [None])

        def create_pool(name: PoolName, worker_count: int, timeout_seconds: float) -> WorkerPool:
            workers = []
            for _ in range(worker_count):
                config = WorkerConfig(
                    settings=settings,
                    site_maps=settings.site_maps,
                    niceness=0 if name == "quick" else _LOW_PRIORITY_NICENESS,
                    loads_explainer=name == "explain",
                    batcher_address=next(addresses),
                    use_cuda=use_cuda,
                )
                workers.append(WorkerProcess(config, bundle_version, timeout_seconds))
            return WorkerPool(name, workers, metrics, uses_batcher=bool(batchers))

        timeout = settings.work_timeout_seconds
        self.quick = create_pool("quick", settings.workers, min(timeout, settings.stuck_seconds))
        self.bulk = create_pool("bulk", settings.workers, timeout)
        self.explain = create_pool("explain", 1, timeout)

    @property
    def health_error(self) -> str | None:
        """Why liveness fails, or None. The explanation worker does not affect liveness."""
        processes: list[BatcherProcess | WorkerProcess] = [
            *self._batchers,
            *self.quick.workers,
            *self.bulk.workers,
        ]
        return next(filter(None, (process.health_error for process in processes)), None)


@asynccontextmanager
async def start_worker_pools(
    settings: Settings, bundle_version: str, metrics: Metrics
) -> AsyncIterator[tuple[WorkerPools, RuntimeInfo]]:
    """Yield once the quick pool is warm. One bulk worker starts next, and the rest on demand."""
    async with AsyncExitStack() as stack:
        batchers, batcher_runtime = await _start_batchers(settings, bundle_version, stack)
        use_cuda = batcher_runtime is not None and batcher_runtime.provider == CUDA_PROVIDER
        pools = WorkerPools(settings, bundle_version, metrics, batchers, use_cuda)
        for pool in (pools.quick, pools.bulk, pools.explain):
            for worker in pool.workers:
                stack.callback(worker.kill_process)
        runtime = await _await_startups(worker.ensure_started() for worker in pools.quick.workers)
        stack.callback(asyncio.create_task(_prestart_worker(pools.bulk.workers[0])).cancel)
        yield pools, batcher_runtime or runtime


async def _start_batchers(
    settings: Settings, bundle_version: str, stack: AsyncExitStack
) -> tuple[list[BatcherProcess], RuntimeInfo | None]:
    gpu_count = 0 if settings.device == "cpu" else count_gpus()
    if settings.device == "cuda" and not gpu_count:
        raise InputError(CUDA_UNAVAILABLE_MESSAGE)
    if not (gpu_count or settings.batch_slots):
        return [], None
    socket_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="behrt-")))
    batchers = [
        BatcherProcess(settings, bundle_version, gpu_index, socket_directory)
        for gpu_index in range(max(1, min(gpu_count, settings.workers)))
    ]
    for batcher in batchers:
        stack.callback(batcher.kill_process)
    runtime = await _await_startups(batcher.start_process() for batcher in batchers)
    if runtime.provider != CUDA_PROVIDER and not settings.batch_slots:
        return [], None
    for batcher in batchers:
        stack.callback(asyncio.create_task(batcher.supervise_process(runtime)).cancel)
    return batchers, runtime


async def _await_startups(startups: Iterable[Awaitable[RuntimeInfo]]) -> RuntimeInfo:
    """Wait for all of `startups`, and return the runtime that they must have in common."""
    runtimes = set()
    for result in await asyncio.gather(*startups, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        runtimes.add(result)
    if len(runtimes) > 1:
        raise WorkerError(
            "The GPUs differ in provider or precision; select some with CUDA_VISIBLE_DEVICES"
        )
    return runtimes.pop()


async def _prestart_worker(worker: WorkerProcess) -> None:
    with suppress(WorkerError, OSError):
        await worker.ensure_started()
