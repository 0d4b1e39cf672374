"""A source's labeled examples, scored by the same code that serves the model."""

import multiprocessing
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array

from behrt.artifacts.artifact import Artifact, ArtifactKind, Bundle, Checkpoint
from behrt.artifacts.encoder_weights import load_encoder
from behrt.artifacts.model_card import TaskMetrics
from behrt.errors import InputError
from behrt.inference.scorer import Scorer
from behrt.inference.withholding import is_withheld
from behrt.modeling.hazards import FloatArray, HazardLayout
from behrt.schema.journey import Journey, Split
from behrt.schema.prediction import NotApplicable, Score
from behrt.sources.code_tables import read_site_maps
from behrt.sources.detection import open_source
from behrt.sources.parallel import map_partitions
from behrt.sources.record_counts import RecordCounts
from behrt.sources.source import RejectedRecord, Source, require_valid_journeys
from behrt.tasks.definitions import Tasks
from behrt.tasks.follow_up import FollowUpRule
from behrt.tasks.labels import ObservedOutcome
from behrt.tasks.splits import SPLITS, hash_patient
from behrt.terminology.catalog import SiteMaps
from behrt.timeline.timeline import Timeline
from training.data.cohort import filter_usable_records, iter_labeled_timelines
from training.data.features import FeatureRow, extract_features, hash_features, stack_features
from training.data.holdout import Holdout
from training.data.opening import open_cohort
from training.data.outcomes import UNLABELED, OutcomeTable
from training.evaluation.assessment import LabeledLogits
from training.evaluation.metrics import compute_task_metrics


class _ModelOutput(NamedTuple):
    logits: NDArray[np.float32]
    risks: list[float]


class _ScoredRow(NamedTuple):
    patient_hash: int
    outcomes: list[ObservedOutcome]
    model_output: _ModelOutput | None
    sex: str
    age: float
    as_of: int


@dataclass(frozen=True, eq=False)
class ScoredExamples(LabeledLogits):
    """An outcome is labeled only where the server gives its task a score.

    `logits` and `risks` are NaN in a split that was not scored, which keeps every label.
    """

    risks: FloatArray
    """The served probabilities, with shape [examples, tasks]; NaN where a task does not apply."""
    sexes: NDArray[np.str_]
    ages: NDArray[np.float32]
    prediction_times: NDArray[np.int64]

    @classmethod
    def from_rows(cls, rows: Sequence[_ScoredRow], tasks: Tasks) -> Self:
        logits = np.full((len(rows), len(HazardLayout(tasks).task_indices)), np.nan, np.float32)
        risks = np.full((len(rows), len(tasks)), np.nan)
        for index, row in enumerate(rows):
            if row.model_output:
                logits[index], risks[index] = row.model_output
        return cls(
            outcomes=OutcomeTable.from_rows(
                [row.patient_hash for row in rows], [row.outcomes for row in rows], len(tasks)
            ),
            logits=logits,
            risks=risks,
            sexes=np.array([row.sex for row in rows], np.str_),
            ages=np.array([row.age for row in rows], np.float32),
            prediction_times=np.array([row.as_of for row in rows], np.int64),
        )


class EvaluationSplit(NamedTuple):
    examples: ScoredExamples
    features: csr_array
    """The baselines' inputs. It has no rows unless `include_features` was set."""
    withheld_counts: Counter[str]
    """By task, the labeled predictions that were withheld for their inputs."""


class EvaluationDataset:
    """A source, opened with the catalog, stay gap and splits that `artifact` was trained with."""

    def __init__(
        self,
        source: Source,
        artifact: Artifact,
        follow_up: str | None = None,
        site_maps: SiteMaps | None = None,
        all_patients: bool = False,
    ) -> None:
        """`all_patients` asserts that the model was fitted on no patient of `source`."""
        self.source, self.artifact, self.all_patients = source, artifact, all_patients
        fitted_cohort = artifact.card.cohort
        cohort = open_cohort(
            source,
            artifact.tokenizer.catalog,
            artifact.card.stay_gap_minutes,
            site_maps=site_maps or SiteMaps(),
            follow_up=follow_up,
            test_after=None if all_patients else fitted_cohort.test_after,
            enforce_id_split=not (all_patients or fitted_cohort.stated_splits),
            fitted_model=artifact,
            all_patients=all_patients,
        )
        self.holdout, self.statistics = cohort.holdout, cohort.statistics
        self.holdout_evidence = cohort.holdout_evidence
        source_digests = self.statistics.patients.matching_digests
        self.is_training_source = not source_digests.isdisjoint(fitted_cohort.sources)
        has_splits = self.statistics.explicit_split_count or self.is_training_source
        if fitted_cohort.stated_splits and not (has_splits or all_patients):
            raise InputError(
                f"{artifact.directory} was trained on data with explicit splits, and {source.name} "
                "has none; add them, or --all-patients if the model was fitted on none of these "
                "patients"
            )
        self.follow_up = cohort.resolve_follow_up(artifact.tasks)
        self.set_aside = Counter[str]()
        """What the last call of `score_splits` skipped, by reason."""
        self.affected_patients = Counter[str]()
        """The number of patients behind each count in `set_aside`."""

    def score_splits(
        self, scored_splits: set[Split], include_features: bool = False
    ) -> dict[Split, EvaluationSplit]:
        """Score `scored_splits`. The others are empty, or unscored with `include_features`."""
        job = _ScoringJob(
            _get_artifact_key(self.artifact),
            self.holdout,
            self.follow_up.rule,
            scored_splits,
            include_features,
        )
        splits, counts = _run_scoring_job(self.source, job, self.artifact.tasks)
        self.set_aside, self.affected_patients = counts.set_aside, counts.affected_patients
        return splits


def measure_test_metrics(
    source: Source, artifact: Artifact, holdout: Holdout, follow_up: FollowUpRule
) -> dict[str, TaskMetrics]:
    """Return the model card's metrics, from the predictions that an evaluation would count."""
    job = _ScoringJob(_get_artifact_key(artifact), holdout, follow_up, {"test"}, False)
    splits, _ = _run_scoring_job(source, job, artifact.tasks)
    return compute_served_metrics(artifact.tasks, splits["test"].examples)


def compute_served_metrics(tasks: Tasks, examples: ScoredExamples) -> dict[str, TaskMetrics]:
    return {
        name: compute_task_metrics(task, examples.outcomes, index, examples.risks[:, index])
        for index, (name, task) in enumerate(tasks.items())
    }


def _get_artifact_key(artifact: Artifact) -> tuple[Path, ArtifactKind, str]:
    return artifact.directory, artifact.kind, artifact.version


def _run_scoring_job(
    source: Source, job: "_ScoringJob", tasks: Tasks
) -> tuple[dict[Split, EvaluationSplit], RecordCounts]:
    """Return the splits, and the counts of what was skipped."""
    chunks, counts = defaultdict(list), RecordCounts()
    results = map_partitions(source, job, "Scoring", counts.set_aside, counts.affected_patients)
    for splits, partition_counts in results:
        counts.set_aside.update(partition_counts.set_aside)
        counts.affected_patients.update(partition_counts.affected_patients)
        for split, chunk in splits.items():
            chunks[split].append(chunk)
    empty = ScoredExamples.from_rows([], tasks)
    splits = {
        split: EvaluationSplit(
            ScoredExamples.concatenate([empty, *(chunk.examples for chunk in chunks[split])]),
            stack_features([chunk.features for chunk in chunks[split]]),
            sum((chunk.withheld_counts for chunk in chunks[split]), Counter[str]()),
        )
        for split in SPLITS
    }
    return splits, counts


@dataclass(frozen=True)
class _ScoringJob:
    artifact_key: tuple[Path, ArtifactKind, str]
    """The arguments of `_load_scorer`, since a scorer cannot be pickled."""
    holdout: Holdout
    follow_up: FollowUpRule
    scored_splits: set[Split]
    include_features: bool

    def __call__(
        self, records: Iterator[Journey | RejectedRecord]
    ) -> tuple[dict[Split, EvaluationSplit], RecordCounts]:
        scorer, counts = _load_scorer(*self.artifact_key), RecordCounts()
        tasks, set_aside = scorer.tasks, counts.set_aside
        journeys = counts.count_records(require_valid_journeys(records))
        rows: dict[Split, list[_ScoredRow]] = defaultdict(list)
        feature_rows: dict[Split, list[FeatureRow]] = defaultdict(list)
        withheld_counts = {split: Counter[str]() for split in SPLITS}
        assignments = (
            assignment
            for assignment in map(self.holdout.assign_split, journeys)
            if self.include_features or assignment.split in self.scored_splits
        )
        usable_records = filter_usable_records(assignments, tasks, set_aside, self.scored_splits)
        for split, record, start_time in usable_records:
            patient_hash, is_scored = hash_patient(record.journey), split in self.scored_splits
            labeled_timelines = iter_labeled_timelines(record, tasks, self.follow_up, start_time)
            for timeline, all_outcomes in labeled_timelines:
                outcomes, model_output = all_outcomes, None
                if is_scored:
                    model_output, scores = _score_timeline(scorer, timeline)
                    withheld_counts[split].update(
                        name for name in all_outcomes if is_withheld(scores[name])
                    )
                    outcomes = {
                        name: outcome
                        for name, outcome in all_outcomes.items()
                        if scores[name]["status"] == "ok"
                    }
                if not outcomes:
                    set_aside["moments with no score"] += 1
                    continue
                rows[split].append(
                    _ScoredRow(
                        patient_hash=patient_hash,
                        outcomes=[outcomes.get(name, UNLABELED) for name in tasks],
                        model_output=model_output,
                        sex=record.journey.sex,
                        age=record.get_age(timeline.as_of),
                        as_of=timeline.as_of,
                    )
                )
                if self.include_features:
                    feature_rows[split].append(extract_features(timeline))
        splits = {
            split: EvaluationSplit(
                ScoredExamples.from_rows(rows[split], tasks),
                hash_features(feature_rows[split]),
                withheld_counts[split],
            )
            for split in SPLITS
        }
        return splits, counts


@lru_cache(maxsize=1)
def _load_scorer(directory: Path, kind: ArtifactKind, _version: str) -> Scorer:
    """`_version` invalidates the cache when the directory is overwritten."""
    if kind == "bundle":
        return Scorer.from_bundle(Bundle(directory), "cpu")
    checkpoint = Checkpoint(directory)
    if multiprocessing.parent_process():
        torch.set_num_threads(1)
    encoder = load_encoder(checkpoint).fold_hierarchy()
    return Scorer.from_inference_function(checkpoint, encoder.run_inference)


def _score_timeline(
    scorer: Scorer, timeline: Timeline
) -> tuple[_ModelOutput | None, dict[str, Score | NotApplicable]]:
    """Return the model's output, or None if it was not run, and the served scores."""
    scoring_input = scorer.preprocess(timeline)
    (logits,) = scorer.run_batch([scoring_input])
    scores = scorer.postprocess(scoring_input, logits)["scores"]
    risks = [
        score["probability"] if score["status"] == "ok" else np.nan for score in scores.values()
    ]
    return _ModelOutput(logits[0], risks) if logits else None, scores


def open_evaluation_dataset(options: Namespace) -> EvaluationDataset:
    """Open the source and the bundle that the options of `add_evaluation_options` name."""
    return EvaluationDataset(
        open_source(options.data, options.layout),
        Bundle(options.model),
        options.follow_up,
        read_site_maps(options.code_map, options.unit_map),
        options.all_patients,
    )
