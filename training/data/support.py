"""The ages, phases and times that the training examples cover, with margins.

Each bound starts from the value that several patients reach, so that a stray record cannot move
it, and is widened and rounded outward, so that it is no patient's own value.
"""

import math
from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from behrt.artifacts.model_card import TrainingSupport
from behrt.modeling.hazards import FloatArray
from behrt.tasks.definitions import Tasks
from behrt.timeline.timeline import ENCOUNTER_PHASES, EncounterPhase, StayAnchor
from training.data.examples import ExampleMetadata
from training.data.statistics import DatasetStatistics
from training.data.vocabulary import MIN_CELL_SIZE

_MIN_RANK = 3
_AGE_MARGIN, _AGE_STEP, _AGE_STANDARD_DEVIATIONS = 10, 5, 4
_MIN_OPEN_STAY_DAYS = 30
_MIN_MARGIN_DAYS: dict[StayAnchor, float] = {"admission": 0.25, "discharge": 1}
_ROUND_DAYS = (
    *(0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 7, 14, 30, 60, 90),
    *(120, 180, 365, 730, 1825, 3650, 36_525),
)


class _Range(NamedTuple):
    low: float
    high: float
    tail_share: float
    """The share of patients at or beyond each end."""


def select_supported_phases(
    metadata: ExampleMetadata, task_index: int
) -> tuple[EncounterPhase, ...]:
    """Return the most frequent phase of a task's labels, and each one with enough patients."""
    outcomes = metadata.outcomes
    is_labeled = outcomes.is_labeled[:, task_index]
    patient_counts = {
        phase: outcomes.count_patients(is_labeled & (metadata.phase_indices == phase_index))
        for phase_index, phase in enumerate(ENCOUNTER_PHASES)
    }
    min_count = min(_get_rank(outcomes.count_patients(is_labeled)), max(patient_counts.values()))
    return tuple(phase for phase, count in patient_counts.items() if count >= min_count)


def measure_support(
    metadata: ExampleMetadata, tasks: Tasks, statistics: DatasetStatistics
) -> TrainingSupport:
    """`metadata` describes the training examples, with one outcome for each of `tasks`."""
    is_labeled, kind_counts = metadata.outcomes.is_labeled, statistics.timed_kind_counts
    support = TrainingSupport(
        timed_kinds=sorted(kind for kind in kind_counts if kind_counts[kind] >= MIN_CELL_SIZE)
    )
    labeled = metadata[is_labeled.any(axis=1)]
    if ages := _find_range(labeled.ages, labeled.outcomes.patient_hashes):
        # A small cohort's extremes understate its tails, which the standard deviation covers.
        center, radius = labeled.ages.mean(), _AGE_STANDARD_DEVIATIONS * labeled.ages.std()
        min_age = min(ages.low - _AGE_MARGIN, center - radius)
        max_age = max(ages.high + _AGE_MARGIN, center + radius)
        support.min_age = max(support.min_age, _AGE_STEP * math.floor(min_age / _AGE_STEP))
        support.max_age = min(support.max_age, _AGE_STEP * math.ceil(max_age / _AGE_STEP))
    if stay_days := _find_day_range(labeled, "admission"):
        generous_days = min(10 * stay_days.high, support.max_open_stay_days)
        max_days = max(2 * stay_days.high, generous_days, _MIN_OPEN_STAY_DAYS)
        support.max_open_stay_days = _round_days_up(max_days)
    for task_index, (name, task) in enumerate(tasks.items()):
        if task.outcome == "label":
            support.task_days[name] = _measure_task_days(metadata[is_labeled[:, task_index]])
    return support


def _measure_task_days(metadata: ExampleMetadata) -> dict[StayAnchor, tuple[float, float]]:
    bounds = {}
    for anchor, margin_days in _MIN_MARGIN_DAYS.items():
        if days := _find_day_range(metadata, anchor):
            # Labels at varied times need a wider margin, the more so the fewer patients there are.
            spread = (days.high + margin_days) / (days.low + margin_days)
            factor = 2 * spread ** (8 * days.tail_share)
            min_days = _ROUND_DAYS[bisect_right(_ROUND_DAYS, days.low / factor) - 1]
            max_days = _round_days_up(max(days.high * factor, days.high + margin_days))
            bounds[anchor] = (min_days, max_days)
    return bounds


def _get_rank(patient_count: int) -> int:
    """Return how many of `patient_count` patients it takes to support a phase or a bound."""
    return max(_MIN_RANK, min(patient_count // 20, MIN_CELL_SIZE), patient_count // 1000)


def _find_day_range(metadata: ExampleMetadata, anchor: StayAnchor) -> _Range | None:
    has_anchor = ~np.isnan(metadata.stay_days) & (metadata.is_in_stay == (anchor == "admission"))
    return _find_range(metadata.stay_days[has_anchor], metadata.outcomes.patient_hashes[has_anchor])


def _find_range(values: FloatArray, patient_hashes: NDArray[np.uint64]) -> _Range | None:
    """Return the values that `_get_rank` patients reach, or None if there are too few patients."""
    patient_count = len(np.unique(patient_hashes))
    if patient_count < MIN_CELL_SIZE:
        return None
    rank = _get_rank(patient_count)

    def find_low_end(signed_values: FloatArray) -> float:
        order = np.argsort(signed_values)
        first_indices = np.unique(patient_hashes[order], return_index=True)[1]
        return float(signed_values[order[np.sort(first_indices)[rank - 1]]])

    return _Range(find_low_end(values), -find_low_end(-values), rank / patient_count)


def _round_days_up(days: float) -> float:
    return _ROUND_DAYS[bisect_left(_ROUND_DAYS, days, hi=len(_ROUND_DAYS) - 1)]
