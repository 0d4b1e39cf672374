"""The batching engine: journeys are concatenated, and padded to one of a fixed set of shapes."""

import logging
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from behrt.artifacts.artifact import Artifact
from behrt.inference.session import Device, InferenceFunction, OnnxSession
from behrt.tokenization.encoded import EncodedJourney, ModelInputs
from behrt.tokenization.tokenizer import MAX_POSITIONS

MAX_BATCH_JOURNEYS = 64
_FEATURE_CAPACITIES = (2**11, 2**13, 2**15)
_POSITION_ALIGNMENT = 8
"""The fused fp16 attention kernels need a sequence length that is a multiple of 8."""


class PackedJourney(NamedTuple):
    """One journey in the layout of the graph's inputs, as bytes, which are cheap to serialize."""

    position_count: int
    feature_count: int
    positions: bytes
    """int32 [2, position_count]: token id and knowledge table row."""
    features: bytes
    """float32 [3, feature_count]: token id, weight and position index."""


class BatchShape(NamedTuple):
    position_count: int
    feature_count: int


def pack_journey(journey: EncodedJourney) -> PackedJourney:
    """Convert `journey`, repeating each feature for every position in its span."""
    positions, features = journey.positions, journey.features
    span_lengths = features["last"] - features["first"] + 1
    # Subtracting a feature's offset in the result from a running index gives its span's indices.
    offsets = span_lengths.cumsum() - span_lengths
    columns = np.array([features["token"], features["weight"], features["first"] - offsets], "f4")
    columns = columns.repeat(span_lengths, axis=1)
    columns[2] += np.arange(columns.shape[1], dtype=np.float32)
    position_columns = np.array([positions["token"], positions["row"]], np.int32)
    return PackedJourney(
        len(positions), columns.shape[1], position_columns.tobytes(), columns.tobytes()
    )


def list_position_capacities(max_positions: int) -> list[int]:
    """Return the padded lengths up to `max_positions`. From 16 on, a step is at most 1.5 times."""
    capacities = [_POSITION_ALIGNMENT]
    while capacities[-1] < max_positions:
        step = max(_POSITION_ALIGNMENT, 1 << (capacities[-1].bit_length() - 2))
        capacities.append(capacities[-1] + step)
    return capacities


def build_packed_inputs(batch: Sequence[PackedJourney], shape: BatchShape) -> ModelInputs:
    positions = np.zeros((3, shape.position_count), np.int32)
    features = np.zeros((3, shape.feature_count), np.float32)
    starts = np.zeros(MAX_BATCH_JOURNEYS, np.int32)
    position_end = feature_end = 0
    for index, journey in enumerate(batch):
        position_start, position_end = position_end, position_end + journey.position_count
        feature_start, feature_end = feature_end, feature_end + journey.feature_count
        positions[:2, position_start:position_end] = np.ndarray(
            (2, journey.position_count), np.int32, journey.positions
        )
        positions[2, position_start:position_end] = index + 1
        features[:, feature_start:feature_end] = np.ndarray(
            (3, journey.feature_count), np.float32, journey.features
        )
        if position_start:
            features[2, feature_start:feature_end] += position_start
            starts[index] = position_start
    return {"positions": positions, "features": features, "starts": starts}


class PackedEngine:
    """Runs the graph of `build_packed_graph`, with at most `batch_positions` in a batch.

    On a GPU each shape is captured or warmed here, so construct it on the thread that calls it.
    """

    def __init__(self, session: OnnxSession, batch_positions: int) -> None:
        self._session, self._batch_positions = session, batch_positions
        self._position_capacities = list_position_capacities(max(batch_positions, MAX_POSITIONS))
        self._bound_functions: dict[BatchShape, InferenceFunction] = {}
        if session.is_cuda:
            # The largest shape goes first, so the others reuse its memory.
            for capacities in product(self._position_capacities[::-1], _FEATURE_CAPACITIES[::-1]):
                self._bind_shape(BatchShape(*capacities))

    def __call__(self, journeys: Sequence[EncodedJourney]) -> list[NDArray[np.float32]]:
        batches = self.split_batches([pack_journey(journey) for journey in journeys])
        return [logits for batch in batches for logits in self.run_batch(batch)]

    def split_batches(self, journeys: Sequence[PackedJourney]) -> Iterator[list[PackedJourney]]:
        """Group consecutive journeys. A journey that exceeds a limit is a batch of its own."""
        batch: list[PackedJourney] = []
        position_count = feature_count = 0
        for journey in journeys:
            position_count += journey.position_count
            feature_count += journey.feature_count
            if batch and (
                position_count > self._batch_positions
                or feature_count > _FEATURE_CAPACITIES[-1]
                or len(batch) == MAX_BATCH_JOURNEYS
            ):
                yield batch
                batch = []
                position_count, feature_count = journey.position_count, journey.feature_count
            batch.append(journey)
        if batch:
            yield batch

    def select_shape(self, batch: Sequence[PackedJourney]) -> BatchShape:
        """Return the smallest shape that holds `batch`."""
        return BatchShape(
            _round_up(sum(journey.position_count for journey in batch), self._position_capacities),
            _round_up(sum(journey.feature_count for journey in batch), _FEATURE_CAPACITIES),
        )

    def run_batch(self, batch: Sequence[PackedJourney]) -> NDArray[np.float32]:
        """Return the logits of one batch from `split_batches`, [journeys, intervals]."""
        shape = self.select_shape(batch)
        run_inference = self._bound_functions.get(shape) or self._bind_shape(shape)
        logits = run_inference(build_packed_inputs(batch, shape))[: len(batch)]
        if len(batch) > 1 and not np.isfinite(logits).all():
            # The mask does not stop a NaN, which would fail every journey in the batch.
            return np.concatenate([self.run_batch([journey]) for journey in batch])
        return logits

    def _bind_shape(self, shape: BatchShape) -> InferenceFunction:
        run_inference = self._session.bind_fixed_shape(build_packed_inputs([], shape))
        self._bound_functions[shape] = run_inference
        return run_inference


def create_packed_engine(
    artifact: Artifact,
    precision: Literal["fp32", "fp16"],
    device: Device,
    gpu_index: int,
    batch_positions: int,
) -> PackedEngine:
    """Return an engine that replays CUDA graphs, or one without them if capture fails."""
    # Deferred, so that only a process that batches imports onnx.
    from behrt.inference.packed_graph import build_packed_graph

    graph = build_packed_graph(artifact, precision)
    try:
        session = OnnxSession(graph, device, gpu_index, use_cuda_graphs=True)
        return PackedEngine(session, batch_positions)
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        logging.getLogger("behrt").warning(
            "CUDA graph capture failed, so kernels are launched individually: %s", error
        )
    return PackedEngine(OnnxSession(graph, device, gpu_index), batch_positions)


def _round_up(count: int, capacities: Sequence[int]) -> int:
    """Return the smallest capacity that holds `count`, or else a multiple of the largest."""
    if count > capacities[-1]:
        return -(-count // capacities[-1]) * capacities[-1]
    return capacities[bisect_left(capacities, count)]
