"""The baseline method: Captum's GradientShap, with references sampled from the cohort's codes."""

import math
from collections import defaultdict

import numpy as np
import torch
from captum.attr import GradientShap
from torch import Tensor

from behrt.explain.explainer import Explainer
from behrt.explain.provenance import InputProvenance
from behrt.modeling.encoder import build_span_mask
from behrt.tasks.eligibility import TaskWindow, get_task_window
from behrt.tokenization.encoded import build_model_inputs
from benchmarks.explanations.cases import ExplanationCase

_BATCH_SIZE = 16


class GradientShapBaseline:
    def __init__(self, explainer: Explainer, cohort: list[ExplanationCase]) -> None:
        self.explainer, self.artifact = explainer, cohort[0].scorer.artifact
        provenances = [explainer.trace_inputs(case.timeline) for case in cohort]
        self.position_pool = np.concatenate(
            [
                provenance.encoded.positions[list(map(bool, provenance.position_locations))]
                for provenance in provenances
            ]
        )
        features = np.concatenate([provenance.encoded.features for provenance in provenances])
        token_parts = (token.split("\t") for token in self.artifact.tokenizer.vocabulary.tokens)
        family_names = [f"{parts[0]} {len(parts)}" for parts in token_parts]
        self.family_by_token = np.unique(family_names, return_inverse=True)[1]
        self.feature_pools = {
            family: features[self.family_by_token[features["token"]] == family]
            for family in set(self.family_by_token)
        }

    def compute_attributions(self, case: ExplanationCase, sample_count: int) -> dict[str, float]:
        """Return the attribution of each request path."""
        provenance = self.explainer.trace_inputs(case.timeline)
        positions, features = provenance.encoded.positions, provenance.encoded.features
        window = get_task_window(self.artifact.tasks[case.task], case.timeline)
        assert isinstance(window, TaskWindow)
        first, last = (torch.tensor(features[field].copy()) for field in ("first", "last"))
        span_mask = build_span_mask(first, last, len(positions)).float()

        def compute_log_odds(codes: Tensor, knowledge: Tensor, feature_vectors: Tensor) -> Tensor:
            return self.explainer.gradients.compute_log_odds(
                codes + span_mask @ feature_vectors, knowledge, case.task, window.elapsed_days
            )

        inputs = self._embed_inputs(positions[None], features[None])
        totals = np.zeros(len(positions) + len(features))
        batches = np.array_split(range(sample_count), math.ceil(sample_count / _BATCH_SIZE))
        for batch_size in map(len, batches):
            references = self._sample_references(provenance, batch_size)
            attributions = GradientShap(compute_log_odds).attribute(inputs, references, batch_size)
            code_sums, knowledge_sums, feature_sums = (
                tensor[0].sum(dim=1).detach().numpy() for tensor in attributions
            )
            totals += np.r_[code_sums + knowledge_sums, feature_sums] * batch_size / sample_count
        totals_by_path: dict[str, float] = defaultdict(float)
        locations = provenance.position_locations + provenance.feature_locations
        for location, total in zip(locations, totals, strict=True):
            if location:
                totals_by_path[location.origin.paths[0]] += total
        return totals_by_path

    def _sample_references(self, provenance: InputProvenance, count: int) -> tuple[Tensor, ...]:
        positions = np.tile(provenance.encoded.positions, (count, 1))
        features = np.tile(provenance.encoded.features, (count, 1))
        position_mask = np.array(list(map(bool, provenance.position_locations)))
        feature_mask = np.array(list(map(bool, provenance.feature_locations)))
        shape = (count, position_mask.sum())
        positions[:, position_mask] = np.random.choice(self.position_pool, shape)
        families = self.family_by_token[features[0]["token"]]
        for family in set(families[feature_mask]):
            family_mask = feature_mask & (families == family)
            shape = (count, family_mask.sum())
            features[:, family_mask] = np.random.choice(self.feature_pools[family], shape)
        return self._embed_inputs(positions, features)

    def _embed_inputs(self, positions: np.ndarray, features: np.ndarray) -> tuple[Tensor, ...]:
        arrays = build_model_inputs(positions, features, self.artifact.knowledge)
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        embed_tokens = self.explainer.gradients.model.embed_tokens
        return (
            embed_tokens(tensors["codes"]),
            tensors["knowledge"],
            tensors["weight"][..., None] * embed_tokens(tensors["terms"]),
        )
