"""Selecting a population, and embedding each patient at the end of their first matching visit."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from behrt.artifacts.artifact import Artifact
from behrt.artifacts.encoder_weights import load_encoder
from behrt.schema.journey import Journey
from behrt.sources.parallel import map_partitions
from behrt.sources.source import RejectedRecord, Source, require_valid_journeys
from behrt.tasks.definitions import CodePatterns, Tasks, filter_diagnoses
from behrt.tasks.eligibility import get_ineligibility_reason
from behrt.tasks.follow_up import FollowUpRule
from behrt.tasks.labels import ObservedOutcome
from behrt.tasks.splits import hash_patient
from behrt.terminology.catalog import ICD10_GROUP, Catalog
from behrt.timeline.encounters import ClinicalEvent
from behrt.timeline.timeline import Timeline
from behrt.tokenization.encoded import EncodedJourney, build_model_inputs
from behrt.tokenization.tokenizer import Tokenizer
from training.data.array_table import BoolArray
from training.data.cohort import iter_labeled_timelines
from training.data.holdout import Holdout
from training.data.outcomes import UNLABELED


class SelectedPatient(NamedTuple):
    patient_hash: int
    encoded: EncodedJourney
    is_matching_position: BoolArray
    """The positions of the diagnoses that match the population's codes."""
    matching_categories: frozenset[str]
    categories: frozenset[str]
    """Of all the patient's diagnoses."""
    age: float
    bmi: float | None
    outcomes: list[ObservedOutcome]


class PatientEmbeddings(NamedTuple):
    diagnosis: NDArray[np.float32]
    """Represents the matching diagnoses, with shape [patients, 2 * width]."""
    risk: NDArray[np.float32]
    """The pooled state that the task heads read, with shape [patients, width]."""


@dataclass(frozen=True)
class PopulationSelector:
    """Selects patients with a diagnosis in `codes`, or with any diagnosis if `codes` is empty."""

    tokenizer: Tokenizer
    holdout: Holdout
    tasks: Tasks
    follow_up: FollowUpRule
    codes: CodePatterns

    def select_patients(self, source: Source, max_patients: int) -> list[SelectedPatient]:
        """Return the `max_patients` patients with the lowest hashes, a deterministic sample."""
        patients: dict[int, SelectedPatient] = {}
        for partition_patients in map_partitions(source, self, "Selecting", Counter()):
            patients = {patient.patient_hash: patient for patient in partition_patients} | patients
            patients = {key: patients[key] for key in sorted(patients)[:max_patients]}
        return list(patients.values())

    def __call__(self, records: Iterator[Journey | RejectedRecord]) -> list[SelectedPatient]:
        return list(filter(None, map(self._select_patient, require_valid_journeys(records))))

    def _select_patient(self, journey: Journey) -> SelectedPatient | None:
        record, catalog = self.holdout.assign_split(journey).record, self.holdout.catalog
        matching_end_times = (
            encounter.end
            for encounter in record.full_timeline.encounters
            if not encounter.is_open and self._find_matching_keys(encounter.events)
        )
        as_of = next(matching_end_times, None)
        if as_of is None or get_ineligibility_reason(timeline := record.cut_at(as_of)):
            return None
        matching_keys = self._find_matching_keys(timeline.diagnoses)
        matching_positions = {self.tokenizer.lookup_diagnosis(key) for key in matching_keys}
        encoded = self.tokenizer.encode(timeline)
        labeled = iter_labeled_timelines(record, self.tasks, self.follow_up, prediction_time=as_of)
        outcomes = next((outcomes for _, outcomes in labeled), {})
        return SelectedPatient(
            patient_hash=hash_patient(journey),
            encoded=encoded,
            is_matching_position=np.array(
                [position in matching_positions for position in encoded.positions.tolist()]
            ),
            matching_categories=frozenset(_get_category(key, catalog) for key in matching_keys),
            categories=frozenset(_get_category(key, catalog) for key in timeline.diagnosis_keys),
            age=record.get_age(as_of),
            bmi=_get_latest_bmi(timeline),
            outcomes=[outcomes.get(name, UNLABELED) for name in self.tasks],
        )

    def _find_matching_keys(self, events: list[ClinicalEvent]) -> set[str]:
        diagnoses = [event for event in events if event.kind == "diagnoses"]
        if self.codes:
            diagnoses = list(filter_diagnoses(diagnoses, self.codes, self.holdout.catalog))
        return {diagnosis.key for diagnosis in diagnoses}


@torch.inference_mode()
def embed_patients(patients: list[SelectedPatient], artifact: Artifact) -> PatientEmbeddings:
    """Return two embeddings of each patient.

    Fine-tuning makes the last layer's states similar for diseases of similar risk. The diagnosis
    embedding therefore joins those states with the input embeddings of the matching categories.
    """
    model, tokenizer = load_encoder(artifact).fold_hierarchy(), artifact.tokenizer
    diagnosis_states, category_embeddings, pooled_states = [], [], []
    for patient in patients:
        encoded = patient.encoded
        arrays = build_model_inputs(
            encoded.positions[None], encoded.features[None], artifact.knowledge
        )
        inputs: dict[str, Any] = {name: torch.from_numpy(array) for name, array in arrays.items()}
        states = model.encode(**inputs)
        positions = np.flatnonzero(patient.is_matching_position).tolist() or [0]
        diagnosis_states.append(states[0, positions].mean(dim=0))
        pooled_states.append(model.pool_states(states)[0])
        tokens = [tokenizer.lookup_diagnosis(key)[0] for key in sorted(patient.matching_categories)]
        category_embeddings.append(model.embed_tokens(torch.tensor(tokens)).mean(dim=0))
    blocks = [_normalize_rows(diagnosis_states), _normalize_rows(category_embeddings)]
    return PatientEmbeddings(torch.cat(blocks, dim=1).numpy(), torch.stack(pooled_states).numpy())


def _normalize_rows(rows: list[torch.Tensor]) -> torch.Tensor:
    """Stack and center `rows`, and scale them to a mean norm of 1."""
    matrix = torch.stack(rows)
    centered = matrix - matrix.mean(dim=0)
    # The clamp avoids amplifying rounding error when all patients share one category.
    mean_norm: torch.Tensor = centered.norm(dim=1).mean().clamp(min=1e-3)
    return centered / mean_norm


def _get_category(key: str, catalog: Catalog) -> str:
    """Return an ICD code's three-character category, or any other code unchanged."""
    return [code for code in catalog.get_lineage(key) if not code.startswith(ICD10_GROUP)][-1]


def _get_latest_bmi(timeline: Timeline) -> float | None:
    series = [(event.time, event.value) for event in timeline.iter_events() if event.kind == "bmi"]
    return max(series)[1] if series else None
