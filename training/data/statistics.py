"""The first pass over a source: split sizes, follow-up, and the training patients' codes."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from behrt import timestamps
from behrt.schema.journey import Journey, Split
from behrt.sources.parallel import map_partitions
from behrt.sources.source import RejectedRecord, Source, require_valid_journeys
from behrt.timeline.encounters import STAY_TYPES, ClinicalEvent
from behrt.timeline.timeline import PatientRecord
from training.data.follow_up_survey import FollowUpSummary, FollowUpSurvey, summarize_follow_up
from training.data.holdout import Holdout, SplitAssignment
from training.data.overlap import PatientKey, PatientSplits

type CodeKey = tuple[str, str]
"""An entry kind and a code."""
type MeasurementKey = tuple[str, str, str]
"""An entry kind, a code and a unit."""
_MAX_VALUES_PER_MEASUREMENT = 2000


class _JourneySummary(NamedTuple):
    patient: PatientKey
    split: Split
    has_explicit_split: bool
    visit_count: int
    follow_up: FollowUpSummary
    label_tasks: set[str]
    allows_duplicate_id: bool
    has_observed_until: bool
    codes: set[CodeKey]
    median_values: dict[MeasurementKey, float]
    open_stay_kinds: set[str]
    timed_kinds: set[str]
    """The `open_stay_kinds` that have an entry with a time of day."""


class DatasetStatistics:
    def __init__(self, source: Source, holdout: Holdout) -> None:
        self.patient_counts = Counter[Split]()
        self.label_tasks = set[str]()
        # Counts of journeys.
        self.duplicate_id_count = self.observed_until_count = self.explicit_split_count = 0
        # Counts of distinct training patients.
        self.code_counts = Counter[CodeKey]()
        self.open_stay_kind_counts = Counter[str]()
        self.timed_kind_counts = Counter[str]()
        self.lineage_counts = Counter[str]()
        """Of diagnoses and their ancestors."""
        self.measurement_values: dict[MeasurementKey, list[float]] = defaultdict(list)
        self.feature_size_estimate = 0
        """Visits times distinct codes, summed over journeys: proportional to teacher memory."""

        self._catalog = holdout.catalog
        self._patient_hashes = set[int]()
        self._counted_keys: dict[int, set[object]] = defaultdict(set)
        splits: dict[PatientKey, Split] = {}
        follow_up_summaries, content_digest = [], hashlib.sha256()
        job = partial(_summarize_partition, holdout)
        for summaries in map_partitions(source, job, "Reading", Counter()):
            for summary in summaries:
                self._add_summary(summary)
                splits.setdefault(summary.patient, summary.split)
                follow_up_summaries.append(summary.follow_up)
                if summary.split == "train":
                    content = (summary.patient, sorted(summary.codes), summary.visit_count)
                    content_digest.update(repr((content, summary.follow_up)).encode())
        self.follow_up = FollowUpSurvey(follow_up_summaries)
        self.patients = PatientSplits(
            splits,
            has_stated_splits=self.explicit_split_count > 0,
            test_after=holdout.test_after,
            noise_seed=int.from_bytes(content_digest.digest()),
        )

    def _add_summary(self, summary: _JourneySummary) -> None:
        patient_hash = summary.patient.patient_hash
        if is_new_patient := patient_hash not in self._patient_hashes:
            self._patient_hashes.add(patient_hash)
            self.patient_counts[summary.split] += 1
        elif not summary.allows_duplicate_id:
            self.duplicate_id_count += 1
        self.label_tasks |= summary.label_tasks
        self.observed_until_count += summary.has_observed_until
        self.explicit_split_count += summary.has_explicit_split
        if summary.split == "train":
            self.feature_size_estimate += summary.visit_count * (len(summary.codes) + 10)
            if is_new_patient or patient_hash in self._counted_keys:
                self._count_codes(summary, is_new_patient)

    def _count_codes(self, summary: _JourneySummary, is_new_patient: bool) -> None:
        # A patient with labels may have several journeys, and must count once for each key.
        is_tracked = summary.label_tasks or not is_new_patient
        counted_keys = self._counted_keys[summary.patient.patient_hash] if is_tracked else set()
        diagnoses = (key for kind, key in summary.codes if kind == "diagnoses")
        lineages = set[str]().union(*map(self._catalog.get_lineage, diagnoses))
        self.code_counts.update(summary.codes - counted_keys)
        self.lineage_counts.update(lineages - counted_keys)
        self.open_stay_kind_counts.update(summary.open_stay_kinds - counted_keys)
        timed_keys = {("timed", kind) for kind in summary.timed_kinds}
        self.timed_kind_counts.update(kind for _, kind in timed_keys - counted_keys)
        for measurement in summary.median_values.keys() - counted_keys:
            if len(values := self.measurement_values[measurement]) < _MAX_VALUES_PER_MEASUREMENT:
                values.append(summary.median_values[measurement])
        counted_keys.update(
            summary.codes, lineages, summary.open_stay_kinds, timed_keys, summary.median_values
        )


def _summarize_partition(
    holdout: Holdout, records: Iterator[Journey | RejectedRecord]
) -> list[_JourneySummary]:
    journeys = require_valid_journeys(records)
    return [_summarize_journey(holdout.assign_split(journey)) for journey in journeys]


def _summarize_journey(assignment: SplitAssignment) -> _JourneySummary:
    record = assignment.record
    full_record = record.full_record or record
    journey = full_record.journey
    visits = [visit for visit in record.visits if visit.start <= record.cutoff]
    codes, open_stay_kinds, timed_kinds = set[CodeKey](), set[str](), set[str]()
    values_by_measurement: dict[MeasurementKey, list[float]] = defaultdict(list)
    if assignment.split == "train":
        for event in record.full_timeline.iter_events():
            if event.entry_index is None:
                continue
            codes.add((event.kind, event.key))
            if event.value is not None and event.kind != "diagnoses":
                values_by_measurement[event.kind, event.key, event.unit].append(event.value)
        stays = (visit for visit in visits if visit.type in STAY_TYPES)
        for stay in stays:
            for event in stay.events:
                if event.available_at < stay.end and event.kind not in timed_kinds:
                    open_stay_kinds.add(event.kind)
                    if _has_time_of_day(record, event):
                        timed_kinds.add(event.kind)
    return _JourneySummary(
        patient=PatientKey.from_record(record),
        split=assignment.split,
        has_explicit_split=journey.split is not None,
        visit_count=len(visits),
        follow_up=summarize_follow_up(full_record),
        label_tasks={label.task for label in journey.labels},
        allows_duplicate_id=bool(journey.labels) or not journey.patient_id,
        has_observed_until=journey.observed_until is not None,
        codes=codes,
        median_values={
            measurement: sorted(values)[len(values) // 2]
            for measurement, values in values_by_measurement.items()
        },
        open_stay_kinds=open_stay_kinds,
        timed_kinds=timed_kinds,
    )


def _has_time_of_day(record: PatientRecord, event: ClinicalEvent) -> bool:
    time = None if event.entry_index is None else record.get_entry(event).time
    return time is not None and not timestamps.is_date_only(time)
