"""Measure the GPU batcher: its padding, its own CPU time, and how much batching changes a risk.

The real server runs under load from `wrk`. With `--device cpu`, the batcher runs on a CPU.
"""

import argparse
import sys

import numpy as np

from behrt.cli import run_command
from behrt.inference.engines import BATCH_POSITIONS
from behrt.inference.precisions import load_engine
from behrt.inference.scorer import Scorer, ScoringInput
from benchmarks.load import extract_risks, run_load
from benchmarks.servers import build_app_command, run_server
from benchmarks.serving.instrumented_server import COUNTER_NAMES
from benchmarks.serving.workload import Workload, add_workload_options

_JOURNEY_SETS = ("real", "short")
_CONNECTION_COUNTS = (16, 128)
_BATCH_SIZES = (2, 5, 16, 64)
_SECONDS = 3


def print_batch_error(workload: Workload, arguments: argparse.Namespace) -> None:
    engine, _, precision = load_engine(
        workload.bundle, arguments.device, batch_positions=BATCH_POSITIONS
    )
    scorer = Scorer(workload.bundle, engine)
    for name in _JOURNEY_SETS:
        inputs = [
            scorer.preprocess(scorer.build_timeline(journey)) for journey in workload.journeys[name]
        ]
        unbatched_risks = _compute_risks(scorer, inputs, 1)
        error = np.nanmax(
            [
                np.abs(_compute_risks(scorer, inputs, size) - unbatched_risks)
                for size in _BATCH_SIZES
            ]
        )
        print(f"{name}: batching changes a {precision} risk by at most {error:.6f}")


def print_batcher_costs(workload: Workload, arguments: argparse.Namespace) -> None:
    counters_path = workload.work_directory / "batcher-counters"
    counters = np.memmap(counters_path, np.float64, "w+", shape=len(COUNTER_NAMES))
    command = build_app_command(
        workload.bundle_path,
        *("--device", arguments.device, "--batch-slots", BATCH_POSITIONS),
        *(("--workers", arguments.workers) if arguments.workers else ()),
    )
    command = command._replace(
        module="benchmarks.serving.instrumented_server",
        arguments=(counters_path, *command.arguments),
    )
    with run_server(command) as server:
        for name in _JOURNEY_SETS:
            requests_path = workload.write_requests(name, workload.journeys[name])
            for connection_count in _CONNECTION_COUNTS:
                initial_counters = np.array(counters)
                result = run_load(server, requests_path, _SECONDS, connection_count)
                totals = dict(zip(COUNTER_NAMES, counters - initial_counters, strict=True))
                if result.failed:
                    sys.exit(f"{result.failed} responses were incorrect or failed")
                overhead_ms = (totals["total_cpu"] - totals["model_cpu"]) * 1000
                print(
                    f"{name}, {connection_count} connections: {result.per_second:.0f} requests/s, "
                    f"{totals['journeys'] / totals['batches']:.1f} journeys per batch, "
                    f"{totals['padded_positions'] / totals['positions']:.2f} padded positions per "
                    f"real one, {overhead_ms / totals['journeys']:.3f} ms of CPU per journey "
                    "outside the model"
                )


def _compute_risks(scorer: Scorer, inputs: list[ScoringInput], batch_size: int) -> np.ndarray:
    """Return an array of shape [journeys, tasks], with NaN where a task is not scored."""
    logits = [
        journey_logits
        for start in range(0, len(inputs), batch_size)
        for journey_logits in scorer.run_batch(inputs[start : start + batch_size])
    ]
    predictions = map(scorer.postprocess, inputs, logits)
    return np.array([list(extract_risks(prediction).values()) for prediction in predictions], float)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.serving.batching", description=__doc__)
    add_workload_options(parser)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--workers", type=int, help="default: the server's default")
    arguments = parser.parse_args()
    workload = Workload(arguments.data, arguments.work, arguments.model)
    print_batch_error(workload, arguments)
    print_batcher_costs(workload, arguments)


if __name__ == "__main__":
    run_command(main)
