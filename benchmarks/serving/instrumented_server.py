"""The server, with a GPU batcher that writes its counters to a memory-mapped file.

Usage: `python -m benchmarks.serving.instrumented_server COUNTERS_PATH SERVER_ARGUMENTS...`
"""

import os
import runpy
import sys
import time
from collections.abc import Sequence
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from app.workers import gpu_batcher, process
from behrt.inference.packed_engine import PackedEngine, PackedJourney
from behrt.inference.session import InferenceFunction, OnnxSession
from behrt.tokenization.encoded import ModelInputs

COUNTER_NAMES = ("batches", "journeys", "positions", "padded_positions", "model_cpu", "total_cpu")
"""The file has one float64 for each. CPU times are in seconds."""
_PATH_VARIABLE = "BENCHMARK_COUNTERS_PATH"


def main() -> None:
    """The entry point of the batcher process."""
    counters = np.memmap(os.environ[_PATH_VARIABLE], np.float64, "r+").data
    bind_fixed_shape, run_batch = OnnxSession.bind_fixed_shape, PackedEngine.run_batch

    def bind_timed_shape(session: OnnxSession, example: ModelInputs) -> InferenceFunction:
        # On a CPU, a shape is bound on first use, which runs the model.
        bind_start_time = time.process_time()
        run_inference = bind_fixed_shape(session, example)
        add_to_counter("model_cpu", time.process_time() - bind_start_time)

        def run_timed_inference(inputs: ModelInputs) -> NDArray[np.float32]:
            start_time = time.process_time()
            logits = run_inference(inputs)
            end_time = time.process_time()
            add_to_counter("padded_positions", inputs["positions"].shape[1])
            add_to_counter("model_cpu", end_time - start_time)
            add_to_counter("total_cpu", end_time - counters[-1])
            return logits

        return run_timed_inference

    def run_counted_batch(
        engine: PackedEngine, batch: Sequence[PackedJourney]
    ) -> NDArray[np.float32]:
        add_to_counter("batches", 1)
        add_to_counter("journeys", len(batch))
        add_to_counter("positions", sum(journey.position_count for journey in batch))
        return run_batch(engine, batch)

    def add_to_counter(name: str, amount: float) -> None:
        counters[COUNTER_NAMES.index(name)] += amount  # type: ignore[call-overload]

    with (
        patch.object(OnnxSession, "bind_fixed_shape", bind_timed_shape),
        patch.object(PackedEngine, "run_batch", run_counted_batch),
    ):
        gpu_batcher.main()


if __name__ == "__main__":
    os.environ[_PATH_VARIABLE] = sys.argv.pop(1)
    process.BATCHER_MODULE = "benchmarks.serving.instrumented_server"
    runpy.run_module("app", run_name="__main__")
