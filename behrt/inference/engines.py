"""The engine interface, and the engine that runs one journey per call of the graph."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from behrt.inference.session import InferenceFunction
from behrt.tokenization.encoded import EncodedJourney, build_model_inputs

Engine = Callable[[Sequence[EncodedJourney]], list[NDArray[np.float32]]]
"""Returns each journey's logits. Other journeys in the call affect only their rounding."""
KnowledgeTable = NDArray[np.float16] | None

BATCH_POSITIONS = 2048
"""The default limit on the total length of the journeys in one batch."""


def make_sequential_engine(run_inference: InferenceFunction, knowledge: KnowledgeTable) -> Engine:
    """Return an engine that runs one unpadded journey per call.

    Batching is no faster on a CPU, and int8 computes its activation scales over the whole batch.
    """

    def run_journeys(journeys: Sequence[EncodedJourney]) -> list[NDArray[np.float32]]:
        return [
            run_inference(build_model_inputs(positions[None], features[None], knowledge))[0]
            for positions, features, _ in journeys
        ]

    return run_journeys
