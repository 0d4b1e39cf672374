"""An invented cohort as plain rows, which each writer saves in its own format."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta

AS_OF = datetime(2026, 5, 21, 16, tzinfo=UTC)
DIAGNOSES = ["C25.9", "C78.7", "I50.23", "A41.9", "J18.9", "E11.9", "N18.30", "I10", "I63.9"]
DRUGS = ["furosemide", "metoprolol", "vancomycin", "morphine"]
LAB_RANGES = {
    "2524-7": ("mmol/L", 0.6, 12),
    "2160-0": ("mg/dL", 0.5, 6),
    "1751-7": ("g/dL", 1.8, 4.8),
    "718-7": ("g/dL", 6, 16),
    "6690-2": ("10*3/uL", 3, 30),
}


@dataclass
class Event:
    kind: str
    code: str
    system: str | None
    visit_id: str | None
    time: date | None = None
    value: float | None = None
    unit: str | None = None
    comparator: str | None = None
    text: str | None = None
    """Replaces `value`."""


@dataclass
class Visit:
    visit_id: str
    start: datetime
    end: date | None
    is_open: bool
    has_vendor_type: bool = False


@dataclass
class Patient:
    patient_id: str
    sex: str
    birth_date: date
    death_date: date | None = None
    visits: list[Visit] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    event_patient_id: str | None = None
    """The patient's id as the event rows spell it, if that differs."""

    def select_events(self, kind):
        return [event for event in self.events if event.kind == kind]


def generate_cohort(random, patient_count=8):
    """Every patient has two finished stays, and every second one also has an open stay."""
    return [_generate_patient(random, index) for index in range(patient_count)]


def to_journey_document(patient):
    def build_visit(visit):
        document = {"start": visit.start, "end": visit.end}
        for event in patient.events:
            if event.visit_id == visit.visit_id:
                entry = {name: getattr(event, name) for name in _ENTRY_FIELDS}
                document.setdefault(event.kind, []).append(entry)
        return document

    visits = [*map(build_visit, patient.visits)]
    return {"sex": patient.sex, "birth_date": patient.birth_date, "visits": visits}


_ENTRY_FIELDS = ("code", "system", "value", "unit", "time")


def _generate_patient(random, index):
    birth_date = date(random.randint(1935, 1975), 3, 2)
    patient = Patient(str(101 + index), random.choice(["female", "male"]), birth_date)
    starts = [
        AS_OF - timedelta(days=random.randint(*days), hours=7) for days in ((90, 300), (9, 25))
    ]
    for start in starts:
        _add_stay(random, patient, start, start + timedelta(days=random.randint(2, 7), hours=3))
    if index % 2:
        _add_stay(random, patient, AS_OF - timedelta(hours=6), None)
    return patient


def _add_stay(random, patient, start, end):
    visit_id = f"{patient.patient_id}{len(patient.visits) + 1}"
    patient.visits.append(Visit(visit_id, start, end, is_open=end is None))
    time = start + timedelta(hours=2)
    for code in random.sample(DIAGNOSES, 3 if end else 0):
        patient.events.append(Event("diagnoses", code, "icd10cm", visit_id))
    patient.events.append(Event("medications", random.choice(DRUGS), None, visit_id, time))
    for code in random.sample([*LAB_RANGES], 3):
        unit, minimum, maximum = LAB_RANGES[code]
        value = round(random.uniform(minimum, maximum), 1)
        patient.events.append(Event("labs", code, "loinc", visit_id, time, value, unit))
