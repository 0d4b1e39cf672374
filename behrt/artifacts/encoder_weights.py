"""The torch encoder of a checkpoint or a bundle."""

from typing import Any

import torch
from numpy.typing import NDArray

from behrt.artifacts.artifact import Artifact
from behrt.artifacts.stored_names import from_stored_weight_names, to_stored_weight_names
from behrt.modeling.encoder import Behrt, BehrtConfig


def load_encoder(artifact: Artifact) -> Behrt:
    """Return the artifact's encoder, in evaluation mode."""
    encoder = Behrt(BehrtConfig(**artifact.config))
    weights = from_stored_weight_names(artifact.load_weights())
    encoder.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})
    encoder.train(False)
    return encoder


def dump_encoder_weights(encoder: Behrt) -> dict[str, NDArray[Any]]:
    """Return the contents of `weights.safetensors`."""
    weights = {name: weight.numpy() for name, weight in encoder.state_dict().items()}
    return to_stored_weight_names(weights)
