"""A tokenized journey, and the padded batch that the model and its graph take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

POSITION_DTYPE = np.dtype([("token", np.int32), ("row", np.int32)])
"""A position in the sequence: its token, and its row of the knowledge table."""
FEATURE_DTYPE = np.dtype(
    [("token", np.int32), ("weight", np.float32), ("first", "i2"), ("last", "i2")]
)
"""A token whose embedding, times `weight`, is added to positions `first` to `last` inclusive."""

ModelInputs = dict[str, NDArray[Any]]


class EncodedJourney(NamedTuple):
    positions: NDArray[np.void]
    features: NDArray[np.void]
    truncated: bool = False


def pad_journeys(
    journeys: Sequence[EncodedJourney], length: int = 0, feature_count: int = 0
) -> tuple[NDArray[np.void], NDArray[np.void]]:
    """Zero-pad into positions [batch, length] and features [batch, feature_count].

    A `length` or `feature_count` of 0 means the maximum over `journeys`.
    """
    positions = np.zeros(
        (len(journeys), length or max(len(journey.positions) for journey in journeys)),
        POSITION_DTYPE,
    )
    features = np.zeros(
        (len(journeys), feature_count or max(len(journey.features) for journey in journeys)),
        FEATURE_DTYPE,
    )
    for row, journey in enumerate(journeys):
        positions[row, : len(journey.positions)] = journey.positions
        features[row, : len(journey.features)] = journey.features
    return positions, features


def build_model_inputs(
    positions: NDArray[np.void], features: NDArray[np.void], knowledge: NDArray[np.float16] | None
) -> ModelInputs:
    inputs: ModelInputs = {
        "codes": positions["token"].astype(np.int64),
        "terms": features["token"].astype(np.int64),
        **{name: features[name].astype(np.float32) for name in ("weight", "first", "last")},
    }
    if knowledge is not None:
        inputs["knowledge"] = knowledge[positions["row"]].astype(np.float32)
    return inputs
