"""Observed outcomes as arrays, and the binary labels that they imply at a task's horizon."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray

from behrt.modeling.hazards import FloatArray, HazardLayout
from behrt.tasks.definitions import Task
from behrt.tasks.labels import ObservedOutcome
from training.data.array_table import ArrayTable, BoolArray

UNLABELED = ObservedOutcome(elapsed_days=0.0, end_days=0.0, has_event=False)
_OUTCOME_DTYPE = np.dtype([("elapsed_days", float), ("end_days", float), ("has_event", bool)])


@dataclass(frozen=True, eq=False)
class OutcomeTable(ArrayTable):
    """The fields of `ObservedOutcome` with shape [examples, tasks], and each example's patient."""

    patient_hashes: NDArray[np.uint64]
    elapsed_days: FloatArray
    end_days: FloatArray
    has_event: BoolArray

    @classmethod
    def from_rows(
        cls,
        patient_hashes: Sequence[int],
        rows: Sequence[Sequence[ObservedOutcome]],
        task_count: int,
    ) -> Self:
        flat_records = np.fromiter(chain.from_iterable(rows), _OUTCOME_DTYPE)
        records = flat_records.reshape(len(rows), task_count)
        return cls(
            np.array(patient_hashes, np.uint64),
            records["elapsed_days"],
            records["end_days"],
            records["has_event"],
        )

    @property
    def is_labeled(self) -> BoolArray:
        """Where the outcome is not `UNLABELED`, with shape [examples, tasks]."""
        return np.asarray((self.elapsed_days != 0) | (self.end_days != 0) | self.has_event)

    def select_tasks(self, task_indices: list[int]) -> Self:
        return type(self)(
            self.patient_hashes,
            self.elapsed_days[:, task_indices],
            self.end_days[:, task_indices],
            self.has_event[:, task_indices],
        )

    def count_patients(self, rows: BoolArray | slice = slice(None)) -> int:
        return len(np.unique(self.patient_hashes[rows]))

    def compute_exposure(self, layout: HazardLayout) -> NDArray[np.float32]:
        """Return the survived and the event exposure, with shape [examples, 2, intervals]."""
        return layout.compute_exposure(self.elapsed_days, self.end_days, self.has_event)


@dataclass(frozen=True, eq=False)
class HorizonLabels:
    """One task's labels. The arrays have shape [examples]."""

    is_known: BoolArray
    """The outcome was undetermined at the prediction time, and is determined by the horizon."""
    is_positive: BoolArray
    weights: FloatArray
    """Inverse probability of censoring weights; 0 where the outcome is not known."""
    positive_patient_count: int
    negative_patient_count: int
    censored_count: int

    def has_min_events(self, min_events: int) -> bool:
        return min(self.positive_patient_count, self.negative_patient_count) >= min_events


def classify_at_horizon(
    task: Task,
    elapsed_days: FloatArray | float,
    end_days: FloatArray | float,
    has_event: BoolArray | bool,
) -> tuple[BoolArray, BoolArray]:
    """Return `is_known` and `is_positive` for the fields of one `ObservedOutcome` or of many."""
    occurred = np.logical_and(has_event, end_days <= task.horizon)
    is_known = np.logical_and(elapsed_days < task.horizon, occurred | (end_days >= task.horizon))
    return is_known, is_known & (occurred != task.is_duration)


def compute_horizon_labels(task: Task, outcomes: OutcomeTable, task_index: int) -> HorizonLabels:
    elapsed_days, end_days = outcomes.elapsed_days[:, task_index], outcomes.end_days[:, task_index]
    is_known, is_positive = classify_at_horizon(
        task, elapsed_days, end_days, outcomes.has_event[:, task_index]
    )
    is_censored = ~is_known & outcomes.is_labeled[:, task_index] & (elapsed_days < task.horizon)
    follow_up_days = np.minimum(end_days, task.horizon) - elapsed_days
    weights = np.zeros(len(outcomes))
    weights[is_known] = 1 / _estimate_uncensored_probability(
        follow_up_days[is_known], follow_up_days[is_censored]
    )
    return HorizonLabels(
        is_known=is_known,
        is_positive=is_positive,
        weights=weights,
        positive_patient_count=outcomes.count_patients(is_positive),
        negative_patient_count=outcomes.count_patients(is_known & ~is_positive),
        censored_count=int(is_censored.sum()),
    )


def _estimate_uncensored_probability(
    known_days: FloatArray, censored_days: FloatArray
) -> FloatArray:
    """Return the Kaplan-Meier probability that follow-up lasts until each of `known_days`."""
    censoring_days, censored_counts = np.unique(censored_days, return_counts=True)
    all_days = np.sort(np.r_[known_days, censored_days])
    remaining_counts = len(all_days) - np.searchsorted(all_days, censoring_days, "right")
    survival = np.cumprod(remaining_counts / (remaining_counts + censored_counts))
    probabilities: FloatArray = np.r_[1.0, survival][np.searchsorted(censoring_days, known_days)]
    return probabilities
