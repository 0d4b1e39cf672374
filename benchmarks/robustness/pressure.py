"""Run the server at five times its capacity, or under prolonged mixed traffic. Requires `wrk`."""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app import EXAMPLE_JOURNEY_PATH
from behrt.cli import run_command
from benchmarks.load import LoadResult, run_load
from benchmarks.memory import compute_quarter_peaks, format_quarter_peaks, measure_rss_megabytes
from benchmarks.servers import ServerProcess, build_app_command, run_server
from benchmarks.serving.workload import Workload, add_workload_options

_CONNECTION_COUNT = 1500
_MAX_QUEUE = 256
_OVERLOAD_FACTOR = 5.5
_MAX_MEMORY_GROWTH = 1.03


class MonitoredRun(NamedTuple):
    load: LoadResult
    rss_megabytes: list[float]
    probe_latencies: dict[tuple[str, int], list[float]]
    """In seconds, by route and status."""

    @property
    def has_stable_memory(self) -> bool:
        """The first quarter is excluded as warm-up."""
        _, second_peak, _, last_peak = compute_quarter_peaks(self.rss_megabytes)
        return last_peak < _MAX_MEMORY_GROWTH * second_peak


def monitor_load(
    server: ServerProcess, generate_load: Callable[[], LoadResult], probe_bodies: dict[str, bytes]
) -> MonitoredRun:
    """During `generate_load`, sample memory and probe /healthz and each route of `probe_bodies`."""
    latencies, rss_megabytes = defaultdict(list), []
    probes = cycle(probe_bodies.items())
    with ThreadPoolExecutor() as pool, server.create_client() as client:
        future = pool.submit(generate_load)
        while not future.done():
            rss_megabytes.append(measure_rss_megabytes(server.pid))
            for route, body in (("/healthz", None), next(probes)):
                response = client.request("POST" if body else "GET", route, content=body)
                latencies[route, response.status_code].append(response.elapsed.total_seconds())
            time.sleep(0.25)
    run = MonitoredRun(future.result(), rss_megabytes, latencies)
    for (route, status), seconds in sorted(latencies.items()):
        p99_ms = 1000 * np.quantile(seconds, 0.99)
        print(f"{route} {status}: {len(seconds)} responses, p99 {p99_ms:.0f} ms")
    print(f"Peak MB of all processes in each quarter: {format_quarter_peaks(rss_megabytes)}")
    print(f"Incorrect or failed: {run.load.failed:.0f}")
    return run


def check_overload(server: ServerProcess, requests_path: Path, seconds: int) -> bool:
    capacity = run_load(server, requests_path, min(15, seconds), 16).per_second
    # Connections that are not queued get an immediate 429, so their delay sets the offered rate.
    delay_ms = 1000 * (_CONNECTION_COUNT - _MAX_QUEUE) / (_OVERLOAD_FACTOR * capacity)
    run = monitor_load(
        server,
        lambda: run_load(server, requests_path, seconds, _CONNECTION_COUNT, delay_ms),
        {"/predict": EXAMPLE_JOURNEY_PATH.read_bytes()},
    )
    goodput_ratio = run.load.per_second / capacity
    offered_ratio = goodput_ratio + run.load.refused_per_second / capacity
    print(
        f"Capacity: {capacity:.0f} requests/s. Offered load: {offered_ratio:.1f}x capacity. "
        f"Goodput: {goodput_ratio:.0%} of capacity"
    )
    return (
        offered_ratio >= 5
        and goodput_ratio > 0.8
        and set(run.probe_latencies) == {("/healthz", 200), ("/predict", 200), ("/predict", 429)}
        and max(run.probe_latencies["/predict", 429]) < 1
        and not run.load.failed
        and run.has_stable_memory
    )


def check_soak(server: ServerProcess, requests_path: Path, seconds: int) -> bool:
    journey = EXAMPLE_JOURNEY_PATH.read_bytes()
    probe_bodies = {
        "/predict/batch": b"[%b]" % b",".join([journey] * 40),
        "/predict/fhir": EXAMPLE_JOURNEY_PATH.with_name("example-fhir.json").read_bytes(),
        "/predict?explain=mortality": journey,
        "/predict": b"{}",
    }
    run = monitor_load(
        server, lambda: run_load(server, requests_path, seconds, 2, delay_ms=15), probe_bodies
    )
    print(f"Correct responses: {run.load.per_second * seconds:,.0f}")
    has_server_error = any(status >= 500 for _, status in run.probe_latencies)
    return not run.load.failed and not has_server_error and run.has_stable_memory


def main() -> None:
    checks = {"overload": (check_overload, 120), "soak": (check_soak, 1200)}
    parser = argparse.ArgumentParser(
        "python -m benchmarks.robustness.pressure", description=__doc__
    )
    parser.add_argument("check", choices=checks)
    parser.add_argument("--seconds", type=int, help="default: 120 for overload, 1200 for soak")
    parser.add_argument("--journeys", choices=("real", "short"), default="real")
    add_workload_options(parser)
    arguments = parser.parse_args()
    run_check, default_seconds = checks[arguments.check]
    workload = Workload(arguments.data, arguments.work, arguments.model)
    requests_path = workload.write_requests(arguments.check, workload.journeys[arguments.journeys])
    with run_server(build_app_command(workload.bundle_path, "--max-queue", _MAX_QUEUE)) as server:
        time.sleep(2)
        sys.exit(not run_check(server, requests_path, arguments.seconds or default_seconds))


if __name__ == "__main__":
    run_command(main)
