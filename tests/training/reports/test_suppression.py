"""A report's small-group rules count patients, however many predictions each has."""

import json
from collections import Counter
from types import SimpleNamespace

import numpy as np

from behrt.sources.record_counts import RecordCounts
from behrt.tasks.definitions import Task
from training.data.outcomes import UNLABELED, OutcomeTable
from training.evaluation.findings import build_group_report, build_task_report
from training.reports.suppression import select_reportable_counts

TASK = Task(outcome="label")


def make_outcomes(patient_count, predictions_per_patient=20):
    """Each patient alternates between having the outcome and not having it."""
    count = patient_count * predictions_per_patient
    return OutcomeTable.from_rows(
        np.repeat(np.arange(patient_count), predictions_per_patient),
        [[make_outcome(index % 2 == 0)] for index in range(count)],
        task_count=1,
    )


def make_outcome(has_event):
    return UNLABELED._replace(end_days=TASK.horizon, has_event=has_event)


def test_subgroup_of_ten_patients_is_omitted():
    outcomes = make_outcomes(21)
    is_in_small_group = outcomes.patient_hashes < 10
    examples = SimpleNamespace(
        outcomes=outcomes,
        risks=np.random.default_rng(0).uniform(0.1, 0.9, (len(outcomes), 1)),
        sexes=np.where(is_in_small_group, "other", "female"),
        ages=np.where(is_in_small_group, 90, 50),
    )
    report = build_task_report(TASK, examples, 0)
    assert ([*report.by_sex], [*report.by_age]) == (["female"], ["45 to 64"])


def test_threshold_that_separates_ten_patients_is_omitted():
    outcomes = make_outcomes(40)
    risks = (outcomes.patient_hashes + 0.5) / 100
    report = build_group_report(TASK, outcomes, 0, risks, [0, 0.1, 0.11, 0.29, 0.3])
    assert [point.threshold for point in report.thresholds] == [0, 0.11, 0.29]


def test_calibration_bin_of_ten_patients_is_omitted():
    outcomes = make_outcomes(20)
    report = build_group_report(TASK, outcomes, 0, (outcomes.patient_hashes + 0.5) / 100)
    assert report.figures.auroc is not None
    assert report.calibration == []


def test_task_of_ten_patients_has_no_count_or_metric():
    outcomes = make_outcomes(10)
    report = build_group_report(TASK, outcomes, 0, np.linspace(0.1, 0.9, len(outcomes)))
    assert not any(json.loads(report.model_dump_json())["figures"].values())


def test_set_aside_reason_of_ten_patients_is_omitted():
    counts = RecordCounts()
    for index in counts.count_records(range(11)):
        counts.set_aside.update(Counter(common=2, rare=50 * (index > 0)))
    assert select_reportable_counts(counts.set_aside, counts.affected_patients) == {"common": 22}
