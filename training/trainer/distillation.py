"""Knowledge distillation from gradient-boosted trees, for cohorts too small for the encoder alone.

A teacher's probability has much less variance than a binary label, and also exists for
unlabeled patients.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csr_array
from scipy.special import xlogy
from sklearn.decomposition import PCA
from tqdm import tqdm

from behrt.modeling.hazards import FloatArray
from behrt.schema.journey import Split
from behrt.tasks.definitions import Task, Tasks
from behrt.timeline.timeline import ENCOUNTER_PHASES
from training.baselines.boosting import (
    BoosterTrainer,
    ColumnSelector,
    TabularDataset,
    build_tabular_dataset,
    predict_risks,
)
from training.data.array_table import BoolArray
from training.data.cohort import Cohort
from training.data.examples import ExampleMetadata
from training.data.future_codes import unpack_future_codes
from training.data.knowledge import KnowledgeVectors
from training.data.outcomes import compute_horizon_labels

type BySplit[T] = dict[Split, T]
"""One value for each of `_SPLITS`."""

_SPLITS: tuple[Split, ...] = ("train", "validation")
_MIN_EVENTS: BySplit[int] = {"train": 50, "validation": 10}
_DESCRIPTION_COMPONENTS = 24
_HISTOGRAM_BINS = 64
_ENSEMBLE_PARAMETERS = (
    {"max_depth": 4, "reg_lambda": 5, "min_child_weight": 0.3},
    {"max_depth": 6, "reg_lambda": 50, "colsample_bytree": 0.2},
    {"max_depth": 8, "reg_lambda": 100, "colsample_bynode": 0.4, "min_child_weight": 0.3},
)
_DESCRIPTION_ENSEMBLE_PARAMETERS = ({"max_depth": 6, "reg_lambda": 20},)
"""For the teachers whose features include the diagnoses' description embeddings."""
_BINARY_TARGET_LEARNING_RATE = 0.08
_SMOOTHED_TARGET_LEARNING_RATE = 0.16
"""Higher, since smoothed targets take many more trees to overfit."""
_SMOOTHING_PARAMETERS = {"max_depth": 5, "reg_lambda": 20, "learning_rate": 0.12}
_SMOOTHING_WEIGHT = 0.7


def compute_teacher_probabilities(
    cohort: Cohort, tasks: Tasks, vectors: KnowledgeVectors | None, seed: int
) -> BySplit[NDArray[np.float32]]:
    """Return soft labels with shape [examples, tasks]; NaN where no teacher applies."""
    metadata = {split: cohort.examples[split].metadata for split in _SPLITS}
    soft_labels = {
        split: np.full((len(metadata[split]), len(tasks)), np.nan, np.float32) for split in _SPLITS
    }
    if not (cohort.features and all(metadata.values())):
        return soft_labels
    selector = ColumnSelector(cohort.features["train"])
    features = {split: selector.select_columns(cohort.features[split]) for split in _SPLITS}
    descriptions = None if vectors is None else _compute_description_features(cohort, vectors)
    progress = tqdm(tasks.values(), "Fitting teachers", unit="task", disable=None)
    for column, (task, task_index) in enumerate(
        zip(progress, cohort.get_task_indices(tasks), strict=True)
    ):
        if not all(
            compute_horizon_labels(task, metadata[split].outcomes, task_index).has_min_events(count)
            for split, count in _MIN_EVENTS.items()
        ):
            continue
        masks, datasets, future_codes = {}, {}, {}
        for split in _SPLITS:
            mask = masks[split] = _find_applicable_examples(task, metadata[split], task_index)
            outcomes = metadata[split].outcomes
            dataset = build_tabular_dataset(task, outcomes, task_index, features[split])
            datasets[split] = dataset.select_rows(mask)
            future_codes[split] = _build_future_code_matrix(metadata[split].future_codes[mask])
        task_descriptions = descriptions and {
            split: descriptions[split][masks[split]] for split in _SPLITS
        }
        risks = _predict_task_risks(datasets, future_codes, task_descriptions, seed)
        for split in _SPLITS:
            soft_labels[split][masks[split], column] = risks[split]
    return soft_labels


def _find_applicable_examples(task: Task, metadata: ExampleMetadata, task_index: int) -> BoolArray:
    """Return where `task` applies and its horizon has not elapsed."""
    is_labeled = metadata.outcomes.is_labeled
    applies = is_labeled[:, task_index]
    if task.outcome == "label" and not task.has_population:
        task_phases = [ENCOUNTER_PHASES.index(phase) for phase in task.moments]
        is_in_task_phase = np.isin(metadata.phase_indices, task_phases)
        applies = applies | (is_in_task_phase & ~is_labeled.any(axis=1))
    return np.asarray(applies & (metadata.outcomes.elapsed_days[:, task_index] < task.horizon))


def _predict_task_risks(
    datasets: BySplit[TabularDataset],
    future_codes: BySplit[csr_array],
    descriptions: BySplit[csr_array] | None,
    seed: int,
) -> BySplit[FloatArray]:
    selector = ColumnSelector(datasets["train"].features)
    datasets = {
        split: replace(dataset, features=selector.select_columns(dataset.features))
        for split, dataset in datasets.items()
    }
    learning_rate = _BINARY_TARGET_LEARNING_RATE
    if future_codes["train"].nnz:
        datasets = _smooth_targets(datasets, future_codes, seed)
        learning_rate = _SMOOTHED_TARGET_LEARNING_RATE
    risks = _predict_with_ensemble(datasets, _ENSEMBLE_PARAMETERS, learning_rate, seed)
    if not descriptions:
        return risks
    description_risks = _predict_with_ensemble(
        _append_features(datasets, descriptions),
        _DESCRIPTION_ENSEMBLE_PARAMETERS,
        learning_rate,
        seed,
    )
    return _blend_risks(risks, description_risks, datasets["validation"])


def _predict_with_ensemble(
    datasets: BySplit[TabularDataset],
    member_parameters: Sequence[Mapping[str, float]],
    learning_rate: float,
    seed: int,
) -> BySplit[FloatArray]:
    """Fit one booster for each of `member_parameters`, and average their predictions."""
    trainer = _create_booster_trainer(datasets, seed)
    boosters = [
        trainer.fit(learning_rate=learning_rate, **parameters) for parameters in member_parameters
    ]
    return {
        split: np.mean([predict_risks(booster, dataset.features) for booster in boosters], axis=0)
        for split, dataset in datasets.items()
    }


def _blend_risks(
    base_risks: BySplit[FloatArray],
    description_risks: BySplit[FloatArray],
    validation: TabularDataset,
) -> BySplit[FloatArray]:
    """Mix the two predictions with the weight that minimizes the validation loss.

    Descriptions help where examples have few codes, and only add noise where they have many.
    """

    def interpolate_risks(split: Split, weight: float) -> FloatArray:
        return base_risks[split] + weight * (description_risks[split] - base_risks[split])

    def compute_validation_loss(weight: float) -> float:
        risks, targets = interpolate_risks("validation", weight), validation.targets
        return float(-validation.weights @ (xlogy(targets, risks) + xlogy(1 - targets, 1 - risks)))

    best_weight = min(np.linspace(0, 1, 5), key=compute_validation_loss)
    return {split: interpolate_risks(split, best_weight) for split in _SPLITS}


def _append_features(
    datasets: BySplit[TabularDataset], features: BySplit[csr_array]
) -> BySplit[TabularDataset]:
    return {
        split: replace(dataset, features=sparse.hstack([dataset.features, features[split]], "csr"))
        for split, dataset in datasets.items()
    }


def _smooth_targets(
    datasets: BySplit[TabularDataset], future_codes: BySplit[csr_array], seed: int
) -> BySplit[TabularDataset]:
    """Move each target toward its risk given the future codes: the same mean, less variance."""
    privileged_datasets = _append_features(datasets, future_codes)
    booster = _create_booster_trainer(privileged_datasets, seed).fit(**_SMOOTHING_PARAMETERS)
    smoothed_datasets = {}
    for split, dataset in datasets.items():
        risks = predict_risks(booster, privileged_datasets[split].features)
        risk_weights = np.where(dataset.weights > 0, _SMOOTHING_WEIGHT, 1)
        targets = risk_weights * risks + (1 - risk_weights) * dataset.targets
        smoothed_datasets[split] = TabularDataset(dataset.features, targets, np.ones(len(targets)))
    return smoothed_datasets


def _create_booster_trainer(datasets: BySplit[TabularDataset], seed: int) -> BoosterTrainer:
    train, validation = (datasets[split].drop_unweighted_rows() for split in _SPLITS)
    return BoosterTrainer(train, validation, seed, _HISTOGRAM_BINS)


def _build_future_code_matrix(bitsets: NDArray[np.bytes_]) -> csr_array:
    chunks = np.array_split(bitsets, len(bitsets) // 2**14 + 1)
    matrices = [csr_array(unpack_future_codes(chunk)) for chunk in chunks]
    return sparse.vstack(matrices, "csr", np.float32)


def _compute_description_features(cohort: Cohort, vectors: KnowledgeVectors) -> BySplit[csr_array]:
    """Return the principal components of each example's mean description embedding."""
    pooling = {
        split: cohort.examples[split].build_knowledge_pooling_matrix(len(vectors))
        for split in _SPLITS
    }
    stride = pooling["train"].shape[0] // 10_000 + 1
    sample = pooling["train"][::stride] @ vectors.astype(np.float32)
    pca = PCA(min(_DESCRIPTION_COMPONENTS, *sample.shape), svd_solver="covariance_eigh")
    projected_vectors = vectors @ pca.fit(sample).components_.T
    return {split: csr_array(matrix @ projected_vectors) for split, matrix in pooling.items()}
