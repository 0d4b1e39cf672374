"""Declarative task definitions: a population, encounter phases, an outcome and its horizons."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from itertools import compress
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

from behrt.schema.journey import TASK_NAME_PATTERN
from behrt.system.text_files import read_toml
from behrt.terminology.catalog import Catalog
from behrt.terminology.codes import ICD10, make_code_key
from behrt.timeline.encounters import ClinicalEvent
from behrt.timeline.timeline import ENCOUNTER_PHASES, EncounterPhase

BUILT_IN_TASKS_PATH = Path(__file__).with_name("built_in.toml")

Outcome = Literal["death", "death_in_stay", "stay_end", "admission", "diagnosis", "label"]
Clock = Literal["as_of", "admission", "discharge", "icu_admission", "first_diagnosis"]

_CLOCKS_BY_OUTCOME: dict[Outcome, tuple[Clock, ...]] = {
    "death": ("as_of", "admission", "discharge", "icu_admission", "first_diagnosis"),
    "death_in_stay": ("as_of",),
    "stay_end": ("admission", "icu_admission"),
    "admission": ("as_of", "discharge"),
    "diagnosis": ("as_of", "discharge", "first_diagnosis"),
    "label": ("as_of",),
}
_get_event_key = attrgetter("key")
_BINARY_OUTCOMES = ("death_in_stay", "label")
_ICD10_RANGE = re.compile(r"([A-Z][0-9][0-9A-Z]{1,5})(?:-([A-Z][0-9][0-9A-Z]{1,5}))?")


def _parse_code_pattern(text: str) -> str:
    system, colon, code = text.rpartition(":")
    if colon:
        return make_code_key("diagnoses", system, code)
    match = _ICD10_RANGE.fullmatch(re.sub(r"[. ]", "", text.upper()))
    if not match or (match[2] and match[2] < match[1]):
        raise ValueError(
            "Input should be an ICD-10-CM code, a range such as G20-G25, or system:code"
        )
    return match[0]


CodePatterns = tuple[Annotated[str, AfterValidator(_parse_code_pattern)], ...]
Days = Annotated[int | float, Field(gt=0, le=36_525)]


class Task(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    description: str = ""
    outcome: Outcome
    clock: Clock = "as_of"
    horizon_days: Days | None = None
    curve_days: tuple[Days, ...] = ()
    codes: CodePatterns = ()
    history: CodePatterns = ()
    without: CodePatterns = ()
    stay_codes: CodePatterns = ()
    moments: tuple[EncounterPhase, ...] = Field(ENCOUNTER_PHASES, min_length=1)
    known_within: Days | Literal["stay"] | None = Field(
        None,
        exclude_if=lambda period: period is None,
        description="For a label: its outcome is known this many days after its `as_of`, or "
        "when the stay ends.",
    )

    @model_validator(mode="after")
    def _check_field_consistency(self) -> Self:
        if self.clock not in _CLOCKS_BY_OUTCOME[self.outcome]:
            clocks = ", ".join(_CLOCKS_BY_OUTCOME[self.outcome])
            raise ValueError(f"For the outcome '{self.outcome}', clock should be one of {clocks}")
        if self.outcome in _BINARY_OUTCOMES and (self.horizon_days or self.curve_days):
            raise ValueError(
                f"The outcome '{self.outcome}' is binary, and takes no horizon_days or curve_days"
            )
        if self.outcome not in _BINARY_OUTCOMES and not self.horizon_days:
            raise ValueError(f"The outcome '{self.outcome}' needs horizon_days")
        if bool(self.codes) != (self.outcome == "diagnosis"):
            raise ValueError("The outcome 'diagnosis' needs codes, and no other outcome takes them")
        if self.known_within and self.outcome != "label":
            raise ValueError("Only the outcome 'label' takes known_within")
        if self.clock == "first_diagnosis" and not self.history:
            raise ValueError("The clock 'first_diagnosis' needs history")
        return self

    @cached_property
    def edges(self) -> tuple[float, ...]:
        """The end of each hazard interval, in days. A binary outcome has one interval."""
        return tuple(sorted({*self.curve_days, self.horizon}))

    @cached_property
    def horizon(self) -> float:
        return self.horizon_days or 1

    @cached_property
    def has_population(self) -> bool:
        return bool(self.codes or self.history or self.without or self.stay_codes)

    @cached_property
    def needs_follow_up(self) -> bool:
        """Whether the outcome can occur outside a stay, where no record may mean no follow-up."""
        return self.outcome in ("death", "admission", "diagnosis")

    @cached_property
    def is_duration(self) -> bool:
        """Whether the score is the probability of no event by the horizon: a survival curve."""
        return self.outcome == "stay_end"


Tasks = dict[Annotated[str, StringConstraints(pattern=TASK_NAME_PATTERN)], Task]


def read_tasks(path: Path = BUILT_IN_TASKS_PATH) -> Tasks:
    return read_toml(path, Tasks)


def filter_diagnoses(
    diagnoses: list[ClinicalEvent], codes: CodePatterns, catalog: Catalog
) -> Iterator[ClinicalEvent]:
    """Yield the `diagnoses` that match any of `codes`, in either ICD revision."""
    return compress(
        diagnoses, map(build_code_matcher(codes, catalog), map(_get_event_key, diagnoses))
    )


@lru_cache(maxsize=256)
def build_code_matcher(codes: CodePatterns, catalog: Catalog) -> Callable[[str], bool]:
    return lru_cache(maxsize=2**14)(partial(_matches_any_pattern, codes, catalog))


def _matches_any_pattern(codes: CodePatterns, catalog: Catalog, key: str) -> bool:
    icd10_code = (catalog.get_icd10_equivalent(key) or "").removeprefix(f"{ICD10}:")
    for pattern in codes:
        if ":" in pattern:
            if key == pattern or (pattern.startswith("icd") and key.startswith(pattern)):
                return True
        elif icd10_code:
            first, _, last = pattern.partition("-")
            if first <= icd10_code and icd10_code[: len(last or first)] <= (last or first):
                return True
    return False
