"""The entry point of a worker process."""

import os
from collections.abc import Sequence
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from app import EXAMPLE_JOURNEY_PATH
from app.workers.channel import ParentChannel
from app.workers.gpu_batcher import RemoteEngine
from app.workers.handlers import RequestHandler
from app.workers.pipeline import THREAD_COUNT, MessagePipeline
from app.workers.protocol import (
    ErrorResponse,
    ResponseBatch,
    RuntimeInfo,
    StartupFailure,
    WorkerConfig,
    WorkerRequest,
)
from behrt.artifacts.artifact import Bundle
from behrt.errors import InputError
from behrt.inference.engines import Engine
from behrt.inference.precisions import load_engine
from behrt.inference.scorer import Scorer
from behrt.schema.parsing import load_json, validate_journey
from behrt.system.garbage_collection import reduce_collection_frequency
from behrt.tokenization.encoded import EncodedJourney

if TYPE_CHECKING:
    from behrt.explain.explainer import Explainer


class _TimedEngine:
    """Wraps an engine to record its batch sizes and the time before, in and after inference."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.reset_timer()

    def reset_timer(self) -> None:
        self._start_time = self._inference_end_time = perf_counter()
        self._inference_seconds = 0.0
        self.batch_sizes: list[int] = []

    def __call__(self, journeys: Sequence[EncodedJourney]) -> list[NDArray[np.float32]]:
        start_time = perf_counter()
        logits = self._engine(journeys)
        self._inference_end_time = perf_counter()
        self._inference_seconds += self._inference_end_time - start_time
        if isinstance(self._engine, RemoteEngine):
            self.batch_sizes += self._engine.batch_sizes
        else:
            self.batch_sizes.append(len(journeys))
        return logits

    def get_stage_seconds(self) -> dict[str, float]:
        if not self._inference_seconds:
            return {"prepare": perf_counter() - self._start_time}
        return {
            "prepare": self._inference_end_time - self._start_time - self._inference_seconds,
            "model": self._inference_seconds,
            "reply": perf_counter() - self._inference_end_time,
        }


class _BatchProcessor:
    """The state of one thread: its engine, its timer and its drift counters."""

    def __init__(
        self, bundle: Bundle, config: WorkerConfig, engine: Engine, explainer: "Explainer | None"
    ) -> None:
        settings = config.settings
        self._engine = _TimedEngine(engine)
        scorer = Scorer(bundle, self._engine, settings.stay_gap_minutes, config.site_maps)
        scorer.warm_up(validate_journey(load_json(EXAMPLE_JOURNEY_PATH.read_bytes())))
        self._handler = RequestHandler(scorer, settings, explainer, config.niceness == 0)

    def __call__(self, requests: list[WorkerRequest]) -> ResponseBatch:
        engine, drift_counters = self._engine, self._handler.drift_counters
        engine.reset_timer()
        drift_counters.clear()
        responses = self._handler.handle_requests(requests)
        return ResponseBatch(
            responses, engine.get_stage_seconds(), engine.batch_sizes, dict(drift_counters)
        )


def _load_engines(
    bundle: Bundle, config: WorkerConfig, pipeline: MessagePipeline
) -> tuple[list[Engine], RuntimeInfo]:
    """Return one engine per thread. Only a worker that waits for a batcher needs two."""
    if address := config.batcher_address:
        thread_count = 1 if config.loads_explainer else THREAD_COUNT
        engines: list[Engine] = [
            RemoteEngine(address, pipeline.release_cpu) for _ in range(thread_count)
        ]
        return engines, RuntimeInfo(bundle.version, "", "")
    loaded = load_engine(bundle, "cpu", config.settings.precision)
    return [loaded.engine], RuntimeInfo(bundle.version, loaded.provider, loaded.precision)


def _load_explainer(bundle: Bundle, config: WorkerConfig) -> "Explainer":
    from behrt.explain.explainer import Explainer  # Deferred because it imports torch.

    return Explainer(bundle, config.use_cuda)


def main() -> None:
    channel = ParentChannel()
    config: WorkerConfig = channel.receive_message()
    pipeline = MessagePipeline(channel)
    try:
        bundle = Bundle(config.settings.bundle_path)
        engines, runtime = _load_engines(bundle, config, pipeline)
        explainer = _load_explainer(bundle, config) if config.loads_explainer else None
        processors = [_BatchProcessor(bundle, config, engine, explainer) for engine in engines]
    except InputError as error:
        channel.send_message(StartupFailure(str(error)))
        return
    reduce_collection_frequency(50_000)
    # Lowered last, because importing torch at low priority takes minutes on a busy host.
    os.nice(config.niceness)
    channel.send_message(runtime)
    if len(processors) > 1:
        pipeline.run_handlers(processors)
    while True:
        batch = processors[0](channel.receive_message())
        channel.send_message(batch)
        # After a CUDA fault, torch keeps failing until the process is restarted.
        if explainer and any(
            isinstance(response, ErrorResponse) and response.status == 500
            for response in batch.responses
        ):
            return
