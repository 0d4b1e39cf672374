"""One task's section of an evaluation report, aggregates only. Field names are its JSON keys."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from pydantic import BaseModel, Field
from scipy.stats import beta

from behrt.modeling.hazards import FloatArray
from behrt.tasks.definitions import Task
from training.data.array_table import BoolArray
from training.data.outcomes import OutcomeTable
from training.data.vocabulary import MIN_CELL_SIZE
from training.evaluation.dataset import ScoredExamples
from training.evaluation.metrics import (
    BinaryLabels,
    bootstrap_metrics,
    compute_percentile_interval,
    compute_task_metrics,
    select_known_labels,
)
from training.reports.suppression import ReportedMetrics, is_reportable, is_small_group

CALIBRATION_TOLERANCE = 0.15
"""The allowed deviation from 1 of the calibration slope, and of predicted over observed."""
_AGE_BOUNDARIES = (0, 18, 45, 65, 80, np.inf)
_CANDIDATE_THRESHOLDS = (
    *(0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15),
    *(0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9),
)


class OperatingPoint(BaseModel):
    """The result of alerting on every risk of at least `threshold`."""

    threshold: float
    sensitivity: float
    specificity: float
    ppv: float
    alerts_per_100: float
    net_benefit: float
    net_benefit_of_all: float = Field(description="Of alerting on every example.")


class CalibrationBin(BaseModel):
    predicted: float
    observed: float
    interval: tuple[float, float] = Field(description="95%, clustered by patient.")


class GroupReport(BaseModel):
    figures: ReportedMetrics
    thresholds: list[OperatingPoint] = []
    curve: list[OperatingPoint] = Field(
        [], description="For the ROC, precision-recall and net benefit plots."
    )
    calibration: list[CalibrationBin] = []


class MetricDifference(BaseModel):
    """The model's metric minus the baseline's, with a paired bootstrap interval."""

    value: float
    interval: tuple[float, float]


class BaselineReport(GroupReport):
    settings: dict[str, float]
    differences: dict[str, MetricDifference]


class TaskReport(GroupReport):
    description: str
    by_sex: dict[str, GroupReport] = {}
    by_age: dict[str, GroupReport] = {}
    baselines: dict[str, BaselineReport] = {}

    @property
    def calibration_summary(self) -> str:
        """The answer to the report's question of whether the risks are calibrated."""
        metrics = self.figures
        assert metrics.predicted is not None and metrics.observed
        if metrics.slope is None:
            return "No: every patient gets the same risk"
        is_significant_by_defect = {}
        relative_bias = metrics.predicted / metrics.observed - 1
        if abs(relative_bias) > CALIBRATION_TOLERANCE:
            lower, upper = metrics.intervals["intercept"]
            defect = f"{abs(relative_bias):.0%} too {'high' if relative_bias > 0 else 'low'}"
            is_significant_by_defect[f"{defect} on average"] = lower * upper > 0
        lower, upper = metrics.intervals["slope"]
        if abs(metrics.slope - 1) > CALIBRATION_TOLERANCE:
            defect = "too extreme" if metrics.slope < 1 else "too close together"
            is_significant_by_defect[defect] = not lower < 1 < upper
        defects = list(is_significant_by_defect)
        if significant_defects := list(filter(is_significant_by_defect.get, defects)):
            return f"No: they are {' and '.join(significant_defects)}"
        if defects:
            return f"Unclear: they look {' and '.join(defects)}, which could be chance"
        is_precise = upper - lower < 4 * CALIBRATION_TOLERANCE
        return "Yes" if is_precise else "Probably, but more patients are needed"


def build_task_report(task: Task, examples: ScoredExamples, task_index: int) -> TaskReport:
    outcomes, risks = examples.outcomes, examples.risks[:, task_index]
    overall = build_group_report(task, outcomes, task_index, risks)
    thresholds = [point.threshold for point in overall.thresholds]

    def build_subgroup_reports(masks: dict[str, BoolArray]) -> dict[str, GroupReport]:
        reports = {}
        for name, mask in masks.items():
            report = build_group_report(task, outcomes[mask], task_index, risks[mask], thresholds)
            if is_reportable(report.figures):
                reports[name] = report
        return reports

    sex_masks = {str(sex): examples.sexes == sex for sex in np.unique(examples.sexes)}
    age_masks = {}
    for lower, upper in pairwise(_AGE_BOUNDARIES):
        name = f"{lower} to {upper - 1}" if upper < np.inf else f"{lower} and over"
        age_masks[name] = (lower <= examples.ages) & (examples.ages < upper)
    return TaskReport(
        **dict(overall),
        description=task.description,
        by_sex=build_subgroup_reports(sex_masks),
        by_age=build_subgroup_reports(age_masks),
    )


def build_group_report(
    task: Task,
    outcomes: OutcomeTable,
    task_index: int,
    risks: FloatArray,
    thresholds: list[float] | None = None,
) -> GroupReport:
    """By default, `thresholds` are the round values that alert on 0.2% to 95% of examples."""
    metrics = compute_task_metrics(task, outcomes, task_index, risks)
    if metrics.auroc is None or not is_reportable(metrics):
        return GroupReport(figures=metrics.model_copy(update={"auroc": None}))
    is_known, labels = select_known_labels(task, outcomes, task_index)
    risks = risks[is_known]
    if thresholds is None:
        thresholds = [
            threshold
            for threshold in _CANDIDATE_THRESHOLDS
            if 0.002 <= np.mean(risks >= threshold) <= 0.95
        ]
    quantiles = np.r_[np.linspace(0, 0.9, 46), 1 - np.geomspace(0.09, 0.001, 25)]
    rounded_risks = {float(f"{risk:.3g}") for risk in np.quantile(risks, quantiles.tolist())}
    curve_thresholds = [0.0, *sorted(risk for risk in rounded_risks if 0 < risk < 1)]
    return GroupReport(
        figures=metrics,
        thresholds=list(_iter_operating_points(labels, risks, thresholds)),
        curve=list(_iter_operating_points(labels, risks, curve_thresholds)),
        calibration=list(_iter_calibration_bins(labels, risks)),
    )


def compute_metric_differences(
    labels: BinaryLabels, model_risks: FloatArray, baseline_risks: FloatArray
) -> dict[str, MetricDifference]:
    model_metrics = bootstrap_metrics(labels, model_risks)
    baseline_metrics = bootstrap_metrics(labels, baseline_risks)
    differences = {}
    for name in ("auroc", "auprc", "brier"):
        replicates = model_metrics[name] - baseline_metrics[name]
        differences[name] = MetricDifference(
            value=round(replicates[0], 6), interval=compute_percentile_interval(replicates)
        )
    return differences


def _count_patients(labels: BinaryLabels, mask: BoolArray) -> int:
    return len(np.unique(labels.patient_hashes[mask]))


def _iter_operating_points(
    labels: BinaryLabels, risks: FloatArray, thresholds: list[float]
) -> Iterator[OperatingPoint]:
    weights = labels.weights / labels.weights.sum()
    prevalence = weights @ labels.is_positive
    for threshold in thresholds:
        is_alert = risks >= threshold
        # A rate for those who get an alert also describes those who do not.
        alerted_count, other_count = (
            _count_patients(labels, mask) for mask in (is_alert, ~is_alert)
        )
        if alerted_count < MIN_CELL_SIZE or is_small_group(other_count):
            continue
        true_positives = weights @ (is_alert & labels.is_positive)
        false_positives = weights @ (is_alert & ~labels.is_positive)
        odds = threshold / (1 - threshold)
        yield OperatingPoint(
            threshold=threshold,
            sensitivity=true_positives / prevalence,
            specificity=1 - false_positives / (1 - prevalence),
            ppv=true_positives / (true_positives + false_positives),
            alerts_per_100=100 * (true_positives + false_positives),
            net_benefit=true_positives - false_positives * odds,
            net_benefit_of_all=prevalence - (1 - prevalence) * odds,
        )


def _iter_calibration_bins(labels: BinaryLabels, risks: FloatArray) -> Iterator[CalibrationBin]:
    """Yield up to ten quantile bins of `risks`."""
    minority_count = min(labels.is_positive.sum(), (~labels.is_positive).sum())
    bin_count = np.clip(minority_count // 10, 2, 10)
    bin_indices = np.digitize(risks, np.quantile(risks, np.arange(1, bin_count) / bin_count))
    for bin_index in range(bin_count):
        mask = bin_indices == bin_index
        if _count_patients(labels, mask) < MIN_CELL_SIZE:
            continue
        bin_labels = labels[mask]
        rate = np.average(bin_labels.is_positive, weights=bin_labels.weights)
        weights = bin_labels.weights / bin_labels.weights.sum()
        residuals = weights * (bin_labels.is_positive - rate)
        patient_residuals = np.bincount(bin_labels.patient_indices, residuals)
        variance = patient_residuals @ patient_residuals
        # A Jeffreys interval, at the effective sample size that the clustered variance implies.
        sample_size = rate * (1 - rate) / (variance or np.inf) or len(patient_residuals)
        lower, upper = beta.ppf(
            (0.025, 0.975), rate * sample_size + 0.5, (1 - rate) * sample_size + 0.5
        )
        yield CalibrationBin(
            predicted=weights @ risks[mask],
            observed=rate,
            interval=(min(lower, rate), max(upper, rate)),
        )
