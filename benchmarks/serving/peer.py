"""What the peer servers share: their configuration, and our parsing, tokenizer and scoring."""

import sys
from collections.abc import Sequence
from pathlib import Path

import orjson
from pydantic import BaseModel

from behrt.artifacts.artifact import Bundle
from behrt.inference.scorer import Logits, Scorer, ScoringInput
from behrt.inference.session import Device, InferenceFunction, OnnxSession
from behrt.schema.parsing import InputLimits, decode_journey, validate_journey
from behrt.system.garbage_collection import reduce_collection_frequency
from behrt.tokenization.encoded import EncodedJourney, build_model_inputs, pad_journeys


class Tuning(BaseModel, frozen=True):
    worker_count: int
    thread_count: int = 1
    batch_size: int = 1
    use_variant: bool = False
    """Use LitServe's fast queue, or FastAPI's thread pool."""


class PeerConfig(BaseModel):
    bundle_path: Path
    graph_path: Path
    device: Device
    tuning: Tuning


def parse_peer_arguments() -> tuple[PeerConfig, int]:
    """Return the configuration and the port from a peer's command line."""
    return PeerConfig.model_validate_json(sys.argv[1]), int(sys.argv[2])


class PeerScorer:
    """Map request bodies to response bodies, with ONNX Runtime unless `run_inference` is passed."""

    def __init__(self, config: PeerConfig, run_inference: InferenceFunction | None = None) -> None:
        self._bundle = Bundle(config.bundle_path)
        self._limits = InputLimits()
        if run_inference is None:
            thread_count = config.tuning.thread_count
            session = OnnxSession(config.graph_path, config.device, threads=thread_count)
            run_inference = session.run_inference
        self._run_inference = run_inference
        self._scorer = Scorer(self._bundle, self._run_engine)
        # Our workers use the same garbage collector settings.
        reduce_collection_frequency(50_000)

    def score_bodies(self, bodies: bytes | list[bytes]) -> bytes | list[bytes]:
        """Accept one body or a list: both frameworks pass a list only if batching is enabled."""
        return self.score_batch(bodies) if isinstance(bodies, list) else self.score_body(bodies)

    def score_body(self, body: bytes) -> bytes:
        return self.score_batch([body])[0]

    def score_batch(self, bodies: list[bytes]) -> list[bytes]:
        batch = [self._preprocess_body(body) for body in bodies]
        predictions = map(self._scorer.postprocess, batch, self._scorer.run_batch(batch))
        return [orjson.dumps(prediction) for prediction in predictions]

    def _preprocess_body(self, body: bytes) -> ScoringInput:
        journey = validate_journey(decode_journey(body), self._limits)
        return self._scorer.preprocess(self._scorer.build_timeline(journey))

    def _run_engine(self, sequences: Sequence[EncodedJourney]) -> Logits:
        if len(sequences) == 1:
            padded = sequences[0].positions[None], sequences[0].features[None]
        else:
            padded = pad_journeys(sequences)
        return list(self._run_inference(build_model_inputs(*padded, self._bundle.knowledge)))
