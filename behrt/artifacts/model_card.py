"""The model card: architecture, training cohort and test metrics, with no patient-level data.

The field names are the keys of `card.json` and of the API's responses.
"""

from datetime import date

from pydantic import BaseModel, Field

from behrt.timeline.timeline import StayAnchor
from behrt.tokenization.presets import Architecture, ModelSize


class CohortSummary(BaseModel):
    patients: dict[str, int] = Field(
        description="The patient count of the train, validation and test splits."
    )
    children: bool = Field(
        description="Whether the training data had enough children for the model to score children."
    )
    follow_up: str = Field(description="The assumed end of follow-up.")
    test_after: date | None = Field(
        None, description="The cutoff of a temporal split; training used no later data."
    )
    stated_splits: bool = Field(False, description="Whether the source data assigned the splits.")
    sources: dict[str, str] = Field(
        {},
        description="For each training source, a digest of its set of patients and a digest of "
        "its set of test patients.",
    )


class TaskMetrics(BaseModel):
    """A task's metrics at its horizon, with observed outcomes weighted to correct for censoring.

    Every metric is null if too few patients had each outcome.
    """

    moments: int = Field(description="The number of prediction times with an observed outcome.")
    events: int
    censored: int | None = None
    patients: int | None = None
    auroc: float | None
    auprc: float | None = None
    f1: float | None = Field(None, description="F1 score at a threshold of 0.5.")
    precision: float | None = Field(
        None, description="Precision at a threshold of 0.5; null if no risk reaches it."
    )
    brier: float | None = None
    intervals: dict[str, tuple[float, float]] = Field(
        {}, description="The 95% confidence interval of each metric, clustered by patient."
    )
    slope: float | None = Field(
        None, description="The calibration slope of the outcome on the log-odds; ideally 1."
    )
    intercept: float | None = Field(
        None, description="The calibration intercept with the slope fixed at 1; ideally 0."
    )
    observed: float | None = Field(None, description="The observed rate of the outcome.")
    predicted: float | None = Field(None, description="The mean predicted risk.")


class Recalibration(BaseModel):
    earlier_version: str
    patients: int = Field(description="The number of patients that the calibration was fitted on.")
    tasks: list[str] = Field(
        description="The recalibrated tasks. The others had too few outcomes and are unchanged."
    )


class DriftBaseline(BaseModel):
    """Distributions on the validation split, against which a server measures drift."""

    scores: dict[str, list[float]] = Field(
        {}, description="For each task, the fraction of scores in each probability band."
    )
    unknown: dict[str, float] = Field(
        {}, description="For each kind of entry, the fraction with an unknown code."
    )
    truncated: float | None = Field(None, description="The fraction of truncated journeys.")


class TrainingSupport(BaseModel):
    """The inputs that training covered, with a margin. Scores outside them are withheld.

    The defaults apply to a model that has no record of its own.
    """

    min_age: float = 0
    max_age: float = 110
    max_open_stay_days: float = 90
    timed_kinds: list[str] | None = Field(
        None, description="The entry kinds that had times of day in open stays; null for all."
    )
    task_days: dict[str, dict[StayAnchor, tuple[float, float]]] = Field(
        {},
        description="For each task trained on labels, the range of days after admission, or "
        "after discharge, in which it is scored.",
    )


class ModelCard(BaseModel):
    name: str
    demo: bool = Field(description="Whether the model was trained on synthetic patients.")
    architecture: Architecture
    size: ModelSize
    language_model: str | None
    stay_gap_minutes: float
    cohort: CohortSummary
    test: dict[str, TaskMetrics] = Field(
        {}, description="Test metrics by task; for a recalibrated model, on that site's data."
    )
    recalibration: Recalibration | None = None
    support: TrainingSupport = TrainingSupport()
    usual: DriftBaseline = DriftBaseline()
    left_out: dict[str, str] = Field(
        {}, description="The reason that each excluded task was not trained."
    )
