"""Metrics with inverse probability of censoring weights, and patient-clustered intervals."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.sparse import csr_array
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from behrt.artifacts.model_card import TaskMetrics
from behrt.modeling.hazards import FloatArray
from behrt.tasks.definitions import Task
from training.data.array_table import ArrayTable, BoolArray, IndexArray
from training.data.outcomes import OutcomeTable, compute_horizon_labels
from training.options import MIN_EVENTS

_METRIC_NAMES = ("auroc", "auprc", "f1", "precision", "brier")
_MAX_CHUNK_ELEMENTS = 2**22


@dataclass(frozen=True, eq=False)
class BinaryLabels(ArrayTable):
    """One task's examples whose outcome is known."""

    is_positive: BoolArray
    weights: FloatArray
    patient_hashes: NDArray[np.uint64]

    @property
    def patient_indices(self) -> IndexArray:
        """Each example's patient, numbered from 0."""
        return np.unique(self.patient_hashes, return_inverse=True)[1]


class Estimate(NamedTuple):
    value: float
    standard_error: float


def select_known_labels(
    task: Task, outcomes: OutcomeTable, task_index: int
) -> tuple[BoolArray, BinaryLabels]:
    """Return the mask of examples whose outcome is known at the horizon, and their labels."""
    labels = compute_horizon_labels(task, outcomes, task_index)
    all_labels = BinaryLabels(labels.is_positive, labels.weights, outcomes.patient_hashes)
    return labels.is_known, all_labels[labels.is_known]


def compute_task_metrics(
    task: Task, outcomes: OutcomeTable, task_index: int, risks: FloatArray
) -> TaskMetrics:
    horizon_labels = compute_horizon_labels(task, outcomes, task_index)
    counts: dict[str, Any] = {
        "moments": horizon_labels.is_known.sum(),
        "events": horizon_labels.is_positive.sum(),
        "censored": horizon_labels.censored_count,
        "patients": outcomes.count_patients(horizon_labels.is_known),
    }
    if not horizon_labels.has_min_events(MIN_EVENTS):
        return TaskMetrics(auroc=None, **counts)
    is_known, labels = select_known_labels(task, outcomes, task_index)
    risks = risks[is_known]
    values: dict[str, Any] = {
        "observed": np.average(labels.is_positive, weights=labels.weights),
        "predicted": np.average(risks, weights=labels.weights),
    }
    intervals = {}
    for name, replicates in bootstrap_metrics(labels, risks).items():
        values[name] = replicates[0]
        if not np.isnan(replicates[0]):
            intervals[name] = compute_percentile_interval(replicates)
    for name, (value, standard_error) in fit_calibration_line(labels, risks).items():
        values[name], margin = value, 1.96 * standard_error
        intervals[name] = round(value - margin, 6), round(value + margin, 6)
    rounded = {name: None if np.isnan(value) else round(value, 6) for name, value in values.items()}
    return TaskMetrics(**counts, **rounded, intervals=intervals)


def format_test_metrics(task_name: str, metrics: TaskMetrics) -> str:
    auroc = (
        "too few patients for an AUROC" if metrics.auroc is None else f"AUROC {metrics.auroc:.3f}"
    )
    return f"Test {task_name}: {auroc} ({metrics.events:,} events in {metrics.moments:,} examples)"


def bootstrap_metrics(labels: BinaryLabels, risks: FloatArray) -> dict[str, FloatArray]:
    """Return each metric's point estimate at index 0, followed by its bootstrap replicates.

    Patients are resampled independently of `risks`, so two models' replicates are paired.
    """
    negated_risks, risk_indices = np.unique(-risks, return_inverse=True)
    coordinates = (risk_indices, labels.patient_indices)
    positives = csr_array((labels.weights * labels.is_positive, coordinates))
    negatives = csr_array((labels.weights * ~labels.is_positive, coordinates))
    chunks = [
        _compute_metrics(-negated_risks[:, None], positives @ counts, negatives @ counts)
        for counts in _iter_resampling_counts(positives.shape[1], len(risks))
    ]
    return dict(zip(_METRIC_NAMES, np.concatenate(chunks, axis=1), strict=True))


def compute_percentile_interval(replicates: FloatArray) -> tuple[float, float]:
    """Return the 95% interval of one metric from `bootstrap_metrics`."""
    lower, upper = np.nanquantile(replicates[1:], (0.025, 0.975)).round(6).tolist()
    return lower, upper


def fit_calibration_line(labels: BinaryLabels, risks: FloatArray) -> dict[str, Estimate]:
    """Return the `intercept` with the slope fixed at 1, and the `slope` on the log-odds.

    Standard errors are from the sandwich estimator, clustered by patient. There is no slope if
    `risks` is constant.
    """
    is_positive, weights = labels.is_positive, labels.weights
    log_odds, patient_indices = logit(risks.clip(1e-7, 1 - 1e-7)), labels.patient_indices

    def compute_standard_error(design: FloatArray, probabilities: FloatArray) -> float:
        """Return the error of the last coefficient. `design` is [coefficients, examples]."""
        residuals = weights * (is_positive - probabilities)
        scores = np.stack([np.bincount(patient_indices, residuals * row) for row in design])
        hessian = design * (weights * probabilities * (1 - probabilities)) @ design.T
        return float(np.linalg.norm(np.linalg.pinv(hessian)[-1] @ scores))

    design = np.stack([np.ones_like(log_odds), log_odds])
    intercept = brentq(lambda shift: weights @ (expit(log_odds + shift) - is_positive), -60, 60)
    intercept_error = compute_standard_error(design[:1], expit(log_odds + intercept))
    estimates = {"intercept": Estimate(intercept, intercept_error)}
    if np.ptp(log_odds):
        model = LogisticRegression(alpha=0, solver="newton-cholesky")
        model.fit(log_odds[:, None], is_positive, weights)
        slope_error = compute_standard_error(design, model.predict_proba(log_odds[:, None])[:, 1])
        estimates["slope"] = Estimate(model.coef_[0, 0], slope_error)
    return estimates


def _iter_resampling_counts(patient_count: int, example_count: int) -> Iterator[FloatArray]:
    """Yield chunks of patient multiplicities, [patients, replicates]. The first is all ones."""
    yield np.ones((patient_count, 1))
    rng, replicate_count = np.random.default_rng(0), 1000 if example_count <= 50_000 else 200
    chunk_count = min(replicate_count, replicate_count * example_count // _MAX_CHUNK_ELEMENTS + 1)
    for chunk in np.array_split(np.arange(replicate_count), chunk_count):
        resamples = rng.integers(patient_count, size=(len(chunk), patient_count))
        counts = [np.bincount(resample, minlength=patient_count) for resample in resamples]
        yield np.stack(counts, axis=1, dtype=float)


def _compute_metrics(risks: FloatArray, positives: FloatArray, negatives: FloatArray) -> FloatArray:
    """Return [metrics, replicates], in the order of `_METRIC_NAMES`.

    `risks` is [distinct risks, 1], in descending order. `positives` and `negatives` hold each
    class's weight, with shape [distinct risks, replicates].
    """
    true_positives, false_positives = positives.cumsum(axis=0), negatives.cumsum(axis=0)
    positive_total, negative_total = true_positives[-1], false_positives[-1]
    alert_totals = np.maximum(true_positives + false_positives, 1e-12)
    is_alert = risks[:, 0] >= 0.5
    true_alerts, false_alerts = positives[is_alert].sum(axis=0), negatives[is_alert].sum(axis=0)
    concordant_pairs = (negatives * (true_positives - positives / 2)).sum(axis=0)
    squared_error = ((1 - risks.T) ** 2 @ positives + risks.T**2 @ negatives)[0]
    with np.errstate(invalid="ignore"):
        auroc = concordant_pairs / (positive_total * negative_total)
        auprc = (positives * true_positives / alert_totals).sum(axis=0) / positive_total
        f1 = 2 * true_alerts / (true_alerts + false_alerts + positive_total)
        precision = true_alerts / (true_alerts + false_alerts)
        brier = squared_error / (positive_total + negative_total)
    return np.stack([auroc, auprc, f1, precision, brier])
