"""The Observation resource, and the conversion of its results to event rows."""

from collections.abc import Iterator

from behrt.sources.fhir.datatypes import (
    CachedConcept,
    CodeableConcept,
    Coding,
    EventPeriod,
    Instant,
    Quantity,
    Range,
    Ratio,
)
from behrt.sources.fhir.elements import Element, Repeated
from behrt.sources.fhir.events import Event
from behrt.sources.normalization.rows import BMI_LOINC_CODE, EventRow, Origin
from behrt.terminology.codes import normalize_system

_SMOKING_LOINC_CODE = "72166-2"
_SMOKING_STATUSES = {"266919005": "never", "8517006": "former"} | dict.fromkeys(
    ("449868002", "428041000124106", "77176002", "428071000124103", "428061000124105"), "current"
)
_UNSENT_VALUE_REASONS = (
    "masked",
    "as-text",
    "unsupported",
    "positive-infinity",
    "negative-infinity",
)
"""The codes of `dataAbsentReason` which mean that a result exists."""
_MAX_ANSWER_LENGTH = 100
"""An answer that is free text is truncated to stay within the limit on a code's length."""


class _Result(Element):
    unread_members = "referenceRange valueDateTime valuePeriod valueSampledData valueTime"
    code: CachedConcept = CodeableConcept()
    value_quantity: Quantity = Quantity()
    value_integer: float | None = None
    value_codeable_concept: CachedConcept | None = None
    value_boolean: bool | None = None
    value_string: str | None = None
    value_range: Range | None = None
    value_ratio: Ratio | None = None
    data_absent_reason: CachedConcept | None = None
    interpretation: Repeated[CachedConcept] = ()

    def add_result(self, row: EventRow) -> EventRow | None:
        """Return `row` with this result, or None if the result is stated to be absent."""
        quantity, is_loinc = self.value_quantity, normalize_system(row.system or "") == "loinc"
        value = self.value_integer if quantity.value is None else quantity.value
        if value is not None:
            return row._replace(
                kind="bmi" if is_loinc and row.code == BMI_LOINC_CODE else row.kind,
                value=value,
                unit=quantity.get_unit(),
                comparator=quantity.comparator,
            )
        if answer := self._get_answer():
            if is_loinc and row.code == _SMOKING_LOINC_CODE and answer in _SMOKING_STATUSES:
                return row._replace(kind="smoking", code=_SMOKING_STATUSES[answer])
            # Append the answer to the code, to distinguish negative and positive results.
            return row._replace(code=f"{row.code}={answer[:_MAX_ANSWER_LENGTH]}")
        if text := self._format_text():
            return row._replace(text=text)
        return None if self.data_absent_reason else row

    def _get_answer(self) -> str | None:
        if self.value_boolean is not None:
            return str(self.value_boolean)
        concept = self.value_codeable_concept
        return codings[0].code if concept and (codings := concept.select_codings()) else None

    def _format_text(self) -> str | None:
        if self.value_string:
            return self.value_string.strip()
        if bounds := self.value_range:
            return f"from {bounds.low.format_value()} to {bounds.high.format_value()}"
        if ratio := self.value_ratio:
            return f"{ratio.numerator.format_value()}:{ratio.denominator.format_value()}"
        if self.data_absent_reason and self.data_absent_reason.has_code(*_UNSENT_VALUE_REASONS):
            return "not sent"
        flags = (coding for concept in self.interpretation for coding in concept.select_codings())
        return next((coding.code for coding in flags), None)


class Observation(Event, _Result):
    unread_members = """basedOn bodySite derivedFrom device effectiveTiming focus hasMember method
        partOf performer specimen"""
    excluded_statuses = ("entered-in-error", "cancelled", "registered")
    category: Repeated[CachedConcept] = ()
    component: Repeated[_Result] = ()
    effective_date_time: Instant | None = None
    effective_instant: str | None = None
    effective_period: EventPeriod = EventPeriod()
    issued: str | None = None

    def get_kind(self) -> str:
        is_lab = any(concept.has_code("laboratory") for concept in self.category)
        return "labs" if is_lab else "observations"

    def iter_rows(self, origin: Origin, coding: Coding) -> Iterator[EventRow]:
        period = self.effective_period
        effective_at = (
            self.effective_date_time or self.effective_instant or period.end or period.start
        )
        time = self.issued or effective_at
        if row := self.add_result(self.build_row(origin, coding, time, effective_at)):
            yield row
        for component in self.component:
            for component_coding in component.code.select_codings():
                component_row = self.build_row(origin, component_coding, time, effective_at)
                if row := component.add_result(component_row):
                    yield row
