"""Conversion of one request's resources, which must be one patient's complete record."""

from collections import Counter

from behrt.errors import FieldError, InputError, LimitError
from behrt.schema.journey import Journey
from behrt.schema.parsing import InputLimits
from behrt.sources.fhir.bundles import BundleContents
from behrt.sources.fhir.chart import (
    ChartContext,
    InvalidResourceError,
    PatientChart,
    parse_entry,
    read_definitions,
    read_merges,
)
from behrt.sources.fhir.resources import DEFINITION_TYPES, RESOURCE_MODELS
from behrt.sources.layout import Layout
from behrt.sources.source import RejectedRecord


class UnscorableRecordError(FieldError):
    """A valid record that has no journey, so no task applies."""


def build_chart(contents: BundleContents, limits: InputLimits, layout: Layout) -> PatientChart:
    """Build the chart. Each entry's `origin` must be its path in the request."""
    if len(contents.entries) > limits.max_entries:
        raise LimitError(f"A record may hold at most {limits.max_entries:,} resources")
    try:
        return _build_checked_chart(contents, limits, layout)
    except InvalidResourceError as error:
        raise _prefix_error_paths(error.origin, error.cause) from None


def convert_chart_to_journey(
    chart: PatientChart, set_aside: Counter[str], as_of: str | None = None
) -> Journey:
    record = chart.build_journey(set_aside, as_of)
    if isinstance(record, RejectedRecord):
        raise _prefix_error_paths(record.location, record.error)
    if not record:
        raise UnscorableRecordError.for_field(
            "", "The patient has died" if chart.is_deceased else "The record has nothing dated"
        )
    return record


def _build_checked_chart(
    contents: BundleContents, limits: InputLimits, layout: Layout
) -> PatientChart:
    patients = [entry for entry in contents.entries if entry.type == "Patient"]
    merges = read_merges(patients)
    patient_keys = {merges.get(entry.key or "", entry.key) for entry in patients}
    if len(patient_keys) != 1 or not (patient_key := patient_keys.pop()):
        raise FieldError.for_field("", "The record should hold exactly one Patient, with an id")
    subject_keys = {patient_key, *merges}
    patient_entries, definition_entries = [], []
    for entry in contents.entries:
        resource_type = entry.type
        if resource_type in DEFINITION_TYPES:
            definition_entries.append(entry)
        elif resource_type in RESOURCE_MODELS:
            if entry.patient not in subject_keys:
                parse_entry(entry)  # A misspelled `subject` has a more specific error.
                raise FieldError.for_field(
                    f"{entry.origin}.subject", "Should refer to the record's Patient"
                )
            patient_entries.append(entry)
    definitions = read_definitions(definition_entries, contents.deletions)
    context = ChartContext(definitions, contents.deletions, layout, limits)
    return PatientChart(patient_key, patient_entries, context, contents.is_suppressed)


def _prefix_error_paths(path: str, error: InputError) -> FieldError:
    if not isinstance(error, FieldError):
        return FieldError.for_field(path, str(error))
    return FieldError(
        [{**detail, "path": f"{path}.{detail['path']}".rstrip(".")} for detail in error.details]
    )
