"""The reference patients: the baselines of the attributions, built from aggregate counts only.

A reference keeps the patient's visits. Each diagnosis is replaced by the cohort's mean diagnosis,
other entries are removed, and BMI, smoking and timing take the cohort's mean embedding. There is
one reference for each combination of two ages and two sexes.
"""

from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from behrt.modeling.encoder import Behrt
from behrt.modeling.hazards import FloatArray
from behrt.timeline.timeline import ADULT_AGE
from behrt.tokenization.tokenizer import Tokenizer
from behrt.tokenization.vocabulary import CATEGORIES, CONTEXT_TOKENS, KNOTS, make_token_name

_AGE_QUANTILES = (0.25, 0.75)
_FLAG_FAMILIES = [family for family, members in CATEGORIES.items() if len(members) == 1]


class ReferencePatients:
    weights: FloatArray
    """[references]: the weight of each reference in the expectation."""
    family_indices: NDArray[np.int64]
    """[vocab_size]: each token's index on the families axis; 0 if a reference omits the token."""
    family_embeddings: Tensor
    """[references, 1 + families, dim]: the embedding of each context family. Index 0 is zeros."""
    diagnosis_embedding: Tensor
    """[dim]: the mean embedding of a diagnosis."""
    diagnosis_knowledge: Tensor | None
    """[rank]: the mean f(e) of a diagnosis."""

    def __init__(
        self, model: Behrt, tokenizer: Tokenizer, knowledge: NDArray[np.float16] | None
    ) -> None:
        vocabulary, table = tokenizer.vocabulary, model.token_embeddings.weight
        families = [family for family in CONTEXT_TOKENS if family not in _FLAG_FAMILIES]
        frequencies, embeddings = {}, {}
        self.family_indices = np.zeros(len(table), int)
        for index, family in enumerate(families, start=1):
            token_ids = [vocabulary.ids[name] for name in CONTEXT_TOKENS[family]]
            self.family_indices[token_ids] = index
            frequencies[family] = _get_token_frequencies(family, vocabulary.shares)
            embeddings[family] = table[token_ids]

        means = {
            family: _average_embeddings(embeddings[family], frequencies[family])
            for family in families
        }
        age_embeddings = _interpolate_age_embeddings(embeddings["age"], frequencies["age"])
        self.family_embeddings = torch.stack(
            [
                torch.stack([torch.zeros_like(age), *(means | {"age": age, "sex": sex}).values()])
                for age, sex in product(age_embeddings, embeddings["sex"][:2])
            ]
        )
        self.weights = np.tile(frequencies["sex"][:2] + 1e-6, len(age_embeddings))
        self.weights /= self.weights.sum()

        diagnoses, patient_counts = _count_leaf_diagnoses(tokenizer)
        diagnosis_ids, knowledge_rows = diagnoses.T
        self.diagnosis_embedding = _average_embeddings(
            table[diagnosis_ids.tolist()], patient_counts
        )
        self.diagnosis_knowledge = None
        if knowledge is not None:
            mean_knowledge = patient_counts / patient_counts.sum() @ knowledge[knowledge_rows]
            self.diagnosis_knowledge = torch.tensor(mean_knowledge).to(table)


def _average_embeddings(embeddings: Tensor, weights: FloatArray) -> Tensor:
    return torch.tensor(weights / weights.sum()).to(embeddings) @ embeddings


def _interpolate_age_embeddings(knot_embeddings: Tensor, frequencies: FloatArray) -> list[Tensor]:
    """Return the embedding at each of `_AGE_QUANTILES`, between the two nearest knots."""
    knot_indices = np.arange(len(frequencies))
    knot_quantiles = (np.cumsum(frequencies) - frequencies / 2) / frequencies.sum()
    return [
        _average_embeddings(knot_embeddings, (1 - np.abs(knot_indices - fractional_index)).clip(0))
        for fractional_index in np.interp(_AGE_QUANTILES, knot_quantiles, knot_indices)
    ]


def _get_token_frequencies(family: str, stored_frequencies: dict[str, float]) -> FloatArray:
    """Return the stored frequencies, or uniform ones (over adults, for age) if there are none."""
    frequencies = np.array([stored_frequencies.get(name, 0.0) for name in CONTEXT_TOKENS[family]])
    if not frequencies.any():
        frequencies[:] = np.array(KNOTS["age"]) >= ADULT_AGE if family == "age" else 1
    return frequencies


def _count_leaf_diagnoses(tokenizer: Tokenizer) -> tuple[NDArray[np.int64], FloatArray]:
    """Return each leaf code's (token id, knowledge row), and its number of training patients."""
    patient_counts = {
        key: tokenizer.vocabulary.patients.get(make_token_name("diagnoses", key), 1)
        for key in tokenizer.catalog.select_leaf_codes(tokenizer.code_ids["diagnoses"])
    } or {"": 1}
    diagnoses = np.array([tokenizer.lookup_diagnosis(key) for key in patient_counts])
    return diagnoses, np.array([*patient_counts.values()], float)
