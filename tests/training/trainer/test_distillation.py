from pathlib import Path

import numpy as np
import pytest

from behrt.sources.detection import open_source
from tests.journeys import generate_labeled_cohort, write_jsonl
from training.data.preparation import prepare_training_data, select_trainable_tasks
from training.options import TrainingOptions
from training.trainer.distillation import compute_teacher_probabilities


def prepare_cohort(documents, directory, **overrides):
    data = str(write_jsonl(directory / "data.jsonl", documents))
    options = TrainingOptions(data, Path(), **overrides)
    return prepare_training_data(options, open_source(data), None, finetuning=True).cohort


def test_unlabeled_patients_get_soft_labels_in_the_labeled_encounter_phase(tmp_path):
    documents = generate_labeled_cohort(3000)
    for document in documents[1500:]:
        document["labels"] = []
    cohort = prepare_cohort(documents, tmp_path)
    tasks, _ = select_trainable_tasks(cohort, min_events=10)
    risks = compute_teacher_probabilities(cohort, tasks, None, seed=0)["train"][:, 0]

    metadata = cohort.examples["train"].metadata
    is_labeled = metadata.outcomes.is_labeled.any(axis=1)
    is_admission = metadata.phase_indices == 0
    np.testing.assert_array_equal(np.isnan(risks), ~is_admission)
    event_rate = metadata.outcomes.has_event[is_labeled, 0].mean()
    assert risks[is_admission & ~is_labeled].mean() == pytest.approx(event_rate, abs=0.03)
    assert risks[is_admission & ~is_labeled].std() > 0.1


def test_paper_presets_have_no_teachers_and_pretrain_on_whole_journeys(tmp_path):
    cohort = prepare_cohort(generate_labeled_cohort(100), tmp_path, architecture="exbehrt")
    assert not cohort.features
    assert len(cohort.journey_examples["train"]) > 0
    assert not cohort.examples["train"].metadata.future_codes.astype(bool).any()
