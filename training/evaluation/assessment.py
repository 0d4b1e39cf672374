"""Calibration and score distributions, computed from a model's uncalibrated logits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from behrt.inference.drift import compute_band_shares
from behrt.modeling.calibration import Calibration, Calibrator
from behrt.modeling.encoder import Behrt
from behrt.modeling.hazards import FloatArray, HazardLayout
from behrt.tasks.definitions import Tasks
from behrt.tokenization.encoded import build_model_inputs
from training.data.array_table import ArrayTable
from training.data.examples import Examples
from training.data.outcomes import OutcomeTable
from training.data.vocabulary import MIN_CELL_SIZE
from training.evaluation.calibration import fit_calibration

_BATCH_SIZE = 64


@dataclass(frozen=True, eq=False)
class LabeledLogits(ArrayTable):
    outcomes: OutcomeTable
    logits: NDArray[np.float32]
    """Uncalibrated, with shape [examples, intervals]."""


def predict_logits(
    model: Behrt, knowledge: NDArray[np.float16] | None, examples: Examples, task_indices: list[int]
) -> LabeledLogits:
    """`task_indices` locates each of the model's tasks among the examples' outcomes."""
    logits = np.zeros((len(examples), model.interval_head.out_features), np.float32)
    order = examples.sort_rows_by_length()
    for start in range(0, len(order), _BATCH_SIZE):
        rows = order[start : start + _BATCH_SIZE]
        inputs = build_model_inputs(*examples.read_padded(rows), knowledge)
        logits[rows] = model.run_inference(inputs)
    return LabeledLogits(examples.metadata.outcomes.select_tasks(task_indices), logits)


def fit_calibrations(tasks: Tasks, examples: LabeledLogits) -> dict[str, Calibration]:
    layout, outcomes = HazardLayout(tasks), examples.outcomes
    exposure = outcomes.compute_exposure(layout)
    return {
        name: fit_calibration(
            examples.logits[:, intervals], exposure[:, :, intervals], outcomes.patient_hashes
        )
        for name, intervals in layout.task_slices.items()
    }


def compute_score_distributions(
    tasks: Tasks, calibrations: dict[str, Calibration], examples: LabeledLogits
) -> dict[str, list[float]]:
    """Return the share of each score band, for tasks with at least `MIN_CELL_SIZE` patients."""
    risks, distributions = _compute_horizon_risks(tasks, calibrations, examples), {}
    for task_index, name in enumerate(tasks):
        is_labeled = examples.outcomes.is_labeled[:, task_index]
        if examples.outcomes.count_patients(is_labeled) >= MIN_CELL_SIZE:
            scores = risks[is_labeled, task_index].round(7).tolist()
            distributions[name] = compute_band_shares(scores)
    return distributions


def _compute_horizon_risks(
    tasks: Tasks, calibrations: dict[str, Calibration], examples: LabeledLogits
) -> FloatArray:
    calibrator, elapsed_days = Calibrator(tasks, calibrations), examples.outcomes.elapsed_days
    risks: FloatArray = calibrator.compute_horizon_risks(examples.logits, elapsed_days)
    return risks
