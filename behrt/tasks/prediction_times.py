"""Sampling of the prediction times used for training and evaluation.

Clients request scores at admission, during a stay, at discharge and between stays, so all four
phases are sampled. Whether a time is selected depends only on the data that precedes it.
"""

import math
from collections.abc import Iterable, Iterator
from random import Random

from behrt.tasks.definitions import Task, filter_diagnoses
from behrt.tasks.splits import hash_patient
from behrt.timeline.timeline import PatientRecord
from behrt.timestamps import DAY, NEVER

_MAX_FULLY_SAMPLED_VISITS = 6
"""Beyond this many stays or visits, optional times are subsampled so that no patient dominates."""


def sample_prediction_times(record: PatientRecord, tasks: Iterable[Task]) -> list[int]:
    random = Random(hash_patient(record.journey))
    timeline = record.full_timeline
    times: set[int] = set()

    def sample_time_after(start: int, min_days: float, max_days: float) -> int:
        days = math.exp(random.uniform(math.log(min_days), math.log(max_days)))
        return start + round(days * DAY)

    def sample_inclusion(probability: float, ordinal: int) -> bool:
        return random.random() < probability * min(1, _MAX_FULLY_SAMPLED_VISITS / ordinal)

    def sample_times_between(start: int, end: int, ordinal: int) -> Iterator[int]:
        for min_days, max_days in ((0.05, 1), (1, 4), (4, 15), (15, 60)):
            time = sample_time_after(start, min_days, max_days)
            if time < end and sample_inclusion(0.6, ordinal):
                yield time

    for ordinal, stay in enumerate(timeline.stays, start=1):
        times.update((stay.start, stay.end), sample_times_between(stay.start, stay.end, ordinal))
        for icu_stay in stay.icu_stays:
            times.update(
                (icu_stay.start,),
                sample_times_between(icu_stay.start, min(icu_stay.end, stay.end), ordinal),
            )
        next_admission = timeline.stays[ordinal].start if ordinal < len(timeline.stays) else NEVER
        for min_days, max_days in ((0.5, 30), (30, 730)):
            time = sample_time_after(stay.end, min_days, max_days)
            if time < next_admission and sample_inclusion(0.5, ordinal):
                times.add(time)
    visits = (encounter for encounter in timeline.encounters if encounter.type != "inpatient")
    for ordinal, visit in enumerate(visits, start=1):
        if sample_inclusion(0.7, ordinal):
            times.add(visit.end)
        if sample_inclusion(0.2, ordinal):
            times.add(sample_time_after(visit.end, 1, 730))
    for task in tasks:
        if task.clock == "first_diagnosis":
            diagnoses = filter_diagnoses(timeline.diagnoses, task.history, record.catalog)
            times.add(min((event.available_at for event in diagnoses), default=NEVER))
    return sorted(time for time in times if time < min(record.death, NEVER))


def list_visit_boundaries(record: PatientRecord) -> list[int]:
    """Return each admission time and encounter end, for a patient with no labels."""
    timeline = record.full_timeline
    times = {
        *(stay.start for stay in timeline.stays),
        *(encounter.end for encounter in timeline.encounters),
    }
    return sorted(times - {NEVER})
