"""The server's handles to its child processes: starting, messaging and restarting."""

import asyncio
import logging
import os
import pickle
import socket
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from pathlib import Path
from typing import Any

from app.settings import Settings
from app.workers.protocol import (
    DEVICE_FAULT_EXIT_STATUS,
    LENGTH_PREFIX,
    BatcherConfig,
    ResponseBatch,
    RuntimeInfo,
    StartupFailure,
    WorkerConfig,
    WorkerRequest,
    encode_message,
)
from behrt.errors import WorkerError

_SINGLE_THREAD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
_STARTUP_TIMEOUT_SECONDS = 300
BATCHER_MODULE = "app.workers.gpu_batcher"
_logger = logging.getLogger("app")


class ChildProcess:
    def __init__(
        self,
        module: str,
        bundle_version: str,
        config: WorkerConfig | BatcherConfig,
        inherited_descriptors: tuple[int, ...] = (),
    ) -> None:
        self._module = module
        self._bundle_version = bundle_version
        self._config = config
        self._inherited_descriptors = inherited_descriptors
        self._process: Process | None = None
        self._read_lock = asyncio.Lock()
        self._has_failed_to_start = False
        self._has_timed_out = False

    async def start_process(self) -> RuntimeInfo:
        try:
            try:
                message = await self._spawn_process()
            except WorkerError:
                # It exited without a `StartupFailure`, so it may have been killed externally.
                message = await self._spawn_process()
            if isinstance(message, RuntimeInfo) and message.version == self._bundle_version:
                return message
            self.kill_process()
            if isinstance(message, StartupFailure):
                raise WorkerError(message.message)
            raise WorkerError("The bundle has changed on disk; restart the server")
        finally:
            self._has_failed_to_start = self._process is None

    def kill_process(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
        self._process = None

    async def _spawn_process(self) -> RuntimeInfo | StartupFailure:
        # -P stops an app.py in the working directory from shadowing this package.
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-c", f"from {self._module} import main; main()"),
            stdin=PIPE,
            stdout=PIPE,
            env=os.environ | _SINGLE_THREAD_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
            limit=2**20,
            pass_fds=self._inherited_descriptors,
        )
        message: RuntimeInfo | StartupFailure = await self._exchange_messages(
            self._config, _STARTUP_TIMEOUT_SECONDS
        )
        return message

    async def _exchange_messages(self, message: object, timeout_seconds: float) -> Any:
        process, content = self._process, None
        try:
            if not (process and process.stdin and process.stdout):
                raise EOFError
            process.stdin.write(encode_message(message))
            # The lock is FIFO, so callers read responses in the order that they wrote messages.
            async with self._read_lock, asyncio.timeout(timeout_seconds):
                if process is not self._process:
                    raise EOFError
                prefix = await process.stdout.readexactly(LENGTH_PREFIX.size)
                content = await process.stdout.readexactly(*LENGTH_PREFIX.unpack(prefix))
        except TimeoutError:
            self._has_timed_out = True
            raise WorkerError(f"Worker did not respond within {timeout_seconds:g} s") from None
        except (EOFError, OSError, RuntimeError):
            raise WorkerError("Worker process exited") from None
        finally:
            # An unread response would be delivered to the next caller.
            if content is None and process is self._process:
                self.kill_process()
        return pickle.loads(content)


class WorkerProcess(ChildProcess):
    """A worker that starts on first use and restarts on the next use after it exits."""

    def __init__(self, config: WorkerConfig, bundle_version: str, timeout_seconds: float) -> None:
        super().__init__("app.workers.worker", bundle_version, config)
        self._timeout_seconds = timeout_seconds
        self._is_low_priority = config.niceness > 0
        self._start_lock = asyncio.Lock()
        self._runtime: RuntimeInfo | None = None
        self.in_flight_batch_count = 0

    @property
    def health_error(self) -> str | None:
        if self._has_failed_to_start:
            return "a worker could not be restarted"
        # A low-priority worker can time out merely because the host is busy.
        if self._has_timed_out and not self._is_low_priority:
            return f"a worker did not respond within stuck_seconds={self._timeout_seconds:g}"
        return None

    async def ensure_started(self) -> RuntimeInfo:
        async with self._start_lock:
            if not (self._runtime and self._process and self._process.returncode is None):
                if self._runtime:
                    _logger.warning("Restarting a worker process that has exited")
                self._runtime = await self.start_process()
            return self._runtime

    async def run_requests(self, requests: list[WorkerRequest]) -> ResponseBatch:
        await self.ensure_started()
        batch: ResponseBatch = await self._exchange_messages(requests, self._timeout_seconds)
        return batch


class BatcherProcess(ChildProcess):
    """A GPU batcher. The server owns its socket, so workers block while it is restarted."""

    def __init__(
        self, settings: Settings, bundle_version: str, gpu_index: int, socket_directory: Path
    ) -> None:
        self.address = str(socket_directory / str(gpu_index))
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.address)
        self._listener.listen()
        descriptor = self._listener.fileno()
        config = BatcherConfig(settings, gpu_index, descriptor)
        super().__init__(BATCHER_MODULE, bundle_version, config, (descriptor,))
        self.health_error: str | None = None

    async def supervise_process(self, expected_runtime: RuntimeInfo) -> None:
        """Restart the process whenever it exits, until a restart fails."""
        while self._process:
            if await self._process.wait() == DEVICE_FAULT_EXIT_STATUS:
                self.health_error = "the model failed on its device"
            _logger.warning("Restarting the GPU batcher process, which has exited")
            with suppress(WorkerError, OSError):
                if await self.start_process() != expected_runtime:
                    self.kill_process()
        self.health_error = self.health_error or "the GPU batcher process could not be restarted"
        self._listener.close()
