"""Recovery from child processes that hang, exit or fail."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from app import DEMO_BUNDLE_PATH
from behrt.schema.parsing import validate_journey
from tests.journeys import generate_journeys, load_example
from tests.processes import pause_processes, run_server, wait_until


@pytest.fixture
def server():
    with run_server("--demo", "--workers", 1) as server:
        server.post("/predict/batch", json=[])  # The bulk worker starts after the port opens.
        yield server


def kill_workers(server):
    for pid in server.worker_pids:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not server.worker_pids)


def get_probabilities(prediction):
    return [score.get("probability", -1) for score in prediction["scores"].values()]


def test_killed_worker_is_restarted(server):
    expected = server.post("/predict", json=load_example()).json()
    kill_workers(server)
    assert server.post("/predict", json=load_example()).json() == expected


def test_workers_exit_when_the_server_is_killed(server):
    def is_running(pid):
        status = Path(f"/proc/{pid}/status")
        return status.exists() and "zombie" not in status.read_text()

    pids = server.worker_pids
    server.process.kill()
    assert wait_until(lambda: not any(map(is_running, pids)))


def test_bundle_replaced_on_disk_is_never_served_under_the_old_version(tmp_path, trained):
    bundle_path = shutil.copytree(DEMO_BUNDLE_PATH, tmp_path / "bundle")
    with run_server("--model", bundle_path, "--workers", 1) as server:
        server.post("/predict/batch", json=[])
        shutil.copytree(trained()[1].directory, bundle_path, dirs_exist_ok=True)
        kill_workers(server)
        assert server.post("/predict", json=load_example()).status_code == 503
        assert server.get("/healthz").status_code == 503


def test_worker_timeout_fails_liveness_and_queued_requests_get_429():
    limits = ("--stuck-seconds", 1, "--queue-timeout-seconds", 0.2)
    with run_server("--demo", "--workers", 1, *limits) as server, ThreadPoolExecutor() as pool:
        with pause_processes(server.worker_pids[0]):
            futures = [pool.submit(server.post, "/predict", json=load_example()) for _ in range(2)]
            assert sorted(future.result().status_code for future in futures) == [429, 503]
        assert "stuck_seconds=1" in server.get("/healthz").json()["detail"]
        assert server.post("/predict", json=load_example()).is_success


def test_batcher_serves_all_workers_and_is_restarted_if_killed(demo):
    journeys = [
        journey | {"as_of": journey["visits"][-1]["start"]} for journey in generate_journeys(48)
    ]
    with run_server("--demo", "--batch-slots", 256) as server, ThreadPoolExecutor(16) as pool:
        responses = pool.map(lambda journey: server.post("/predict", json=journey), journeys)
        for journey, response in zip(journeys, responses, strict=True):
            expected = get_probabilities(demo.score_journey(validate_journey(journey)))
            assert get_probabilities(response.json()) == pytest.approx(expected, abs=1e-5)
        batch = server.post("/predict/batch", json=journeys).json()
        batch_count = server.get_metric("behrt_batch_size_count")
        assert server.get_metric("behrt_batch_size_sum") > 1.2 * batch_count
        os.kill(server.worker_pids[0], signal.SIGKILL)
        assert server.post("/predict/batch", json=journeys).json() == batch
        assert wait_until(lambda: "Restarting the GPU batcher process" in server.log)
        assert server.get("/healthz").is_success


def test_device_fault_returns_503_and_fails_liveness(tmp_path):
    # Python imports sitecustomize in every process, which injects the fault into the real server.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, onnxruntime\n"
        "run = onnxruntime.InferenceSession.run_with_iobinding\n"
        f"fails = lambda: os.path.exists({str(tmp_path / 'fault')!r})\n"
        "onnxruntime.InferenceSession.run_with_iobinding = lambda *a: 1 / 0 if fails() else run(*a)"
    )
    options = ("--batch-slots", 64, "--workers", 1)
    with run_server("--demo", *options, env={"PYTHONPATH": str(tmp_path)}) as server:
        (tmp_path / "fault").touch()
        assert server.post("/predict", json=load_example()).status_code == 503
        assert "failed on its device" in server.get("/healthz").json()["detail"]
