"""Print the results of the serving benchmark, and convert them to JSON."""

import statistics
from collections import defaultdict
from typing import Any

from behrt.modeling.encoder import BehrtConfig
from benchmarks.flops import count_forward_flops
from benchmarks.load import serialize_journey
from benchmarks.serving.timing import ServerRuns
from benchmarks.serving.tuning import PEERS
from benchmarks.serving.workload import Workload

_TARGET_PEER_SPEEDUP = 2
_TARGET_TORCH_SPEEDUP = 4
_TARGET_LATENCY_RATIO = 0.6


def print_runs(
    workload: Workload, journey_set: str, runs: dict[int, dict[str, ServerRuns]], peak_gflops: float
) -> None:
    """`runs` is keyed by connection count, then by server name."""
    journeys = workload.journeys[journey_set]
    lengths = [workload.count_positions(journey) for journey in journeys]
    kilobytes = statistics.median(len(serialize_journey(journey)) for journey in journeys) / 1000
    print(
        f"{journey_set}: {len(journeys)} journeys, "
        f"median {statistics.median(lengths):g} positions and {kilobytes:.0f} kB"
    )
    gflop_per_journey = count_forward_flops(BehrtConfig(**workload.bundle.config), lengths) / 1e9
    for connection_count, named_runs in runs.items():
        print(f"  {connection_count} connections")
        for name, server_runs in named_runs.items():
            print(f"    {name}: {_format_runs(server_runs, gflop_per_journey / peak_gflops)}")
        for name, server_runs in named_runs.items():
            if name != "ours" and "ours" in named_runs and server_runs.requests_per_second:
                ratios = _compute_ratios(named_runs["ours"], server_runs)
                formatted_ratios = (f"{measure} {ratio:.2f}" for measure, ratio in ratios.items())
                print(f"    ours / {name}: {', '.join(formatted_ratios)}")


def select_fastest_runs(runs: dict[int, dict[str, ServerRuns]]) -> dict[str, ServerRuns]:
    """Return each server's runs at the connection count where its throughput is highest."""
    fastest_runs = {}
    for name, lowest_count_runs in runs[min(runs)].items():
        candidates = (named_runs[name] for named_runs in runs.values())
        fastest = max(candidates, key=lambda server_runs: server_runs.requests_per_second)
        fastest_runs[name] = ServerRuns(fastest.concurrent, lowest_count_runs.single_connection)
    return fastest_runs


def check_peer_targets(runs: dict[str, ServerRuns]) -> bool | None:
    """Return whether our server meets its targets, or None if it or a peer has no throughput."""
    if not all(name in runs and runs[name].requests_per_second for name in ("ours", *PEERS)):
        return None
    best_peer = max(PEERS, key=lambda name: runs[name].requests_per_second)
    ratios = _compute_ratios(runs["ours"], runs[best_peer])
    return (
        ratios["throughput"] >= _TARGET_PEER_SPEEDUP
        and ratios["p99"] <= 1
        and ratios["p50"] <= _TARGET_LATENCY_RATIO
        and _compute_ratios(runs["ours"], runs["torch"])["throughput"] >= _TARGET_TORCH_SPEEDUP
    )


def serialize_runs(runs: dict[int, dict[str, ServerRuns]]) -> dict[str, list[dict[str, Any]]]:
    document: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for connection_count, named_runs in runs.items():
        for name, server_runs in named_runs.items():
            document[name] += (
                run._asdict() | {"connections": connection_count} for run in server_runs.concurrent
            )
            document[f"{name} alone"] += (run._asdict() for run in server_runs.single_connection)
    return document


def _format_runs(runs: ServerRuns, peak_seconds_per_journey: float) -> str:
    rates = [run.per_second for run in runs.concurrent]
    parts = [
        f"{runs.requests_per_second:.0f} requests/s ({min(rates):.0f} to {max(rates):.0f})",
        f"p99 {runs.p99_ms:.0f} ms",
        f"{runs.requests_per_second * peak_seconds_per_journey:.2%} of peak FLOPS",
        f"{runs.failure_count:.0f} incorrect or failed",
    ]
    if runs.single_connection:
        parts.append(f"p50 with one connection {runs.single_connection_p50_ms:.2f} ms")
    return ", ".join(parts)


def _compute_ratios(ours: ServerRuns, other: ServerRuns) -> dict[str, float]:
    """Return the ratios of throughput, p99 latency, and p50 latency with one connection."""
    ratios = {
        "throughput": ours.requests_per_second / other.requests_per_second,
        "p99": ours.p99_ms / other.p99_ms,
    }
    if ours.single_connection:
        ratios["p50"] = ours.single_connection_p50_ms / other.single_connection_p50_ms
    return ratios
