"""Expected gradients of a calibrated risk's log-odds, for each position and each feature.

The expectation is over the reference patients and the straight path from each to the journey. It
is computed by Gauss-Legendre quadrature, so it is deterministic. A position's embeddings are summed
before the first layer, so one gradient per position suffices: an input's attribution is its
difference from the reference times that gradient. `behrt.modeling.encoder` names the dimensions.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from captum.attr import IntegratedGradients
from numpy.typing import NDArray
from torch import Tensor

from behrt.artifacts.artifact import Artifact
from behrt.artifacts.encoder_weights import load_encoder
from behrt.explain.provenance import InputLocation, InputProvenance
from behrt.explain.references import ReferencePatients
from behrt.modeling.calibration import Calibrator
from behrt.modeling.encoder import build_span_mask, compute_attention
from behrt.modeling.hazards import FloatArray
from behrt.tokenization.encoded import build_model_inputs

INITIAL_STEP_COUNT, MAX_STEP_COUNT = 6, 48
"""Quadrature points per path. The count doubles until the residual is within tolerance."""
_RESIDUAL_TOLERANCE = 0.01
"""Relative to the sum of the absolute attributions."""
_MAX_ACTIVATIONS = 2**21
"""The limit on batch * seq_len * dim * layers in one pass, which bounds memory use."""


class EmbeddedJourney(NamedTuple):
    """A journey's embeddings. Each delta is the journey's value minus the reference's."""

    input_embeddings: Tensor
    """[seq_len, dim]"""
    knowledge: Tensor
    """[seq_len, rank]; rank is 0 for a model with no knowledge bias."""
    code_deltas: Tensor
    """[seq_len, dim]"""
    feature_deltas: Tensor
    """[references, features, dim]"""
    knowledge_deltas: Tensor
    """[seq_len, rank]"""
    span_mask: Tensor
    """[seq_len, features]: 1 where a feature is added to a position."""


class InputAttributions(NamedTuple):
    """Attributions in log-odds, for each dimension of each input."""

    positions: NDArray[np.float32]
    """[seq_len, dim + rank]: through the code's embedding, then through its knowledge."""
    features: NDArray[np.float32]
    """[features, dim]"""
    baseline_log_odds: float
    """The weighted mean over the references."""


class ExpectedGradients:
    def __init__(self, artifact: Artifact, device: str = "cpu") -> None:
        self.model = load_encoder(artifact).fold_hierarchy().requires_grad_(False)
        torch.nn.Module.to(self.model, device)
        self._knowledge = artifact.knowledge
        self._calibrator = Calibrator(artifact.tasks, artifact.calibration)
        self.references = ReferencePatients(self.model, artifact.tokenizer, self._knowledge)

    def embed_journey(self, provenance: InputProvenance) -> EmbeddedJourney:
        model, references = self.model, self.references
        positions, features, _ = provenance.encoded
        inputs = {
            name: torch.tensor(array, device=model.device)
            for name, array in build_model_inputs(positions, features, self._knowledge).items()
        }
        code_embeddings = model.embed_tokens(inputs["codes"])
        feature_weights = inputs["weight"][:, None]
        feature_embeddings = feature_weights * model.embed_tokens(inputs["terms"])
        span_mask = build_span_mask(inputs["first"], inputs["last"], len(positions)).float()
        knowledge = inputs.get("knowledge", code_embeddings[:, :0])

        family_indices = references.family_indices[features["token"]]
        reference_features = feature_weights * references.family_embeddings[:, family_indices]
        reference_knowledge = (
            0 if references.diagnosis_knowledge is None else references.diagnosis_knowledge
        )
        position_mask = self._build_attribution_mask(provenance.position_locations)
        feature_mask = self._build_attribution_mask(provenance.feature_locations)
        return EmbeddedJourney(
            input_embeddings=code_embeddings + span_mask @ feature_embeddings,
            knowledge=knowledge,
            code_deltas=position_mask * (code_embeddings - references.diagnosis_embedding),
            feature_deltas=feature_mask * (feature_embeddings - reference_features),
            knowledge_deltas=position_mask * (knowledge - reference_knowledge),
            span_mask=span_mask,
        )

    def compute_log_odds(
        self, input_embeddings: Tensor, knowledge: Tensor, task_name: str, elapsed_days: float
    ) -> Tensor:
        """Map [batch, seq_len, dim] and [batch, seq_len, rank] to calibrated log-odds, [batch]."""
        layout = self._calibrator.layout
        hidden_states = self._run_layers(input_embeddings, knowledge)
        logits = self.model.compute_logits(self.model.pool_states(hidden_states))
        task_elapsed_days = np.full(len(layout.task_slices), elapsed_days)
        risks = self._calibrator.compute_risk_curves(logits, task_elapsed_days, torch)
        return torch.logit(risks[:, layout.horizon_indices[task_name]], 1e-15)

    def compute_attributions(
        self,
        journey: EmbeddedJourney,
        task_name: str,
        elapsed_days: float,
        step_count: int = INITIAL_STEP_COUNT,
    ) -> InputAttributions:
        baselines, target = _build_path_endpoints(journey)
        dim = journey.input_embeddings.shape[-1]
        weights = target.new_tensor(self.references.weights)[:, None, None]
        activation_count = journey.input_embeddings.numel() * len(self.model.layers)
        batch_size = max(_MAX_ACTIVATIONS // activation_count, len(baselines))

        def evaluate_points(points: Tensor) -> Tensor:
            input_embeddings, knowledge = points[..., :dim], points[..., dim:]
            return self.compute_log_odds(input_embeddings, knowledge, task_name, elapsed_days)

        endpoint_log_odds = evaluate_points(torch.cat([baselines, target]))
        baseline_log_odds = float(self.references.weights @ endpoint_log_odds[:-1].cpu().numpy())
        expected_total = float(endpoint_log_odds[-1]) - baseline_log_odds
        integrated_gradients = IntegratedGradients(evaluate_points, multiply_by_inputs=False)
        while True:
            gradients = integrated_gradients.attribute(
                target.expand_as(baselines),
                baselines,
                n_steps=step_count,
                internal_batch_size=batch_size,
            )
            positions, features = _multiply_by_deltas(weights * gradients.float(), journey)
            residual = expected_total - positions.sum() - features.sum()
            magnitude = np.abs(positions.sum(axis=1)).sum() + np.abs(features.sum(axis=1)).sum()
            if step_count >= MAX_STEP_COUNT or abs(residual) <= _RESIDUAL_TOLERANCE * magnitude:
                return InputAttributions(positions, features, baseline_log_odds)
            step_count *= 2

    def compute_attention_weights(self, journey: EmbeddedJourney) -> FloatArray:
        """Return the last layer's attention weights for the [CLS] query, [n_head, seq_len]."""
        layer, n_head = self.model.layers[-1], self.model.config.heads
        layer_inputs: list[Tensor] = []
        with layer.register_forward_pre_hook(lambda _, inputs: layer_inputs.extend(inputs[:2])):
            self._run_layers(journey.input_embeddings[None], journey.knowledge[None])
        hidden_states, attention_bias = layer_inputs
        query = layer.get_submodule("query")(hidden_states[:, :1])
        key = layer.get_submodule("key")(hidden_states)
        # With one-hot values, the output of attention equals its weights.
        value = torch.eye(hidden_states.shape[1]).to(hidden_states).repeat(1, n_head)[None]
        output = compute_attention(query, key, value, attention_bias[:, :, :1], n_head)
        attention_weights: FloatArray = output.view(n_head, -1).double().cpu().numpy()
        return attention_weights

    def _run_layers(self, input_embeddings: Tensor, knowledge: Tensor) -> Tensor:
        attention_mask = input_embeddings.new_zeros(input_embeddings.shape[:2])  # No padding.
        optional_knowledge = knowledge if knowledge.shape[-1] else None
        return self.model.run_layers(
            input_embeddings, attention_mask, optional_knowledge, first_only=True
        )

    def _build_attribution_mask(self, locations: Sequence[InputLocation | None]) -> Tensor:
        """Return [inputs, 1]. An input with no location keeps its value in the references."""
        has_location = [location is not None for location in locations]
        return torch.tensor(has_location, device=self.model.device)[:, None]


def _build_path_endpoints(journey: EmbeddedJourney) -> tuple[Tensor, Tensor]:
    """Return the references, [references, seq_len, dim + rank], and the journey, as one row."""
    reference_embeddings = (
        journey.input_embeddings - journey.code_deltas - journey.span_mask @ journey.feature_deltas
    )
    reference_knowledge = journey.knowledge - journey.knowledge_deltas
    reference_knowledge = reference_knowledge.expand(len(reference_embeddings), -1, -1)
    baselines = torch.cat([reference_embeddings, reference_knowledge], -1)
    return baselines, torch.cat([journey.input_embeddings, journey.knowledge], -1)[None]


def _multiply_by_deltas(
    gradients: Tensor, journey: EmbeddedJourney
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Convert weighted gradients, [references, seq_len, dim + rank], into attributions."""
    dim = journey.input_embeddings.shape[-1]
    embedding_gradients, knowledge_gradients = gradients.tensor_split([dim], -1)
    code_attributions = embedding_gradients.sum(0) * journey.code_deltas
    knowledge_attributions = knowledge_gradients.sum(0) * journey.knowledge_deltas
    positions = torch.cat([code_attributions, knowledge_attributions], dim=1)
    features = (journey.span_mask.T @ embedding_gradients * journey.feature_deltas).sum(0)
    return positions.detach().cpu().numpy(), features.detach().cpu().numpy()
