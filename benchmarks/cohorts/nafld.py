"""The Mayo Clinic NAFLD cohort, with four three-year labels every second year from the index date.

A label is omitted if the patient already has the condition, or is censored within the horizon.
The journeys also have `death_date` and `observed_until`, for the built-in censored tasks.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.cohorts.measurements import build_measurement

# The data counts days from each patient's index date. One date for all reveals no outcome.
_INDEX_DATE = date(2000, 7, 1)
_PREDICTION_INTERVAL_DAYS = 2 * 365
_HORIZON_DAYS = 3 * 365
# These are copies of `hdl` and `sbp`, not cholesterol and diastolic pressure.
_DUPLICATE_TESTS = ["chol", "dbp"]
# The data names only the condition, so each maps to an unspecified ICD-10-CM code.
_DIAGNOSIS_CODES = {
    "nafld": "K76.0",
    "htn": "I10",
    "diabetes": "E11.9",
    "dyslipidemia": "E78.5",
    "ang/isc": "I25.9",
    "MI": "I21.9",
    "afib": "I48.91",
    "cardiac arrest": "I46.9",
    "heart failure": "I50.9",
    "stroke": "I63.9",
}
_ONSET_TASKS = {
    "diabetes_within_3_years": ("diabetes",),
    "heart_disease_within_3_years": ("ang/isc", "MI"),
    "heart_failure_within_3_years": ("heart failure",),
}

type _Row = dict[str, Any]


def read_journeys(directory: Path) -> Iterator[dict[str, Any]]:
    tests = pl.read_parquet(directory / "nafld2.parquet")
    tests_by_id = _group_dated_rows(tests.filter(~pl.col("test").is_in(_DUPLICATE_TESTS)))
    events_by_id = _group_dated_rows(pl.read_parquet(directory / "nafld3.parquet"))
    for patient in pl.read_parquet(directory / "nafld1.parquet").iter_rows(named=True):
        events = events_by_id[patient["id"]]
        follow_up_end = _compute_date(patient["futime"])
        yield {
            "patient_id": str(patient["id"]),
            "sex": "male" if patient["male"] else "female",
            "birth_date": _compute_date(-round(365.25 * (patient["age"] + 0.5))),
            "death_date": follow_up_end if patient["status"] else None,
            "observed_until": follow_up_end,
            "visits": _build_visits(patient, tests_by_id[patient["id"]], events),
            "labels": list(_build_labels(patient, events)),
        }


def _group_dated_rows(table: pl.DataFrame) -> defaultdict[int, list[_Row]]:
    rows_by_id = defaultdict(list)
    for row in table.drop_nulls("days").iter_rows(named=True):
        rows_by_id[row["id"]].append(row)
    return rows_by_id


def _compute_date(days_since_index: int) -> date:
    return _INDEX_DATE + timedelta(days_since_index)


def _build_visits(patient: _Row, tests: list[_Row], events: list[_Row]) -> list[dict[str, Any]]:
    """Return an outpatient visit for the index date and for each day with a test or an event."""
    fields_by_day: dict[int, dict[str, Any]] = defaultdict(lambda: defaultdict(list))
    fields_by_day[0]["bmi"] = patient["bmi"]
    for name in ("weight", "height"):
        if patient[name] is not None:
            fields_by_day[0]["labs"].append(build_measurement(name, patient[name]))
    for test in tests:
        fields = fields_by_day[test["days"]]
        if test["test"] == "smoke":
            # A visit's `smoking` cannot represent 0, which may mean never or former.
            fields["observations"].append("smoker:yes" if test["value"] else "smoker:no")
        else:
            fields["labs"].append(build_measurement(test["test"], test["value"]))
    for event in events:
        diagnosis = {"code": _DIAGNOSIS_CODES[event["event"]], "system": "icd10cm"}
        fields_by_day[event["days"]]["diagnoses"].append(diagnosis)
    return [
        {"type": "outpatient", "start": _compute_date(day), "end": _compute_date(day), **fields}
        for day, fields in sorted(fields_by_day.items())
    ]


def _build_labels(patient: _Row, events: list[_Row]) -> Iterator[dict[str, Any]]:
    follow_up_days, died = patient["futime"], patient["status"] == 1
    onset_days = {"death_within_3_years": follow_up_days if died else float("inf")}
    for task, names in _ONSET_TASKS.items():
        days = (event["days"] for event in events if event["event"] in names)
        onset_days[task] = min(days, default=float("inf"))
    for day in range(0, follow_up_days, _PREDICTION_INTERVAL_DAYS):
        horizon_end = day + _HORIZON_DAYS
        # Death is a competing event: an onset that has not preceded it is negative, not censored.
        is_fully_observed = died or horizon_end <= follow_up_days
        for task, onset_day in onset_days.items():
            is_positive = onset_day <= horizon_end
            if onset_day > day and (is_positive or is_fully_observed):
                yield {"task": task, "as_of": _compute_date(day), "value": is_positive}
