"""Limits and timeouts on connections."""

import http.client
import socket
import time
from contextlib import suppress

import psutil
import pytest

from tests.processes import run_server, wait_until

HEAD = "POST /predict HTTP/1.1\r\nHost: localhost\r\n"
CHUNKED_HEAD = HEAD + "Transfer-Encoding: chunked\r\n"
AUTHORIZATION = "Authorization: Bearer k\r\n"


@pytest.fixture(scope="module")
def server():
    options = ("--workers", 1, "--body-timeout-seconds", 0.5, "--api-keys", "k")
    with run_server("--demo", *options) as server:
        yield server


@pytest.mark.parametrize(
    ("prefix", "repeated_text", "interval_seconds", "expected_status"),
    [
        ("", "", 0.1, None),
        (HEAD + "X-Slow: ", "a", 0.1, None),
        (HEAD + "X-Long: ", "a" * 2**16, 0.01, 400),
        (CHUNKED_HEAD + AUTHORIZATION + "\r\n", "1\r\n \r\n", 0.1, 408),
        (CHUNKED_HEAD + "\r\n", "1\r\n \r\n", 0.1, 401),
        (CHUNKED_HEAD + AUTHORIZATION + "\r\n", f"100000\r\n{' ' * 2**20}\r\n", 0.01, 413),
    ],
    ids=["no data", "slow head", "unbounded head", "slow body", "no key", "unbounded body"],
)
def test_unterminated_request_is_closed_in_bounded_memory(
    server, prefix, repeated_text, interval_seconds, expected_status
):
    process, received = psutil.Process(server.process.pid), b""
    initial_rss, deadline = process.memory_info().rss, time.monotonic() + 20
    with socket.create_connection(("127.0.0.1", server.port)) as client, suppress(ConnectionError):
        client.sendall(prefix.encode())
        while True:
            assert time.monotonic() < deadline
            with suppress(BlockingIOError):
                if not (chunk := client.recv(2**16, socket.MSG_DONTWAIT)):
                    break
                received += chunk
            client.sendall(repeated_text.encode())
            time.sleep(interval_seconds)
    assert (int(received[9:12]) if received else None) == expected_status
    assert process.memory_info().rss - initial_rss < 40e6


def test_client_that_reads_no_response_is_disconnected(server):
    process = psutil.Process(server.process.pid)
    with socket.create_connection(("127.0.0.1", server.port), 10) as client:

        def is_connected():
            addresses = [connection.raddr for connection in process.net_connections()]
            return client.getsockname() in addresses

        # The responses exceed the kernel's socket buffers.
        client.sendall(b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n" * 500)
        assert wait_until(is_connected)
        assert wait_until(lambda: not is_connected(), 30)


def test_connections_above_the_limit_are_closed():
    with run_server("--demo", "--workers", 1, "--max-connections", 2) as server:
        address = ("127.0.0.1", server.port)
        with socket.create_connection(address), socket.create_connection(address, 10) as third:
            assert third.recv(1) == b""
        assert server.get("/healthz").is_success


@pytest.mark.parametrize(("key", "expected_status"), [("wrong", 401), ("k", 413)])
def test_early_error_with_connection_close_is_delivered_without_a_reset(
    server, key, expected_status
):
    client = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
    headers = {"Connection": "close", "Authorization": f"Bearer {key}"}
    client.request("POST", "/predict", b" " * 11 * 2**20, headers)
    assert client.getresponse().status == expected_status


def test_expect_100_continue_works_with_connection_close(server):
    with socket.create_connection(("127.0.0.1", server.port), 10) as client:
        headers = "Connection: close\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
        client.sendall((HEAD + AUTHORIZATION + headers).encode())
        assert client.recv(99).startswith(b"HTTP/1.1 100")
        client.sendall(b"{}")
        assert client.makefile("rb").read().startswith(b"HTTP/1.1 422")
