"""The response schema for one journey. The descriptions here are the API reference."""

from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import Field

from behrt.schema.journey import EntryKind, VisitType

WarningCode = Literal[
    "unknown_code",
    "approximate_code",
    "unknown_unit",
    "withheld",
    "unused",
    "truncated",
    "implausible_age",
    "stay_never_ended",
    "uncalibrated",
    "more_warnings",
    "implausible_value",
    "text_value",
    "unused_value",
    "not_yet_known",
    "set_aside",
]


class CurvePoint(TypedDict):
    days: float
    probability: float


class ScoreWindow(TypedDict):
    """The bounds are null if the window starts at a future admission or discharge."""

    start: str | None
    end: str | None


class Score(TypedDict):
    status: Literal["ok"]
    probability: Annotated[
        float, Field(description="Calibrated, and conditional on the elapsed time.")
    ]
    horizon_days: Annotated[float | None, Field(description="Null for a binary outcome.")]
    curve: Annotated[list[CurvePoint], Field(description="Days count from the window's start.")]
    window: ScoreWindow
    median_days: NotRequired[
        Annotated[
            float | None, Field(description="The median length of stay; null if beyond `curve`.")
        ]
    ]


class NotApplicable(TypedDict):
    status: Literal["not_applicable"]
    reason: Annotated[
        str, Field(description="Starts with `withheld: ` if the cause is a problem in the input.")
    ]


class InputWarning(TypedDict):
    """A part of the journey that the model could not use as submitted."""

    code: WarningCode
    path: str
    message: str


class Coverage(TypedDict):
    """Counts of the entries of one kind."""

    total: Annotated[int, Field(description="Available at `as_of`; the next four add up to it.")]
    known: Annotated[int, Field(description="The model was trained on this exact code.")]
    related: Annotated[int, Field(description="Represented by its nearest ICD relative.")]
    unknown: int
    unused: Annotated[int, Field(description="Withheld, or of a kind that the model ignores.")]
    unreadable_values: Annotated[
        int, Field(description="Known entries whose value is unconvertible, implausible or text.")
    ]
    outside_window: Annotated[int, Field(description="Distinct codes that truncation left out.")]
    not_yet_known: Annotated[int, Field(description="Sent, but available only after `as_of`.")]
    set_aside: Annotated[int, Field(description="In the source record, but in no visit.")]


class ModelId(TypedDict):
    name: str
    version: str
    architecture: str
    demo: Annotated[bool, Field(description="Trained on synthetic patients: not for clinical use.")]


class Attribution(TypedDict):
    attribution: Annotated[float, Field(description="Signed, in log-odds.")]
    magnitude: Annotated[float, Field(description="Absolute values, summed over dimensions.")]


class Reason(Attribution):
    path: Annotated[str, Field(description="The location in the request body.")]
    paths: Annotated[list[str], Field(description="Every occurrence in the visit, latest first.")]
    feature: str
    code: str | None
    description: str
    value: float | str | None
    unit: str | None


class VisitAttribution(Attribution):
    path: Annotated[str, Field(description="`as_of` for the prediction time, which is first.")]
    type: VisitType | None
    start: str
    by_feature: dict[str, Attribution]


class Explanation(TypedDict):
    """Associations in the training data, and not causes."""

    method: Literal["expected_gradients"]
    baseline_probability: Annotated[float, Field(description="The risk of the reference patients.")]
    residual: Annotated[float, Field(description="The log-odds not attributed to any entry.")]
    entries: Annotated[
        list[Reason], Field(description="Sorted with the largest attribution first.")
    ]
    by_feature: dict[str, Attribution]
    by_visit: list[VisitAttribution]


class AttendedPosition(TypedDict):
    path: str
    code: str | None
    description: str


class Attention(TypedDict):
    """The last layer's attention weights from the `[CLS]` position, which the task heads read."""

    slots: list[AttendedPosition]
    heads: Annotated[list[list[float]], Field(description="Weights of shape [heads, positions].")]


class Prediction(TypedDict):
    patient_id: str | None
    as_of: str
    model: ModelId
    scores: dict[str, Score | NotApplicable]
    coverage: dict[EntryKind, Coverage]
    warnings: list[InputWarning]
    set_aside: NotRequired[
        Annotated[dict[str, int], Field(description="Source rows that were not read, by reason.")]
    ]
    explanations: NotRequired[dict[str, Explanation]]
    attention: NotRequired[Attention]
