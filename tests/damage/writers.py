"""A cohort saved as plain tables, OMOP, MEDS and FHIR."""

import json
from datetime import datetime

import polars as pl

from tests.resources import make_concept

_OMOP_VOCABULARIES = {
    "icd10cm": "ICD10CM",
    "icd10who": "ICD10",
    "snomed": "SNOMED",
    "loinc": "LOINC",
}
_OMOP_OPERATORS = {">": 4172704, "<=": 4171754}
_OMOP_STILL_PATIENT = 32220
_FHIR_SYSTEMS = {
    "icd10cm": "http://hl7.org/fhir/sid/icd-10-cm",
    "icd10who": "http://hl7.org/fhir/sid/icd-10",
    "snomed": "http://snomed.info/sct",
    "loinc": "http://loinc.org",
}


def write_tables(patients, directory):
    _write_csv(
        directory / "patients.csv",
        [
            {
                name: getattr(patient, name)
                for name in ("patient_id", "sex", "birth_date", "death_date")
            }
            for patient in patients
        ],
    )
    _write_csv(
        directory / "visits.csv",
        [
            {
                "patient_id": patient.patient_id,
                "visit_id": visit.visit_id,
                "start": visit.start,
                "end": visit.end,
                "type": "Z4" if visit.has_vendor_type else "inpatient",
            }
            for patient, visit in _iter_visits(patients)
        ],
    )
    _write_csv(
        directory / "events.csv",
        [
            {
                "patient_id": patient_id,
                **{name: getattr(event, name) for name in ("visit_id", "kind", "code", "system")},
                "value": _format_result(event),
                "unit": event.unit,
                "time": event.time,
            }
            for patient_id, event in _iter_events(patients)
        ],
    )


def write_omop(patients, directory):
    codes = sorted({(e.system, e.code) for _, e in _iter_events(patients) if e.system})
    concept_ids = {code: 40_000_000 + index for index, code in enumerate(codes)}
    tables = {
        "concept": [
            {
                "concept_id": concept_id,
                "concept_name": code,
                "domain_id": "Measurement" if system == "loinc" else "Condition",
                "vocabulary_id": _OMOP_VOCABULARIES[system],
                "concept_code": code,
            }
            for (system, code), concept_id in concept_ids.items()
        ],
        "person": [
            {
                "person_id": patient.patient_id,
                "gender_concept_id": 8507 if patient.sex == "male" else 8532,
                **{
                    f"{part}_of_birth": getattr(patient.birth_date, part)
                    for part in ("year", "month", "day")
                },
            }
            for patient in patients
        ],
        "death": [
            {"person_id": patient.patient_id, "death_date": patient.death_date}
            for patient in patients
            if patient.death_date
        ],
        "visit_occurrence": [
            {
                "visit_occurrence_id": visit.visit_id,
                "person_id": patient.patient_id,
                "visit_concept_id": 2_000_000_004 if visit.has_vendor_type else 9201,
                "visit_type_concept_id": _OMOP_STILL_PATIENT if visit.is_open else 32817,
                **_format_omop_time("visit_start", visit.start),
                **_format_omop_time("visit_end", visit.end),
            }
            for patient, visit in _iter_visits(patients)
        ],
    }
    for patient_id, event in _iter_events(patients):
        table, prefix, time_prefix = {
            "diagnoses": ("condition_occurrence", "condition", "condition_start"),
            "medications": ("drug_exposure", "drug", "drug_exposure_start"),
            "labs": ("measurement", "measurement", "measurement"),
        }[event.kind]
        row = {
            "person_id": patient_id,
            "visit_occurrence_id": event.visit_id,
            f"{prefix}_concept_id": 0,
            f"{prefix}_source_value": event.code,
            f"{prefix}_source_concept_id": concept_ids.get((event.system, event.code), 0),
            **_format_omop_time(time_prefix, event.time),
        }
        if event.kind == "labs":
            row |= {
                "value_as_number": None if event.text else event.value,
                "value_source_value": event.text,
                "operator_concept_id": _OMOP_OPERATORS.get(event.comparator),
                "unit_source_value": event.unit,
            }
        tables.setdefault(table, []).append(row)
    for name, rows in tables.items():
        if rows:
            _write_csv(directory / f"{name}.csv", rows)


def write_meds(patients, directory):
    rows = []

    def add_row(patient_id, time, code, visit_id=None, **columns):
        instant = time and datetime.fromisoformat(time.isoformat()).replace(tzinfo=None)
        rows.append(
            {"subject_id": int(patient_id), "time": instant, "code": code, "hadm_id": visit_id}
            | columns
        )

    for patient in patients:
        add_row(patient.patient_id, None, f"GENDER//{patient.sex[0].upper()}")
        add_row(patient.patient_id, patient.birth_date, "MEDS_BIRTH")
        if patient.death_date:
            add_row(patient.patient_id, patient.death_date, "MEDS_DEATH")
    for patient, visit in _iter_visits(patients):
        if visit.has_vendor_type:
            add_row(patient.patient_id, visit.start, "Visit/Z4", visit.visit_id)
            continue
        add_row(patient.patient_id, visit.start, "HOSPITAL_ADMISSION", visit.visit_id)
        if visit.end:
            add_row(patient.patient_id, visit.end, "HOSPITAL_DISCHARGE", visit.visit_id)
    for patient_id, event in _iter_events(patients):
        prefix = f"{_OMOP_VOCABULARIES[event.system]}/" if event.system else "MEDICATION//"
        is_number = not (event.text or event.comparator)
        add_row(
            patient_id,
            event.time,
            prefix + event.code,
            event.visit_id,
            numeric_value=event.value if is_number else None,
            text_value=None if is_number else _format_result(event),
            unit=event.unit,
        )
    frame = pl.DataFrame(rows, infer_schema_length=None)
    frame.write_parquet(directory / "data" / "0.parquet", mkdir=True)


def write_fhir(patients, directory):
    resources = [
        {
            "resourceType": "Patient",
            "id": patient.patient_id,
            "gender": patient.sex,
            "birthDate": patient.birth_date,
            "deceasedDateTime": patient.death_date,
        }
        for patient in patients
    ]
    resources += (
        {
            "resourceType": "Encounter",
            "id": visit.visit_id,
            "status": "in-progress" if visit.is_open else "finished",
            "class": {"system": "urn:vendor", "code": "4"}
            if visit.has_vendor_type
            else {"code": "IMP"},
            "subject": {"reference": f"Patient/{patient.patient_id}"},
            "period": {"start": visit.start, "end": visit.end},
        }
        for patient, visit in _iter_visits(patients)
    )
    resources += (
        {
            "id": f"event-{index}",
            "subject": {"reference": f"Patient/{patient_id}"},
            "encounter": event.visit_id and {"reference": f"Encounter/{event.visit_id}"},
            **_build_fhir_event(event),
        }
        for index, (patient_id, event) in enumerate(_iter_events(patients))
    )
    lines = (json.dumps(_remove_nulls(resource), default=_format_cell) for resource in resources)
    (directory / "export.ndjson").write_text("\n".join(lines))


def _build_fhir_event(event):
    concept = make_concept(event.code, _FHIR_SYSTEMS.get(event.system))
    if event.kind == "diagnoses":
        return {"resourceType": "Condition", "code": concept, "recordedDate": event.time}
    if event.kind == "medications":
        return {
            "resourceType": "MedicationRequest",
            "status": "completed",
            "intent": "order",
            "medicationCodeableConcept": concept,
            "authoredOn": event.time,
        }
    quantity = {"value": event.value, "unit": event.unit, "comparator": event.comparator}
    return {
        "resourceType": "Observation",
        "status": "final",
        "category": [make_concept("laboratory")],
        "code": concept,
        "effectiveDateTime": event.time,
        **({"valueString": event.text} if event.text else {"valueQuantity": quantity}),
    }


def _remove_nulls(node):
    if not isinstance(node, dict):
        return node
    return {key: _remove_nulls(value) for key, value in node.items() if value is not None}


def _iter_visits(patients):
    return ((patient, visit) for patient in patients for visit in patient.visits)


def _iter_events(patients):
    for patient in patients:
        for event in patient.events:
            yield patient.event_patient_id or patient.patient_id, event


def _format_result(event):
    return event.text or (None if event.value is None else f"{event.comparator or ''}{event.value}")


def _format_omop_time(prefix, time):
    return {
        f"{prefix}_date": time and time.isoformat()[:10],
        f"{prefix}_datetime": time if isinstance(time, datetime) else None,
    }


def _format_cell(value):
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _write_csv(path, rows):
    cells = [
        {name: None if v is None else _format_cell(v) for name, v in row.items()} for row in rows
    ]
    pl.DataFrame(cells, dict.fromkeys(rows[0], pl.String)).write_csv(path)
