"""The losses: masked diagnoses in pretraining, and every task's hazards in fine-tuning."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from behrt.modeling.encoder import Behrt
from behrt.modeling.hazards import HazardLayout, compute_negative_log_likelihood
from behrt.tokenization.encoded import ModelInputs, build_model_inputs
from behrt.tokenization.tokenizer import Tokenizer
from behrt.tokenization.vocabulary import CONTEXT_TOKENS, MASK, SPECIAL_TOKENS, UNKNOWN_DIAGNOSIS
from training.data.array_table import IndexArray
from training.data.examples import ExampleMetadata, Examples
from training.data.future_codes import FUTURE_CODE_COUNT, unpack_future_codes
from training.data.knowledge import KnowledgeVectors
from training.recipes import TrainingRecipe

_DIAGNOSIS_DROPOUT = 0.01
"""The fraction of diagnoses replaced by the unknown token in fine-tuning, so that it is trained."""
_FINETUNING_FUTURE_CODE_WEIGHT = 0.02
_PRETRAINING_FUTURE_CODE_WEIGHT = 0.1
_DISTILLATION_WEIGHT = 0.9
"""The soft label's fraction of a task's loss, where there is one."""
_MAX_BASE_RATE_EXAMPLES = 50_000


class FutureCodeHead(nn.Linear):
    """Predicts the codes that an open stay records after `as_of`, starting at their base rates."""

    def __init__(self, width: int, examples: Examples) -> None:
        super().__init__(width, FUTURE_CODE_COUNT)
        targets = unpack_future_codes(examples.metadata.future_codes[:_MAX_BASE_RATE_EXAMPLES])
        rates = (targets.sum(axis=0) + 0.1) / (targets.any(axis=1).sum() + 1)
        nn.init.zeros_(self.weight)
        self.bias.data.copy_(torch.tensor(rates).logit())

    def compute_loss(self, pooled: Tensor, targets: Tensor) -> Tensor:
        """`pooled` has shape [batch, width], and `targets` [batch, FUTURE_CODE_COUNT]."""
        has_target = targets.any(dim=1).bool()
        total_loss = functional.binary_cross_entropy_with_logits(
            self(pooled[has_target]).float(), targets[has_target].float(), reduction="sum"
        )
        return total_loss / len(pooled)


class Objective(nn.Module):
    """An encoder and its training heads. `forward` takes the keys that `build_batch` returns."""

    accepts_loss_kwargs = False
    """Without this, the Trainer sees `**inputs` and passes `num_items_in_batch` to `forward`."""

    def __init__(
        self,
        model: Behrt,
        vectors: KnowledgeVectors | None,
        future_code_head: FutureCodeHead | None,
    ) -> None:
        super().__init__()
        self.model, self.vectors, self.future_code_head = model, vectors, future_code_head

    def build_batch(
        self, examples: Examples, rows: IndexArray, rng: np.random.Generator, is_training: bool
    ) -> ModelInputs:
        raise NotImplementedError

    def _build_inputs(
        self, positions: NDArray[np.void], features: NDArray[np.void], metadata: ExampleMetadata
    ) -> ModelInputs:
        inputs = build_model_inputs(positions, features, None)
        if self.vectors is not None:
            # The batch carries each distinct code's raw vector, so that the projection is trained.
            knowledge_rows, vector_indices = np.unique(positions["row"], return_inverse=True)
            inputs |= {"vectors": self.vectors[knowledge_rows], "vector_indices": vector_indices}
        if self.future_code_head:
            inputs["future_codes"] = unpack_future_codes(metadata.future_codes)
        return inputs

    def _encode_inputs(
        self, vectors: Tensor | None = None, vector_indices: Tensor | None = None, **inputs: Any
    ) -> Tensor:
        if vectors is not None and vector_indices is not None:
            projected_vectors = self.model.knowledge_projection(vectors.float())
            inputs["knowledge"] = functional.embedding(vector_indices, projected_vectors)
        return self.model.encode(**inputs)


class PretrainingObjective(Objective):
    diagnosis_tokens: Tensor
    """The token id of each class that `labels` indexes."""

    def __init__(
        self,
        model: Behrt,
        vectors: KnowledgeVectors | None,
        future_code_head: FutureCodeHead | None,
        tokenizer: Tokenizer,
        recipe: TrainingRecipe,
    ) -> None:
        super().__init__(model, vectors, future_code_head)
        code_ids, width = tokenizer.code_ids["diagnoses"], model.config.width
        token_ids = tokenizer.vocabulary.ids
        self._recipe, self._masking_rate = recipe, tokenizer.architecture.masking
        lookups = np.array([tokenizer.lookup_diagnosis(key) for key in code_ids]).reshape(-1, 2)
        self._class_tokens, self._class_knowledge_rows = lookups.T
        self._visit_position_tokens = [token_ids[name] for name in CONTEXT_TOKENS["position"]]
        self._visit_duration_tokens = [token_ids[name] for name in CONTEXT_TOKENS["days_long"]]
        self.register_buffer(
            "diagnosis_tokens", torch.tensor(list(code_ids.values()), dtype=torch.long)
        )
        self.transform = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width))
        self.prior_logits = nn.Parameter(torch.zeros(len(code_ids)))
        predicts_prolonged_stay = tokenizer.architecture.prolonged_stay
        self.prolonged_stay_head = nn.Linear(width, 1) if predicts_prolonged_stay else None

    def build_batch(
        self, examples: Examples, rows: IndexArray, rng: np.random.Generator, is_training: bool
    ) -> ModelInputs:
        (positions, features), metadata = examples.read_padded(rows), examples.metadata[rows]
        is_target = positions["token"] >= len(SPECIAL_TOKENS)
        is_target &= rng.random(positions.shape) < self._masking_rate
        if self._recipe.masks_latest_visit_only:
            is_visit_marker = np.isin(features["token"], self._visit_position_tokens)
            latest_visit_start = (features["first"] * is_visit_marker).max(axis=1, keepdims=True)
            is_target &= np.arange(positions.shape[1]) >= latest_visit_start
            is_duration = np.isin(features["token"], self._visit_duration_tokens)
            features[is_duration & (features["first"] >= latest_visit_start)] = 0
        labels = np.where(is_target, np.searchsorted(self._class_tokens, positions["token"]), -1)
        # As in BERT, 80% of the targets are masked, 10% are replaced and 10% are unchanged.
        draws = rng.random(positions.shape)
        positions[is_target & (draws < 0.8)] = (MASK, 0)
        is_replaced = is_target & (draws >= 0.9)
        replacements = rng.choice(len(self._class_tokens), int(is_replaced.sum()))
        positions["token"][is_replaced] = self._class_tokens[replacements]
        positions["row"][is_replaced] = self._class_knowledge_rows[replacements]
        # Knowledge vectors are looked up after masking, or they would reveal the targets.
        batch = self._build_inputs(positions, features, metadata) | {"labels": labels}
        if self.prolonged_stay_head:
            batch["has_prolonged_stay"] = metadata.has_prolonged_stay.astype(np.float32)
        return batch

    def forward(
        self,
        labels: Tensor,
        has_prolonged_stay: Tensor | None = None,
        future_codes: Tensor | None = None,
        **inputs: Tensor,
    ) -> dict[str, Tensor]:
        """`labels` has shape [batch, positions], and is -1 where there is no target."""
        states, is_target = self._encode_inputs(**inputs), labels >= 0
        targets = labels[is_target]
        if self._recipe.uses_in_batch_negatives:
            classes, targets = targets.unique(return_inverse=True)
        else:
            classes = torch.arange(len(self.diagnosis_tokens), device=labels.device)
        class_embeddings = self.model.embed_tokens(self.diagnosis_tokens[classes])
        logits = functional.linear(
            self.transform(states[is_target]), class_embeddings, self.prior_logits[classes]
        )
        loss = functional.cross_entropy(logits, targets, reduction="sum")
        loss = loss / is_target.sum().clamp(min=1)
        if self.prolonged_stay_head and has_prolonged_stay is not None:
            stay_logits = self.prolonged_stay_head(self.model.pool_states(states))[:, 0]
            loss = loss + functional.binary_cross_entropy_with_logits(
                stay_logits, has_prolonged_stay
            )
        if self.future_code_head and future_codes is not None:
            pooled = self.model.pool_states(states)
            future_code_loss = self.future_code_head.compute_loss(pooled, future_codes)
            loss = loss + _PRETRAINING_FUTURE_CODE_WEIGHT * future_code_loss
        return {"loss": loss}


class FinetuningObjective(Objective):
    task_loss_weights: Tensor

    def __init__(
        self,
        model: Behrt,
        vectors: KnowledgeVectors | None,
        future_code_head: FutureCodeHead | None,
        layout: HazardLayout,
        task_indices: list[int],
        task_loss_weights: list[float],
    ) -> None:
        """`task_indices` locates each of the layout's tasks among the examples' outcomes."""
        super().__init__(model, vectors, future_code_head)
        self._layout, self._task_indices = layout, task_indices
        self.register_buffer("task_loss_weights", torch.tensor(task_loss_weights))

    def build_batch(
        self, examples: Examples, rows: IndexArray, rng: np.random.Generator, is_training: bool
    ) -> ModelInputs:
        (positions, features), metadata = examples.read_padded(rows), examples.metadata[rows]
        if is_training:
            is_dropped = positions["token"] >= len(SPECIAL_TOKENS)
            is_dropped &= rng.random(positions.shape) < _DIAGNOSIS_DROPOUT
            positions[is_dropped] = (UNKNOWN_DIAGNOSIS, 0)
        outcomes = metadata.outcomes.select_tasks(self._task_indices)
        batch = self._build_inputs(positions, features, metadata)
        batch["labels"] = outcomes.compute_exposure(self._layout)
        if examples.soft_labels is not None:
            remaining_fractions = self._layout.compute_remaining_fractions(outcomes.elapsed_days)
            batch["soft_labels"] = examples.soft_labels[rows]
            batch["remaining_fractions"] = remaining_fractions.astype(np.float32)
        return batch

    def forward(
        self,
        labels: Tensor,
        soft_labels: Tensor | None = None,
        remaining_fractions: Tensor | None = None,
        future_codes: Tensor | None = None,
        **inputs: Tensor,
    ) -> dict[str, Tensor]:
        """`labels` is the exposure, [batch, 2, intervals]; `soft_labels` is [batch, tasks]."""
        pooled = self.model.pool_states(self._encode_inputs(**inputs, first_only=True))
        logits = self.model.compute_logits(pooled).float()
        interval_tasks = self._layout.task_indices
        survived_exposure, event_exposure = labels.unbind(dim=1)
        interval_losses = (
            compute_negative_log_likelihood(logits, survived_exposure, event_exposure, torch)
            * self.task_loss_weights[interval_tasks]
        )
        if soft_labels is None:
            loss = interval_losses.sum()
        else:
            with torch.autocast(logits.device.type, enabled=False):
                risk_curves = self._layout.compute_risks(logits, remaining_fractions, torch)
                risks = risk_curves[:, list(self._layout.horizon_indices.values())]
                soft_losses = functional.binary_cross_entropy(
                    risks.clamp(1e-6, 1 - 1e-6), soft_labels.nan_to_num(), reduction="none"
                )
            soft_weights = ~soft_labels.isnan() * _DISTILLATION_WEIGHT
            hard_loss = (interval_losses * (1 - soft_weights[:, interval_tasks])).sum()
            loss = hard_loss + (soft_losses * soft_weights * self.task_loss_weights).sum()
        loss = loss / len(logits)
        if self.training and self.future_code_head and future_codes is not None:
            future_code_loss = self.future_code_head.compute_loss(pooled, future_codes)
            loss = loss + _FINETUNING_FUTURE_CODE_WEIGHT * future_code_loss
        return {"loss": loss}
