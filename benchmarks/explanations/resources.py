"""Checks of what explanations cost a server. Each returns whether it meets its target."""

import http.client
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Event
from urllib.parse import urlsplit

import numpy as np

from behrt.inference.scorer import Scorer
from behrt.sources.detection import open_source
from benchmarks.explanations.cases import ExplanationCase, iter_live_discharges, sample_cases
from benchmarks.memory import list_process_tree
from benchmarks.servers import ServerProcess, build_app_command, run_server

_EXPLAIN_ROUTE = "/predict?explain=all"


def check_peak_memory(scorer: Scorer, data: str, _count: int) -> bool:
    """Explain every task for the longest journey."""

    def count_positions(case: ExplanationCase) -> int:
        return len(scorer.tokenizer.encode(case.timeline).positions)

    task = next(iter(scorer.tasks))
    journeys = iter_live_discharges(open_source(data), scorer)
    cases = (ExplanationCase(scorer, journey, task) for journey in journeys)
    longest_case = max((case for case in cases if case.is_explainable), key=count_positions)
    bodies = [longest_case.journey.model_dump_json()]
    with run_server(build_app_command(scorer.artifact.directory)) as server:
        _, seconds = _time_requests(
            server, _EXPLAIN_ROUTE, bodies, lambda request_count: request_count < 2
        )
        processes = list_process_tree(server.pid)
        peak_gigabytes = max(_read_peak_rss_bytes(process.pid) for process in processes) / 1e9
    print(
        f"Every task for {count_positions(longest_case)} positions: {seconds:.1f} s, "
        f"peak resident memory {peak_gigabytes:.2f} GB"
    )
    return peak_gigabytes < 1


def _read_peak_rss_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def check_latency_isolation(scorer: Scorer, data: str, count: int) -> bool:
    """Time two clients with a 15 ms delay between requests, with and without explanation load."""
    bodies = [case.journey.model_dump_json() for case in sample_cases(scorer, data, 200)]
    latencies: dict[int, list[float]] = {0: [], 3: []}  # By the number of explanation clients.
    explanation_count, stop_event = 0, Event()
    with (
        run_server(build_app_command(scorer.artifact.directory)) as server,
        ThreadPoolExecutor(6) as pool,
    ):

        def request_explanations() -> list[float]:
            return _time_requests(server, _EXPLAIN_ROUTE, bodies, lambda _: not stop_event.is_set())

        def request_scores() -> list[float]:
            return _time_requests(
                server, "/predict", bodies, lambda request_count: request_count < count, 0.015
            )

        _time_requests(
            server, _EXPLAIN_ROUTE, bodies, lambda request_count: request_count < 1
        )  # Warm up.
        for client_count in list(latencies) * 3:
            stop_event.clear()
            explanation_futures = [pool.submit(request_explanations) for _ in range(client_count)]
            try:
                for future in [pool.submit(request_scores) for _ in range(2)]:
                    latencies[client_count] += future.result()
            finally:
                stop_event.set()
            explanation_count += sum(len(future.result()) for future in explanation_futures)
    idle_ms, loaded_ms = (1000 * np.quantile(seconds, 0.99) for seconds in latencies.values())
    print(
        f"p99 of /predict: {idle_ms:.1f} ms without explanations, "
        f"{loaded_ms:.1f} ms during {explanation_count} explanations"
    )
    return bool(loaded_ms <= 2 * idle_ms)


def _time_requests(
    server: ServerProcess,
    route: str,
    bodies: list[str],
    should_continue: Callable[[int], bool],
    delay_seconds: float = 0,
) -> list[float]:
    """Return each latency in seconds. `should_continue` receives the request count."""
    latencies: list[float] = []
    with closing(http.client.HTTPConnection(urlsplit(server.base_url).netloc)) as connection:
        while should_continue(len(latencies)):
            start_time = time.perf_counter()
            connection.request("POST", route, bodies[len(latencies) % len(bodies)].encode())
            response = connection.getresponse()
            response.read()
            if response.status != 200:
                sys.exit(f"{route} returned status {response.status}")
            latencies.append(time.perf_counter() - start_time)
            time.sleep(delay_seconds)
    return latencies
