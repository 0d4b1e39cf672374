"""The patient journey: the input schema of training, scoring and the API.

The descriptions here are the API reference.
"""

from datetime import date
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FailFast,
    Field,
    PlainSerializer,
    PlainValidator,
    StrictBool,
    StringConstraints,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from behrt import timestamps
from behrt.schema.entries import TIMESTAMP_FORMATS, TIMESTAMP_SCHEMA, Entries

EntryKind = Literal["diagnoses", "procedures", "medications", "labs", "observations"]
Sex = Literal["female", "male", "other", "unknown"]
Smoking = Literal["never", "former", "current"]
Split = Literal["train", "validation", "test"]
VisitType = Literal["inpatient", "icu", "emergency", "outpatient"]

ENTRY_KINDS: tuple[EntryKind, ...] = get_args(EntryKind)
MIN_BMI, MAX_BMI = 5, 200
TASK_NAME_PATTERN = r"^[a-z][a-z0-9_-]{0,63}$"
_SEX_ALIASES = {"f": "female", "m": "male", "": "unknown"}


def _normalize_keyword(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _parse_birth_date(value: object) -> date | int:
    if type(value) is int:
        value = str(value)
    if isinstance(value, str) and len(value.strip()) == 4:
        return timestamps.parse_timestamp(f"{value.strip()}-01-01").year
    return timestamps.parse_timestamp(value)


def parse_as_of(value: object) -> "AsOf":
    return "now" if _normalize_keyword(value) == "now" else timestamps.parse_timestamp(value)


Timestamp = Annotated[
    date,
    PlainValidator(timestamps.parse_timestamp),
    PlainSerializer(lambda timestamp: timestamp.isoformat(), when_used="json"),
    WithJsonSchema(TIMESTAMP_SCHEMA),
]
AsOf = date | Literal["now"]
Text = Annotated[str, StringConstraints(strip_whitespace=True)]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)


class Visit(_StrictModel):
    """One hospital contact. Inpatient and ICU visits are merged into stays."""

    start: Timestamp = Field(description="A date-only value means the start of that day.")
    end: Timestamp | None = Field(
        None, description="A date-only value means the end of that day. Null for an open stay."
    )
    type: VisitType = Field(
        "inpatient", description="An `icu` visit belongs to the inpatient visit that it overlaps."
    )
    planned: StrictBool | None = Field(
        None, description="A planned admission does not count as a readmission."
    )
    diagnoses: Entries = Field(default_factory=list)
    procedures: Entries = Field(default_factory=list)
    medications: Entries = Field(default_factory=list)
    labs: Entries = Field(default_factory=list)
    observations: Entries = Field(default_factory=list, description="All other coded entries.")
    bmi: float | None = Field(None, strict=True, ge=MIN_BMI, le=MAX_BMI, description="In kg/m².")
    smoking: Annotated[Smoking | None, BeforeValidator(_normalize_keyword)] = None

    @field_validator("type", mode="before")
    @classmethod
    def _normalize_type(cls, value: object) -> object:
        return "inpatient" if value is None else _normalize_keyword(value)

    @model_validator(mode="after")
    def _check_end_after_start(self) -> Self:
        if self.end and timestamps.to_latest_instant(self.end) < timestamps.to_earliest_instant(
            self.start
        ):
            raise ValueError("The visit's end is before its start")
        return self


class ObservedUntil(_StrictModel):
    """The end of follow-up for each kind of outcome."""

    death: Timestamp
    visits: Timestamp
    days_after_visit: int | None = Field(
        None,
        gt=0,
        le=36_525,
        description="Set if the source follows a patient only this long after their last visit.",
    )


class ObservationGap(_StrictModel):
    """A period in which the patient's visits would not have been recorded."""

    start: Timestamp
    end: Timestamp


class SetAside(_StrictModel):
    """A part of the source record that a reader could not put in any visit."""

    reason: Text = Field(description="A plural noun phrase, with no patient data in it.")
    kind: EntryKind | None = None
    entries: Entries = Field(
        default_factory=list,
        description="The entries of `kind`, if they are legible. A score that they would change "
        "is withheld.",
    )
    count: int | None = Field(None, gt=0, le=10**9, description="Defaults to that of `entries`.")
    withholds: StrictBool = Field(
        False, description="Withholds every score, since the effect of the loss is unknown."
    )

    @property
    def row_count(self) -> int:
        return self.count or len(self.entries) or 1

    @model_validator(mode="after")
    def _check_entries_have_kind(self) -> Self:
        if self.entries and not self.kind:
            raise ValueError("entries requires kind")
        return self


class Label(_StrictModel):
    """A site-defined binary outcome, predicted from the data available at `as_of`."""

    task: Annotated[
        str, StringConstraints(pattern=TASK_NAME_PATTERN), BeforeValidator(_normalize_keyword)
    ]
    as_of: Timestamp
    value: bool


class Journey(_StrictModel):
    """One patient's record."""

    patient_id: Text | None = Field(
        None, description="Echoed in the response; never a model input."
    )
    sex: Sex = "unknown"
    birth_date: Annotated[
        date | int,
        PlainValidator(_parse_birth_date),
        PlainSerializer(lambda birth_date: str(birth_date).replace(" ", "T"), when_used="json"),
        WithJsonSchema({"type": ["string", "integer"], "examples": ["1951-03-02", "1951"]}),
    ] = Field(description="A date or a year.")
    as_of: (
        Annotated[
            AsOf,
            PlainValidator(parse_as_of),
            PlainSerializer(
                lambda time: time if time == "now" else time.isoformat(), when_used="json"
            ),
            WithJsonSchema({"type": "string", "anyOf": [*TIMESTAMP_FORMATS, {"const": "now"}]}),
        ]
        | None
    ) = Field(
        None,
        description="The prediction time. Later data is excluded from the model input. Defaults "
        "to the latest visit or entry time, and is required while a stay is open. `now` is the "
        "server's clock, and everything that was sent counts as known.",
    )
    visits: Annotated[list[Visit], FailFast()] = Field(min_length=1)
    death_date: Timestamp | None = Field(
        None, description="Not a model input. A deceased patient is not scored."
    )
    observed_until: ObservedUntil | None = Field(
        None, description="For training: the end of follow-up. Not a model input."
    )
    observation_gaps: Annotated[list[ObservationGap], FailFast()] = Field(
        default_factory=list, description="For training: follow-up is censored where one starts."
    )
    set_aside: Annotated[list[SetAside], FailFast()] = Field(
        default_factory=list, description="Written by the readers of tables and FHIR."
    )
    labels: Annotated[
        list[Label], FailFast(), BeforeValidator(lambda labels: [] if labels is None else labels)
    ] = Field(
        default_factory=list, description="For training: site-defined outcomes. Not a model input."
    )

    split: Annotated[Split | None, BeforeValidator(_normalize_keyword)] = Field(
        None, description="For training: overrides the split derived from `patient_id`."
    )

    @field_validator("patient_id", mode="before", json_schema_input_type=str | int | None)
    @classmethod
    def _coerce_patient_id(cls, value: object) -> object:
        return str(value) if type(value) is int else value

    @field_validator("sex", mode="before")
    @classmethod
    def _normalize_sex(cls, value: object) -> object:
        keyword = "" if value is None else _normalize_keyword(value)
        return _SEX_ALIASES.get(keyword, keyword) if isinstance(keyword, str) else keyword

    @field_validator(
        "observed_until", mode="before", json_schema_input_type=Timestamp | ObservedUntil | None
    )
    @classmethod
    def _expand_observed_until(cls, value: Any) -> Any:
        if value is None or isinstance(value, dict | ObservedUntil):
            return value
        return dict.fromkeys(("death", "visits"), timestamps.parse_timestamp(value))

    @model_validator(mode="after")
    def _check_dates_after_birth(self) -> Self:
        birth_date = self.birth_date
        # One day of tolerance, because a date-only `birth_date` is local and times are in UTC.
        min_instant = (
            timestamps.to_earliest_instant(
                date(birth_date, 1, 1) if isinstance(birth_date, int) else birth_date
            )
            - timestamps.DAY
        )
        for index, visit in enumerate(self.visits):
            if timestamps.to_earliest_instant(visit.start) < min_instant:
                raise ValueError(f"visits[{index}].start is before birth_date")
        if self.death_date and timestamps.to_latest_instant(self.death_date) < min_instant:
            raise ValueError("death_date is before birth_date")
        return self
