"""Compare the server with its previous release, mosec, LitServe and FastAPI with eager PyTorch.

All serve one paper-size model, and each peer is tuned for each set of journeys and each connection
count. The timed runs alternate. A response counts only if its risks are within 0.02 of the fp32
risks of the server's own release. Requires `wrk`.
"""

import argparse
import json
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from behrt.artifacts.artifact import Bundle, get_graph_filename
from behrt.cli import run_command
from behrt.inference.precisions import LoadedEngine, Precision, load_engine
from behrt.inference.scorer import Scorer
from behrt.system.cpu_quota import count_usable_cores
from benchmarks.flops import measure_peak_gflops
from benchmarks.load import Risks, extract_risks, write_requests
from benchmarks.servers import ServerCommand, build_app_command
from benchmarks.serving.previous_release import (
    PREVIOUS_RELEASE_COMMIT,
    extract_release,
    fetch_risks,
)
from benchmarks.serving.report import (
    check_peer_targets,
    print_runs,
    select_fastest_runs,
    serialize_runs,
)
from benchmarks.serving.timing import LoadTarget, time_alternately
from benchmarks.serving.tuning import ONNX_PEERS, PEERS, PeerTuner, Scenario
from benchmarks.serving.workload import JOURNEY_SETS, Workload, add_workload_options

SERVERS = ("ours", "ours_fp32", "ours_cpu", "previous_release", *PEERS, "peer_on_our_graph")
_SHORT_MODE_DEFAULTS = {
    "servers": ["ours", "ours_cpu", "previous_release", *ONNX_PEERS, "peer_on_our_graph"],
    "journeys": ["real"],
    "seconds": 2,
    "rounds": 2,
}


class ServingBenchmark:
    """Collects the servers to time in each scenario."""

    def __init__(self, workload: Workload, arguments: argparse.Namespace) -> None:
        self.workload, self.arguments = workload, arguments
        self.journey_sets = {name: workload.journeys[name] for name in arguments.journeys}
        self.targets: dict[Scenario, dict[str, LoadTarget]] = {
            Scenario(name, count): {}
            for name in arguments.journeys
            for count in arguments.connections
        }
        self.score_counts: dict[str, dict[str, int]] = defaultdict(dict)
        """By journey set and release. A release that withholds scores does less work."""
        risks = {
            name: workload.compute_fp32_risks(journeys)
            for name, journeys in self.journey_sets.items()
        }
        self.requests_paths = self._write_requests("ours", risks)

    def add_our_servers(self) -> None:
        bundle, device = self.workload.bundle, self.arguments.device
        commands = {
            "ours": self._build_command(device, _select_precision(bundle, device)),
            "ours_fp32": self._build_command(device, "fp32"),
        }
        if device == "cuda":
            commands["ours_cpu"] = self._build_command("cpu", _select_precision(bundle, "cpu"))
        for server, command in commands.items():
            if server in self.arguments.servers:
                self._add_server(server, command, self.requests_paths)

    def add_previous_release(self, source_directory: Path) -> None:
        command, fp32_command = (
            self._build_command(device, precision)._replace(source_directory=source_directory)
            for device, precision in ((self.arguments.device, "auto"), ("cpu", "fp32"))
        )
        risks = fetch_risks(fp32_command, self.journey_sets)
        requests_paths = self._write_requests("previous_release", risks)
        self._add_server("previous_release", command, requests_paths)

    def add_peers(self, precision: str) -> None:
        arguments, scenarios = self.arguments, list(self.targets)
        tuner = PeerTuner(self.workload, arguments.device, self.requests_paths, arguments.short)
        peers = [peer for peer in PEERS if peer in arguments.servers]
        trials = {
            peer: tuner.find_best_trials(peer, scenarios, not arguments.retune) for peer in peers
        }
        for scenario, targets in self.targets.items():
            path = self.requests_paths[scenario.journey_set]
            for peer in peers:
                command = tuner.build_command(peer, trials[peer][scenario].tuning)
                targets[peer] = LoadTarget(command, path)
            if "peer_on_our_graph" in arguments.servers:
                _, peer = max(
                    (trials[peer][scenario].requests_per_second, peer)
                    for peer in peers
                    if peer in ONNX_PEERS
                )
                tuning = trials[peer][scenario].tuning
                if precision == "int8":  # The int8 graph takes one journey per call.
                    tuning = tuning.model_copy(update={"batch_size": 1})
                graph_path = self.workload.bundle_path / get_graph_filename(precision)
                command = tuner.build_command(peer, tuning, graph_path)
                targets["peer_on_our_graph"] = LoadTarget(command, path)

    def _build_command(self, device: str, precision: str) -> ServerCommand:
        workers = ("--workers", self.arguments.workers) if self.arguments.workers else ()
        return build_app_command(
            self.workload.bundle_path, "--device", device, "--precision", precision, *workers
        )

    def _add_server(
        self, server: str, command: ServerCommand, requests_paths: dict[str, Path]
    ) -> None:
        for scenario, targets in self.targets.items():
            targets[server] = LoadTarget(command, requests_paths[scenario.journey_set])

    def _write_requests(self, release: str, risks: dict[str, list[Risks]]) -> dict[str, Path]:
        paths = {}
        for name, journeys in self.journey_sets.items():
            path = self.workload.work_directory / f"{name}.{release}.tsv"
            paths[name] = write_requests(path, journeys, risks[name])
            self.score_counts[name][release] = int(np.isfinite(_stack_risks(risks[name])).sum())
        return paths


def _select_precision(bundle: Bundle, device: str) -> Precision:
    """On a CPU, `auto` selects int8 only if the bundle was exported with `--data`."""
    return "int8" if device == "cpu" and bundle.has_graph("int8") else "auto"


def _stack_risks(risks: list[Risks]) -> np.ndarray:
    """Return an array of shape [journeys, tasks], with NaN where a task is not scored."""
    return np.array([list(journey_risks.values()) for journey_risks in risks], float)


def _print_precision_error(workload: Workload, loaded_engine: LoadedEngine) -> None:
    scorer, journeys = Scorer(workload.bundle, loaded_engine.engine), workload.journeys["real"]
    risks = _stack_risks([extract_risks(scorer.score_journey(journey)) for journey in journeys])
    errors = np.abs(risks - _stack_risks(workload.compute_fp32_risks(journeys)))
    print(
        f"Absolute error of {loaded_engine.precision} risks on real patients: "
        f"mean {np.nanmean(errors):.4f}, maximum {np.nanmax(errors):.4f}"
    )


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    add_workload_options(parser)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument(
        "--servers",
        nargs="+",
        choices=SERVERS,
        default=SERVERS,
        help="peer_on_our_graph is the faster of mosec and litserve, on the graph that we serve",
    )
    parser.add_argument("--journeys", nargs="+", choices=JOURNEY_SETS, default=JOURNEY_SETS)
    parser.add_argument(
        "--connections",
        nargs="+",
        type=int,
        metavar="COUNT",
        help="default: 16 on a CPU, and 16, 128 and 256 on a GPU",
    )
    parser.add_argument("--workers", type=int, help="for our servers; default: their own default")
    parser.add_argument(
        "--short",
        action="store_true",
        help="fewer servers, journeys, tunings and seconds, to fit five minutes on a GPU",
    )
    parser.add_argument("--seconds", type=int, default=5, help="the duration of each run")
    parser.add_argument("--rounds", type=int, default=3, help="the number of runs of each server")
    parser.add_argument("--retune", action="store_true", help="ignore the peers' cached tuning")
    parser.add_argument(
        "--previous-release",
        default=PREVIOUS_RELEASE_COMMIT,
        metavar="COMMIT",
        help="or a directory with its source",
    )
    parser.add_argument("--json", type=Path, metavar="FILE")
    if parser.parse_args().short:
        parser.set_defaults(**_SHORT_MODE_DEFAULTS)
    arguments = parser.parse_args()
    default_connections = [16, 128, 256] if arguments.device == "cuda" else [16]
    arguments.connections = sorted(set(arguments.connections or default_connections))
    if "peer_on_our_graph" in arguments.servers and not set(ONNX_PEERS) & set(arguments.servers):
        parser.error("--servers peer_on_our_graph requires mosec or litserve")
    if min(arguments.seconds, arguments.rounds, *arguments.connections) < 1:
        parser.error("--seconds, --rounds and --connections must be at least 1")
    return arguments


def main() -> None:
    arguments = _parse_arguments()
    workload = Workload(arguments.data, arguments.work, arguments.model)
    precision = _select_precision(workload.bundle, arguments.device)
    loaded_engine = load_engine(workload.bundle, arguments.device, precision)
    _print_precision_error(workload, loaded_engine)
    peak_gflops = measure_peak_gflops(count_usable_cores(), arguments.device == "cuda")
    print(f"Peak matrix multiplication rate: {peak_gflops:.0f} GFLOPS", flush=True)

    benchmark, runs = ServingBenchmark(workload, arguments), {}
    with ExitStack() as stack:
        benchmark.add_our_servers()
        if "previous_release" in arguments.servers:
            source_directory = stack.enter_context(extract_release(arguments.previous_release))
            benchmark.add_previous_release(source_directory)
        benchmark.add_peers(loaded_engine.precision)
        for name in arguments.journeys:
            targets = {
                count: benchmark.targets[Scenario(name, count)] for count in arguments.connections
            }
            runs[name] = time_alternately(targets, arguments.seconds, arguments.rounds)
            print_runs(workload, name, runs[name], peak_gflops)
            print(f"  Scores per release: {benchmark.score_counts[name]}", flush=True)

    if arguments.json:
        fastest_runs = {name: select_fastest_runs(runs[name]) for name in runs}
        headline_runs = fastest_runs["real" if "real" in runs else arguments.journeys[0]]
        document = {
            "requests_per_second": {
                server: server_runs.requests_per_second
                for server, server_runs in headline_runs.items()
            },
            "device": arguments.device,
            "precision": loaded_engine.precision,
            "peak_gflops": peak_gflops,
            "targets_met": {name: check_peer_targets(fastest_runs[name]) for name in runs},
            "score_counts": benchmark.score_counts,
            "runs": {name: serialize_runs(runs[name]) for name in runs},
        }
        arguments.json.write_text(json.dumps(document, indent=1))
    # A failing comparison server invalidates the ratios, just as a failure of ours does.
    failed_servers = {
        server
        for set_runs in runs.values()
        for named_runs in set_runs.values()
        for server, server_runs in named_runs.items()
        if server_runs.failure_count
    }
    if failed_servers:
        sys.exit(f"Incorrect or failed responses from: {', '.join(sorted(failed_servers))}")


if __name__ == "__main__":
    run_command(main)
