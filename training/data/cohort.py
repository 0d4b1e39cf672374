"""The second pass over a source: one labeled example for each prediction time of each patient."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from scipy.sparse import csr_array

from behrt import timestamps
from behrt.errors import InputError
from behrt.inference.drift import DriftCounters
from behrt.schema.journey import Journey, Split
from behrt.sources.normalization.rows import PARTIAL_DEATH_DATE_REASON
from behrt.sources.parallel import map_partitions
from behrt.sources.source import RejectedRecord, Source, require_valid_journeys
from behrt.tasks.definitions import Task, Tasks
from behrt.tasks.eligibility import get_ineligibility_reason, get_task_window
from behrt.tasks.follow_up import FollowUpRule
from behrt.tasks.labels import ObservedOutcome, OutcomeLabeler, make_binary_outcome
from behrt.tasks.prediction_times import list_visit_boundaries, sample_prediction_times
from behrt.tasks.splits import SPLITS, hash_patient
from behrt.timeline.timeline import ENCOUNTER_PHASES, PatientRecord, Timeline
from behrt.timestamps import NEVER
from behrt.tokenization.coverage import measure_coverage
from behrt.tokenization.tokenizer import BlockCache, Tokenizer
from training.data.examples import Example, Examples, PackedExamples, pack_examples
from training.data.features import FeatureRow, extract_features, hash_features, stack_features
from training.data.future_codes import FutureCodeEncoder
from training.data.holdout import Holdout, SplitAssignment
from training.data.outcomes import UNLABELED
from training.recipes import TrainingRecipe

_PROLONGED_STAY_DURATION = 7 * timestamps.DAY

type LabeledTimeline = tuple[Timeline, dict[str, ObservedOutcome]]


class _PartitionResult(NamedTuple):
    examples: dict[Split, PackedExamples]
    journey_examples: dict[Split, PackedExamples]
    features: dict[Split, csr_array]
    set_aside: Counter[str]
    drift_counters: DriftCounters


@dataclass(frozen=True)
class ExampleBuilder:
    """A picklable job that converts one partition of a source into examples."""

    tokenizer: Tokenizer
    recipe: TrainingRecipe
    tasks: Tasks
    follow_up: FollowUpRule
    holdout: Holdout
    is_pretraining: bool
    extracts_features: bool

    def __call__(self, records: Iterator[Journey | RejectedRecord]) -> _PartitionResult:
        examples: dict[Split, list[Example]] = defaultdict(list)
        journey_examples: dict[Split, list[Example]] = defaultdict(list)
        feature_rows: dict[Split, list[FeatureRow]] = defaultdict(list)
        set_aside, drift_counters = Counter[str](), DriftCounters()
        assignments = map(self.holdout.assign_split, require_valid_journeys(records))
        for assignment in filter_usable_records(assignments, self.tasks, set_aside):
            split, record = assignment.split, assignment.record
            cache: BlockCache = {}
            patient_hash = hash_patient(record.journey)
            for timeline, outcomes in self._list_timelines(assignment):
                example = self._build_example(timeline, outcomes, patient_hash, split, cache)
                examples[split].append(example)
                if split == "validation":
                    coverage = measure_coverage(timeline, self.tokenizer).coverage
                    drift_counters.add_inputs(coverage, example.encoded.truncated)
                if self.extracts_features and split != "test":
                    feature_rows[split].append(extract_features(timeline))
            if self.is_pretraining and self.recipe.pretrains_on_whole_journeys and split != "test":
                encoded = self.tokenizer.encode(record.full_timeline, cache)
                is_prolonged = _has_prolonged_stay(record.full_timeline)
                journey_examples[split].append(
                    Example(encoded, [], has_prolonged_stay=is_prolonged)
                )
        return _PartitionResult(
            {split: pack_examples(rows, len(self.tasks)) for split, rows in examples.items()},
            {split: pack_examples(rows, 0) for split, rows in journey_examples.items()},
            {split: hash_features(rows) for split, rows in feature_rows.items()},
            set_aside,
            drift_counters,
        )

    @cached_property
    def _future_code_encoder(self) -> FutureCodeEncoder:
        return FutureCodeEncoder(self.tokenizer)

    def _list_timelines(self, assignment: SplitAssignment) -> list[LabeledTimeline]:
        split, record, start_time = assignment
        labeled = list(iter_labeled_timelines(record, self.tasks, self.follow_up, start_time))
        if labeled or split == "test" or not self.recipe.uses_unlabeled_patients:
            return labeled
        timelines = map(record.cut_at, list_visit_boundaries(record))
        return [(timeline, {}) for timeline in timelines if not get_ineligibility_reason(timeline)]

    def _build_example(
        self,
        timeline: Timeline,
        outcomes: dict[str, ObservedOutcome],
        patient_hash: int,
        split: Split,
        cache: BlockCache,
    ) -> Example:
        future_codes = b""
        if self.recipe.predicts_future_codes and split != "test":
            future_codes = self._future_code_encoder.encode_timeline(timeline)
        stay_offset = timeline.get_stay_offset()
        return Example(
            encoded=self.tokenizer.encode(timeline, cache),
            outcomes=[outcomes.get(name, UNLABELED) for name in self.tasks],
            patient_hash=patient_hash,
            phase_index=ENCOUNTER_PHASES.index(timeline.phase),
            is_child=timeline.is_child,
            age=timeline.record.get_age(timeline.as_of),
            is_in_stay=timeline.open_stay is not None,
            stay_days=stay_offset[1] if stay_offset else math.nan,
            future_codes=future_codes,
            has_prolonged_stay=(
                self.tokenizer.architecture.prolonged_stay and _has_prolonged_stay(timeline)
            ),
        )


class Cohort:
    """A source's examples, by split."""

    def __init__(self, source: Source, builder: ExampleBuilder) -> None:
        self.tokenizer, self.recipe, self.tasks = builder.tokenizer, builder.recipe, builder.tasks
        self.holdout, self.follow_up = builder.holdout, builder.follow_up
        self.examples = {split: Examples(len(self.tasks)) for split in SPLITS}
        """One per prediction time."""
        self.journey_examples = {split: Examples(0) for split in SPLITS}
        """One per journey outside the test split, if the recipe pretrains on whole journeys."""
        self.set_aside = Counter[str]()
        self.drift_counters = DriftCounters()
        """Of the validation examples' inputs."""
        feature_chunks = defaultdict(list)
        for result in map_partitions(source, builder, "Labeling", self.set_aside):
            self.set_aside += result.set_aside
            self.drift_counters.update(result.drift_counters)
            for split, packed in result.examples.items():
                self.examples[split].extend(packed)
            for split, packed in result.journey_examples.items():
                self.journey_examples[split].extend(packed)
            for split, matrix in result.features.items():
                feature_chunks[split].append(matrix)
        self.features = {split: stack_features(chunks) for split, chunks in feature_chunks.items()}
        """The teachers' inputs, one row for each of `examples`. Empty without distillation."""

    def get_task_indices(self, names: Iterable[str]) -> list[int]:
        """Return the index of each named task among the examples' outcomes."""
        return [list(self.tasks).index(name) for name in names]


def _has_prolonged_stay(timeline: Timeline) -> bool:
    return any(
        min(stay.end, timeline.as_of) - stay.duration_start > _PROLONGED_STAY_DURATION
        for stay in timeline.stays
    )


def filter_usable_records(
    assignments: Iterable[SplitAssignment],
    tasks: Tasks,
    set_aside: Counter[str],
    scored_splits: Collection[Split] = (),
) -> Iterator[SplitAssignment]:
    """Yield the records whose outcomes can be derived.

    `set_aside` counts the other records and the unusable labels. Its keys appear in report.json.
    In `scored_splits`, a partly unreadable record is kept, so that its scores count as withheld.
    """
    for assignment in assignments:
        record = assignment.record
        if record.full_timeline.find_unended_stay():
            set_aside["patients whose stay with no end swallows later admissions"] += 1
            continue
        # Dropping patients because of how their death is dated would bias mortality down.
        is_incomplete = any(
            item.withholds and item.reason != PARTIAL_DEATH_DATE_REASON
            for item in record.journey.set_aside
        )
        if is_incomplete and assignment.split not in scored_splits:
            set_aside["patients whose record could not be read in full"] += 1
            continue
        for label in record.journey.labels:
            if label.task not in tasks:
                continue
            if tasks[label.task].outcome != "label":
                set_aside[f"labels of {label.task}, which is read from the record"] += 1
            as_of = timestamps.to_latest_instant(label.as_of)
            if as_of <= record.cutoff and (
                reason := get_ineligibility_reason(record.cut_at(as_of))
            ):
                set_aside[f"labels where {reason}"] += 1
            elif as_of <= record.cutoff and _may_follow_cutoff(tasks[label.task], record, as_of):
                set_aside["labels whose outcome may fall after --test-after"] += 1
        yield assignment


def iter_labeled_timelines(
    record: PatientRecord,
    tasks: Tasks,
    follow_up: FollowUpRule,
    start_time: int = -NEVER,
    prediction_time: int | None = None,
) -> Iterator[LabeledTimeline]:
    """Yield the timeline and outcomes at each time after `start_time` at which a task has a label.

    If `prediction_time` is set, consider only that time.
    """
    explicit_outcomes = _collect_explicit_outcomes(record, tasks)
    derived_tasks = {name: task for name, task in tasks.items() if task.outcome != "label"}
    if prediction_time is not None:
        sampled_times = all_times = {prediction_time}
    else:
        sampled_times = set(
            sample_prediction_times(record, derived_tasks.values()) if derived_tasks else ()
        )
        all_times = sampled_times.union(explicit_outcomes)
    labeler = OutcomeLabeler(record, follow_up(record))

    for as_of in sorted(all_times):
        if not start_time < as_of <= record.cutoff:
            continue
        timeline = record.cut_at(as_of)
        if get_ineligibility_reason(timeline):
            continue
        outcomes = {
            name: outcome
            for name, outcome in explicit_outcomes.get(as_of, {}).items()
            if not isinstance(get_task_window(tasks[name], timeline), str)
        }
        for name, task in derived_tasks.items() if as_of in sampled_times else ():
            window = get_task_window(task, timeline)
            if isinstance(window, str):
                continue
            if outcome := labeler.observe_outcome(task, timeline, window):
                outcomes[name] = outcome
        if outcomes:
            yield timeline, outcomes


def _may_follow_cutoff(task: Task, record: PatientRecord, as_of: int) -> bool:
    """Return whether the outcome of a label at `as_of` may be decided after `record.cutoff`."""
    if record.cutoff == NEVER or not task.known_within:
        return False
    if task.known_within != "stay":
        return as_of + task.known_within * timestamps.DAY > record.cutoff
    stays = record.full_timeline.stays
    return not any(stay.start <= as_of <= stay.end <= record.cutoff for stay in stays)


def _collect_explicit_outcomes(
    record: PatientRecord, tasks: Tasks
) -> dict[int, dict[str, ObservedOutcome]]:
    """Return the journey's `labels` as outcomes, by prediction time and task."""
    outcomes: dict[int, dict[str, ObservedOutcome]] = defaultdict(dict)
    for label in record.journey.labels:
        if label.task in tasks and tasks[label.task].outcome == "label":
            outcome = make_binary_outcome(label.value)
            as_of = timestamps.to_latest_instant(label.as_of)
            if _may_follow_cutoff(tasks[label.task], record, as_of):
                continue
            if outcomes[as_of].setdefault(label.task, outcome) != outcome:
                raise InputError(
                    f"a patient has conflicting {label.task} labels with the same as_of"
                )
    return outcomes
