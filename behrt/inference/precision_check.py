"""The precision check: whether an int8 or fp16 graph's risks are within tolerance of fp32's."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from random import Random

import numpy as np
from pydantic import BaseModel, ConfigDict

from behrt import timestamps
from behrt.artifacts.artifact import Artifact
from behrt.artifacts.stored_names import PRECISION_REPORT_KEYS
from behrt.inference.engines import Engine
from behrt.inference.sample_timelines import generate_sample_timelines
from behrt.inference.validation_records import iter_validation_records
from behrt.modeling.calibration import Calibration, Calibrator
from behrt.modeling.hazards import FloatArray
from behrt.schema.journey import Journey
from behrt.tasks.definitions import Tasks
from behrt.tasks.eligibility import get_ineligibility_reason, get_task_window
from behrt.tasks.prediction_times import sample_prediction_times
from behrt.timeline.timeline import Timeline
from behrt.tokenization.encoded import EncodedJourney

MAX_MEAN_ERROR = 0.002
MAX_P999_ERROR = 0.01
MAX_LOG_ODDS_ERROR = 0.03
PRECISION_REPORTS_FILE = "precisions.json"
VALIDATION_COHORT = "validation patients"
_MAX_PREDICTIONS = 3000
_MAX_PREDICTIONS_PER_PATIENT = 20
_DEFAULT_SAMPLE_COUNT = 1000
_RISK_EPSILON = 1e-7


class PrecisionReport(BaseModel):
    """Absolute errors against fp32, each the maximum over tasks; None if a risk was not finite."""

    model_config = ConfigDict(
        alias_generator=PRECISION_REPORT_KEYS.__getitem__,
        populate_by_name=True,
        serialize_by_alias=True,
    )

    passed: bool
    cohort_description: str
    prediction_count: int
    mean_error: float | None
    """The mean error in probability."""
    p999_error: float | None
    """The 99.9th percentile of the error in probability."""
    log_odds_error: float | None
    """The mean error in log-odds."""

    def __str__(self) -> str:
        if self.mean_error is None:
            return f"its output was not finite on {self.cohort_description}"
        return (
            f"on {self.prediction_count:,} prediction times of {self.cohort_description}, the mean "
            f"risk error is {self.mean_error:.4f} (limit {MAX_MEAN_ERROR}), its 99.9th percentile "
            f"is {self.p999_error:.4f} (limit {MAX_P999_ERROR}), and the mean log-odds error is "
            f"{self.log_odds_error:.4f} (limit {MAX_LOG_ODDS_ERROR})"
        )


class PrecisionCheck:
    """Compares engines on the validation split of `journeys`.

    If that split has no eligible prediction time, `sample_count` synthetic timelines are used.
    """

    def __init__(
        self,
        artifact: Artifact,
        fp32_engine: Engine,
        journeys: Iterable[Journey] = (),
        calibration: Mapping[str, Calibration] | None = None,
        sample_count: int = _DEFAULT_SAMPLE_COUNT,
    ) -> None:
        self._calibrator = Calibrator(artifact.tasks, calibration or artifact.calibration)
        self._cohort_description = VALIDATION_COHORT
        examples = _encode_examples(artifact, _sample_validation_timelines(artifact, journeys))
        if not examples:
            self._cohort_description = "patients drawn from the training counts"
            examples = _encode_examples(artifact, generate_sample_timelines(artifact, sample_count))
        self._sequences = [sequence for sequence, _ in examples]
        self._elapsed_days = np.array([elapsed_days for _, elapsed_days in examples])
        self._fp32_risks = self._compute_risks(fp32_engine)

    def compare_to_fp32(self, engine: Engine) -> PrecisionReport:
        risks = self._compute_risks(engine)
        max_errors = np.full(3, np.nan)
        if np.isfinite(risks).all():
            task_errors = map(_measure_errors, self._fp32_risks.T, risks.T, self._elapsed_days.T)
            max_errors = np.max(list(task_errors), axis=0)
        mean_error, p999_error, log_odds_error = (
            None if np.isnan(error) else round(error, 6) for error in max_errors
        )
        return PrecisionReport(
            passed=bool((max_errors <= (MAX_MEAN_ERROR, MAX_P999_ERROR, MAX_LOG_ODDS_ERROR)).all()),
            cohort_description=self._cohort_description,
            prediction_count=len(self._sequences),
            mean_error=mean_error,
            p999_error=p999_error,
            log_odds_error=log_odds_error,
        )

    def _compute_risks(self, engine: Engine) -> FloatArray:
        """Return [examples, tasks] risks. A logit that is not finite gives NaN."""
        logits = np.array(engine(self._sequences))
        with np.errstate(invalid="ignore"):
            risks: FloatArray = self._calibrator.compute_horizon_risks(
                np.where(np.isfinite(logits), logits, np.nan), np.nan_to_num(self._elapsed_days)
            )
        return risks.clip(_RISK_EPSILON, 1 - _RISK_EPSILON)


def _sample_validation_timelines(
    artifact: Artifact, journeys: Iterable[Journey]
) -> Iterator[Timeline]:
    rng = Random(0)
    for record in iter_validation_records(artifact, journeys):
        label_times = [timestamps.to_latest_instant(label.as_of) for label in record.journey.labels]
        prediction_times = label_times or sample_prediction_times(record, artifact.tasks.values())
        sample_size = min(len(prediction_times), _MAX_PREDICTIONS_PER_PATIENT)
        yield from map(record.cut_at, rng.sample(prediction_times, sample_size))


def _encode_examples(
    artifact: Artifact, timelines: Iterable[Timeline]
) -> list[tuple[EncodedJourney, list[float]]]:
    """Return the tokens and each task's elapsed days for the eligible `timelines`."""
    eligible = (timeline for timeline in timelines if not get_ineligibility_reason(timeline))
    return [
        (artifact.tokenizer.encode(timeline), _get_elapsed_days(artifact.tasks, timeline))
        for timeline in islice(eligible, _MAX_PREDICTIONS)
    ]


def _get_elapsed_days(tasks: Tasks, timeline: Timeline) -> list[float]:
    """Return one value per task, which is NaN if the task does not apply."""
    windows = (get_task_window(task, timeline) for task in tasks.values())
    return [np.nan if isinstance(window, str) else window.elapsed_days for window in windows]


def _measure_errors(
    fp32_risks: FloatArray, risks: FloatArray, elapsed_days: FloatArray
) -> tuple[float, float, float]:
    """Return one task's mean error, 99.9th percentile error and mean log-odds error."""
    # A risk of exactly 1 has no error and would dilute the means. A task that applies to no
    # example is measured on all of them.
    is_included = ~np.isnan(elapsed_days) & (fp32_risks < 1 - _RISK_EPSILON)
    if is_included.any():
        fp32_risks, risks = fp32_risks[is_included], risks[is_included]
    errors = np.abs(risks - fp32_risks)
    log_odds_errors = np.abs(_compute_log_odds(risks) - _compute_log_odds(fp32_risks))
    return errors.mean(), np.quantile(errors, 0.999), log_odds_errors.mean()


def _compute_log_odds(risks: FloatArray) -> FloatArray:
    return np.log(risks / (1 - risks))
