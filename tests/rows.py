"""Rows for the normalization step, and the journey that it makes of them."""

from collections import Counter

from behrt.sources.layout import Layout
from behrt.sources.normalization.assembly import JourneyAssembler
from behrt.sources.normalization.rows import EventRow, PatientRow, PatientRows, VisitRow

PATIENT = PatientRow("patient", "1", "1950-03-02")
LATEST_STAY = VisitRow("latest", "9", "2026-05-14T11:00", "2026-05-21T10:00", "inpatient")


def make_stay(start, end, visit_id="1", **fields):
    return VisitRow(f"visit {visit_id}", visit_id, start, end, **{"type": "inpatient"} | fields)


def make_diagnosis(code="I50.9", visit_id="9", **fields):
    return EventRow("diagnosis", visit_id, "diagnoses", code, **fields)


def make_lab(visit_id="9", **fields):
    return EventRow("lab", visit_id, "labs", "2524-7", "loinc", **fields)


def assemble_journey(visits=(LATEST_STAY,), events=(), *, patient=PATIENT, layout=None, **rows):
    assembler = JourneyAssembler(str, Counter(), Layout(**layout or {}))
    return assembler.build_journey(PatientRows(patient, visits, events, **rows))


def list_intervals(journey):
    return [
        tuple(time and time.isoformat()[:16] for time in (visit.start, visit.end))
        for visit in journey.visits
    ]


def has_withholding_loss(journey):
    return any(item.withholds for item in journey.set_aside)
