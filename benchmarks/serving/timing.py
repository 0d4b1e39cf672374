"""Time several servers in alternation, so that drift in the machine's speed affects all equally."""

import statistics
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import NamedTuple

from benchmarks.load import LoadResult, run_load
from benchmarks.servers import ServerCommand, ServerProcess, run_server

_WARM_UP_SECONDS = 2
_SINGLE_CONNECTION_SECONDS = 2


class LoadTarget(NamedTuple):
    command: ServerCommand
    requests_path: Path
    """The requests, with the fp32 risks of the server's own release."""


@dataclass
class ServerRuns:
    concurrent: list[LoadResult] = field(default_factory=list)
    single_connection: list[LoadResult] = field(default_factory=list)

    @property
    def requests_per_second(self) -> float:
        return statistics.median(run.per_second for run in self.concurrent)

    @property
    def p99_ms(self) -> float:
        return statistics.median(run.p99_ms for run in self.concurrent)

    @property
    def single_connection_p50_ms(self) -> float:
        return statistics.median(run.p50_ms for run in self.single_connection)

    @property
    def failure_count(self) -> float:
        return sum(run.failed for run in self.concurrent + self.single_connection)


def time_server(
    server: ServerProcess, requests_path: Path, seconds: int, connection_count: int
) -> LoadResult:
    """Run one load test, and leave the server suspended."""
    with server.resume_temporarily():
        result = run_load(server, requests_path, seconds, connection_count)
        # Let the server drain its queue, or those requests would run during its next test.
        time.sleep(min(3, result.p99_ms / 1000))
    return result


def warm_up_server(server: ServerProcess, requests_path: Path, connection_count: int) -> None:
    time_server(server, requests_path, _WARM_UP_SECONDS, connection_count)


def time_alternately(
    targets: dict[int, dict[str, LoadTarget]], seconds: int, round_count: int
) -> dict[int, dict[str, ServerRuns]]:
    """`targets` and the result are keyed by connection count, then by server name.

    The runs with a single connection use the targets of the lowest connection count.
    """
    runs = {count: {name: ServerRuns() for name in targets[count]} for count in targets}
    single_connection_seconds = min(seconds, _SINGLE_CONNECTION_SECONDS)
    with ExitStack() as stack:
        servers: dict[ServerCommand, ServerProcess] = {}
        for _, (count, named_targets) in product(range(round_count), targets.items()):
            for name, (command, path) in named_targets.items():
                if command not in servers:
                    servers[command] = stack.enter_context(run_server(command))
                    warm_up_server(servers[command], path, max(targets))
                server, server_runs = servers[command], runs[count][name]
                server_runs.concurrent.append(time_server(server, path, seconds, count))
                if count == min(targets):
                    latency_run = time_server(server, path, single_connection_seconds, 1)
                    server_runs.single_connection.append(latency_run)
    return runs
