"""Discrete-time hazards: one logit for each interval of each task, concatenated on one axis.

A logit z gives its interval the cumulative hazard softplus(z), so the conditional probability of
the event in that interval is sigmoid(z). The hazard rate is constant within an interval. Functions
with an `xp` parameter take NumPy or torch, so training, scoring and explanations share them.
"""

from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from behrt.tasks.definitions import Tasks

FloatArray = NDArray[np.float64]


class HazardLayout:
    """The task and the time span of each index on the `intervals` axis."""

    def __init__(self, tasks: Tasks) -> None:
        interval_counts = [len(task.edges) for task in tasks.values()]
        stop_indices = np.cumsum(interval_counts, dtype=int).tolist()
        self.task_slices = {
            name: slice(stop - count, stop)
            for name, stop, count in zip(tasks, stop_indices, interval_counts, strict=True)
        }
        self.task_indices = np.repeat(np.arange(len(tasks)), interval_counts)
        self.start_days = np.array(
            [day for task in tasks.values() for day in (0, *task.edges[:-1])], float
        )
        self.end_days = np.array([day for task in tasks.values() for day in task.edges], float)
        self.horizon_indices = {
            name: self.task_slices[name].start + task.edges.index(task.horizon)
            for name, task in tasks.items()
        }
        is_duration = np.array([task.is_duration for task in tasks.values()], bool)
        self._is_survival_curve = is_duration[self.task_indices]
        # Multiplying by this [intervals, intervals] matrix takes a cumulative sum within each task.
        self._cumsum_matrix = np.triu(self.task_indices[:, None] == self.task_indices).astype(float)

    def compute_remaining_fractions(self, elapsed_days: FloatArray) -> FloatArray:
        """Return the fraction of each interval after `elapsed_days`, with shape [..., intervals].

        `elapsed_days` has shape [..., tasks].
        """
        return self._compute_overlap(elapsed_days[..., self.task_indices], self.end_days)

    def compute_exposure(
        self, elapsed_days: NDArray[Any], end_days: NDArray[Any], has_event: NDArray[Any]
    ) -> NDArray[np.float32]:
        """Return the survived and the event fractions, stacked with shape [..., 2, intervals].

        Each argument has shape [..., tasks] and is zero for a task with no label. Observation runs
        from `elapsed_days` to `end_days`, and ends in the event if `has_event`, else in censoring.
        The event fraction is the part of the event's interval that follows `elapsed_days`.
        """
        elapsed_days, end_days, has_event = (
            array[..., self.task_indices] for array in (elapsed_days, end_days, has_event)
        )
        is_event_interval = (
            (has_event > 0)
            & (end_days <= self.end_days)
            & ((end_days > self.start_days) | (self.start_days == 0))
        )
        observed_fractions = self._compute_overlap(
            elapsed_days, np.minimum(end_days, self.end_days)
        )
        remaining_fractions = np.maximum(self._compute_overlap(elapsed_days, self.end_days), 1e-6)
        return np.stack(
            [observed_fractions * ~is_event_interval, remaining_fractions * is_event_interval],
            axis=-2,
            dtype=np.float32,
        )

    def compute_risks(self, logits: Any, remaining_fractions: Any, xp: ModuleType = np) -> Any:
        """Return the probability at the end of each interval, with shape [..., intervals].

        It is the survival probability for a duration task, and the cumulative incidence otherwise.
        """
        cumsum_matrix = xp.asarray(self._cumsum_matrix, dtype=logits.dtype, device=logits.device)
        is_survival_curve = xp.asarray(self._is_survival_curve, device=logits.device)
        log_survival = -(_compute_softplus(logits, xp) * remaining_fractions) @ cumsum_matrix
        return xp.where(is_survival_curve, xp.exp(log_survival), -xp.expm1(log_survival))

    def _compute_overlap(self, from_days: FloatArray, to_days: FloatArray) -> FloatArray:
        """Return the fraction of each interval in a span. `to_days` is at most `self.end_days`."""
        overlap_days = np.maximum(to_days - np.maximum(from_days, self.start_days), 0)
        fractions: FloatArray = overlap_days / (self.end_days - self.start_days)
        return fractions


def compute_negative_log_likelihood(
    logits: Any, survived_fractions: Any, event_fractions: Any, xp: ModuleType
) -> Any:
    """Return the loss of each interval, given the two outputs of `compute_exposure`."""
    hazards = _compute_softplus(logits, xp)
    event_probabilities = xp.where(event_fractions > 0, -xp.expm1(-hazards * event_fractions), 1.0)
    return hazards * survived_fractions - xp.log(event_probabilities + 1e-12)


def _compute_softplus(logits: Any, xp: ModuleType) -> Any:
    return xp.logaddexp(logits, xp.zeros_like(logits))
