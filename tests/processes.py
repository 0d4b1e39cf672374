"""Running the commands and the server as subprocesses."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[1]


def run_module(module, *arguments, **options):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False, **options)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def create_certificate(directory):
    """Create a self-signed certificate for 127.0.0.1. Return its path and its key's."""
    directory.mkdir(exist_ok=True)
    cert, key = directory / "tls.crt", directory / "tls.key"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*command.split(), "-out", cert, "-keyout", key], capture_output=True, check=True
    )
    return cert, key


def wait_until(condition, timeout_seconds=90):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} seconds"
        time.sleep(0.05)
    return result


@contextmanager
def pause_processes(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


class Server(httpx.Client):
    def __init__(self, process, port, log_file):
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        self.process, self.port, self._log_file = process, port, log_file

    @property
    def log(self):
        return Path(self._log_file.name).read_text()

    @property
    def audit_records(self):
        # The last element is empty, or a line that is still being written.
        records = map(json.loads, self.log.split("\n")[:-1])
        return [record for record in records if record["event"] == "audit"]

    def wait_for_audit_record(self, response):
        """Return the audit record of `response`. Every earlier log line is then flushed too."""
        request_id = response.headers["x-request-id"]
        return wait_until(
            lambda: next((r for r in self.audit_records if r["request_id"] == request_id), None)
        )

    def get_metric(self, name):
        lines = self.get("/metrics").text.splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))

    def wait_for_metric(self, name, value):
        wait_until(lambda: f"{name} {value:.1f}\n" in self.get("/metrics").text)

    def wait_for_buffered_body(self):
        wait_until(lambda: self.get_metric("behrt_in_flight_bytes") > 0)

    @property
    def worker_pids(self):
        pid = self.process.pid
        return [*map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]

    def is_ready(self):
        assert self.process.poll() is None, self.log
        try:
            return self.get("/readyz").is_success
        except httpx.TransportError:
            return False


@contextmanager
def run_server(*arguments, env=None, python=sys.executable, cwd=ROOT):
    port = find_free_port()
    command = [python, "-m", "app", "--port", str(port), *map(str, arguments)]
    with tempfile.NamedTemporaryFile() as log_file:
        process = subprocess.Popen(
            command, stdout=log_file, stderr=log_file, cwd=cwd, env=os.environ | (env or {})
        )
        try:
            with Server(process, port, log_file) as server:
                wait_until(server.is_ready)
                yield server
        finally:
            process.terminate()
            process.wait(30)
