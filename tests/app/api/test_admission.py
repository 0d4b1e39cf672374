"""Overload, queueing and shutdown under load."""

import http.client
import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.api.auth import compute_key_id
from tests.journeys import load_example
from tests.processes import pause_processes, run_server, wait_until


@pytest.fixture(scope="module")
def server():
    with run_server("--demo", "--workers", 1, "--max-queue", 1, "--api-keys", "k") as server:
        server.headers["Authorization"] = "Bearer k"
        server.post("/predict/batch", json=[])  # The bulk worker starts after the port opens.
        yield server


def send_raw_request(server, body):
    client = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    head = "POST /predict HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer k\r\n"
    client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    return client


def post_until_stopped(server, stop_event, interval_seconds=0):
    """Post on one keep-alive connection until the port closes. Return each status and body."""
    outcomes, body = [], json.dumps(load_example())
    client = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
    while not stop_event.wait(interval_seconds):
        try:
            client.request("POST", "/predict", body)
            response = client.getresponse()
            outcomes.append((response.status, response.read()))
        except ConnectionRefusedError:
            break
    client.close()
    return outcomes


def count_scored_journeys(server):
    return server.get_metric("behrt_journeys_total")


def test_429_from_a_full_queue_is_authenticated_and_audited(server):
    rejection_counter = 'behrt_requests_total{route="/predict",status="429"}'
    with ThreadPoolExecutor() as pool, pause_processes(*server.worker_pids):
        running = pool.submit(server.post, "/predict", json=load_example())
        server.wait_for_buffered_body()
        queued = pool.submit(server.post, "/predict", json=load_example())
        server.wait_for_metric('behrt_queue_depth{lane="quick"}', 1)
        rejected = server.post("/predict", json=load_example())
        wrong_key = {"Authorization": "Bearer wrong"}
        unauthorized = server.post("/predict", json=load_example(), headers=wrong_key)
        assert server.get("/healthz").is_success
    assert running.result().is_success
    assert queued.result().is_success
    assert rejected.status_code == rejected.json()["status"] == 429
    assert rejected.headers["retry-after"] == "1"
    assert server.get_metric(rejection_counter) == 1
    expected = {"route": "/predict", "status": 429, "caller": compute_key_id(b"k")}
    assert server.wait_for_audit_record(rejected).items() >= expected.items()
    assert unauthorized.status_code == 401
    assert server.wait_for_audit_record(unauthorized)["status"] == 401


# uvicorn pauses reading after 64 KiB, which can hide a disconnect.
@pytest.mark.parametrize("padding_bytes", [0, 2**17])
def test_request_of_a_disconnected_client_is_not_scored(server, padding_bytes):
    initial_count = count_scored_journeys(server)

    def count_disconnects():
        return sum(record["status"] == 499 for record in server.audit_records)

    initial_disconnects = count_disconnects()
    with ThreadPoolExecutor() as pool, pause_processes(*server.worker_pids):
        running = pool.submit(server.post, "/predict", json=load_example())
        server.wait_for_buffered_body()
        with send_raw_request(server, json.dumps(load_example()) + " " * padding_bytes):
            server.wait_for_metric('behrt_queue_depth{lane="quick"}', 1)
        assert server.get("/healthz").is_success
    assert running.result().is_success
    wait_until(lambda: count_disconnects() == initial_disconnects + 1)
    server.wait_for_metric(
        'behrt_requests_total{route="/predict",status="499"}', count_disconnects()
    )
    assert count_scored_journeys(server) == initial_count + 1


def test_batch_does_not_delay_a_single_journey(server):
    bulk_pid = max(server.worker_pids, key=lambda pid: os.getpriority(os.PRIO_PROCESS, pid))
    with ThreadPoolExecutor() as pool, pause_processes(bulk_pid):
        batch = pool.submit(server.post, "/predict/batch", json=[load_example()])
        server.wait_for_buffered_body()
        assert server.post("/predict", json=load_example()).is_success
        assert not batch.done()
    assert batch.result().is_success


def test_sigterm_under_load_loses_no_request():
    stop_event = threading.Event()
    with run_server("--demo") as server, ThreadPoolExecutor(16) as pool:
        expected = (200, server.post("/predict", json=load_example()).content)
        clients = [pool.submit(post_until_stopped, server, stop_event) for _ in range(16)]
        wait_until(lambda: count_scored_journeys(server) > 200)
        server.process.terminate()
        server.process.wait(30)
        outcomes = [outcome for client in clients for outcome in client.result()]
        assert {*outcomes} == {expected}
        assert len(server.audit_records) == len(outcomes) + 1


def test_overload_returns_correct_scores_or_429_while_a_killed_worker_restarts():
    stop_event = threading.Event()
    with (
        run_server("--demo", "--workers", 1, "--max-queue", 2) as server,
        ThreadPoolExecutor(24) as pool,
    ):
        expected = server.post("/predict", json=load_example()).content
        clients = [pool.submit(post_until_stopped, server, stop_event, 0.002) for _ in range(24)]
        try:
            wait_until(lambda: count_scored_journeys(server) > 100)
            os.kill(server.worker_pids[0], signal.SIGKILL)
            count_at_kill = count_scored_journeys(server)
            wait_until(lambda: count_scored_journeys(server) > count_at_kill + 100)
            assert server.get("/healthz").is_success
        finally:
            stop_event.set()
        outcomes = [outcome for client in clients for outcome in client.result()]
    statuses = [status for status, _ in outcomes]
    assert {content for status, content in outcomes if status == 200} == {expected}
    assert 429 in statuses
    assert {*statuses} <= {200, 429, 503}
    assert statuses.count(503) <= 4
