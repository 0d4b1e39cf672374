"""Run a server as a process group on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import httpx

REPOSITORY_ROOT = Path(__file__).parents[1]
PORT_PLACEHOLDER = "{port}"
_STARTUP_TIMEOUT_SECONDS = 180


class ServerCommand(NamedTuple):
    module: str
    arguments: Sequence[object]
    """Paths must be absolute. `PORT_PLACEHOLDER` is replaced by a free port."""
    source_directory: Path = REPOSITORY_ROOT


class ServerProcess(NamedTuple):
    base_url: str
    pid: int
    startup_seconds: float

    def create_client(self) -> httpx.Client:
        return httpx.Client(base_url=self.base_url, trust_env=False, timeout=300)

    @contextmanager
    def resume_temporarily(self) -> Iterator[None]:
        """Suspend the server after the block, so that its polling uses no CPU during other runs."""
        os.killpg(self.pid, signal.SIGCONT)
        yield
        os.killpg(self.pid, signal.SIGSTOP)


def build_app_command(
    bundle_path: Path, *arguments: object, source_directory: Path = REPOSITORY_ROOT
) -> ServerCommand:
    arguments = ("--model", bundle_path.resolve(), "--port", PORT_PLACEHOLDER, *arguments)
    return ServerCommand("app", arguments, source_directory)


@contextmanager
def run_server(command: ServerCommand) -> Iterator[ServerProcess]:
    """Yield the server once it has scored the example journey, and kill it afterwards."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    arguments = [str(port if value == PORT_PLACEHOLDER else value) for value in command.arguments]
    base_url = f"http://127.0.0.1:{port}"
    example = (command.source_directory / "app/example.json").read_bytes()
    with NamedTemporaryFile() as log, httpx.Client(trust_env=False, timeout=20) as client:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", command.module, *arguments],
            stdout=log,
            stderr=log,
            cwd=command.source_directory,
            # Every worker must import from `source_directory`, not from the installed package.
            env=os.environ | {"PYTHONPATH": str(command.source_directory)},
            start_new_session=True,
        )
        try:
            while not _is_post_successful(client, f"{base_url}/predict", example):
                has_timed_out = time.perf_counter() - start_time > _STARTUP_TIMEOUT_SECONDS
                if process.poll() is not None or has_timed_out:
                    log_tail = Path(log.name).read_text()[-2000:]
                    sys.exit(f"{command.module} did not start:\n{log_tail}")
                time.sleep(0.05)
            yield ServerProcess(base_url, process.pid, time.perf_counter() - start_time)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _is_post_successful(client: httpx.Client, url: str, body: bytes) -> bool:
    try:
        return client.post(url, content=body).is_success
    except httpx.TransportError:
        return False
