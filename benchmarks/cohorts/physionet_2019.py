"""PhysioNet Challenge 2019: hourly ICU records, labeled for sepsis at hours 12, 24 and 48.

The hospital is not a model input. Patient ids start with p0 at hospital A and p1 at hospital B.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.cohorts.measurements import CODE_AND_UNIT_BY_NAME, build_measurement

# The data has no dates, and a septic record ends soon after onset. Every stay starts at the same
# time and remains open, so that nothing before a prediction time depends on the record's length.
_ADMISSION_TIME = datetime(2019, 7, 1, 12, tzinfo=UTC)
_PREDICTION_HOURS = (12, 24, 48)
_HORIZON_HOURS = 24
_ICU_TYPES = {"Unit1": "medical", "Unit2": "surgical"}


def read_journeys(directory: Path) -> Iterator[dict[str, Any]]:
    table = pl.read_parquet(directory / "hours.parquet")
    measurement_names = [name for name in table.columns if name in CODE_AND_UNIT_BY_NAME]
    for _, stay in table.group_by("patient", maintain_order=True):
        rows = stay.sort("ICULOS").to_dicts()
        labs = [
            build_measurement(name, row[name], time=_compute_time(row["ICULOS"]))
            for row in rows
            for name in measurement_names
            if row[name] is not None
        ]
        observations = _build_admission_observations(rows[0])
        yield {
            "patient_id": rows[0]["patient"],
            "sex": {0: "female", 1: "male"}.get(rows[0]["Gender"]),
            "birth_date": (_ADMISSION_TIME - timedelta(days=365.25 * rows[0]["Age"])).date(),
            "as_of": _compute_time(rows[-1]["ICULOS"]),
            "visits": [
                {
                    "type": "icu",
                    "start": _ADMISSION_TIME,
                    "labs": labs,
                    "observations": observations,
                }
            ],
            "labels": _build_labels(rows),
        }


def _compute_time(hours_since_admission: float) -> datetime:
    return _ADMISSION_TIME + timedelta(hours=hours_since_admission)


def _build_admission_observations(row: dict[str, Any]) -> list[dict[str, Any]]:
    observations: list[dict[str, Any]] = [
        {"code": f"icu_type:{icu_type}", "time": _ADMISSION_TIME}
        for column, icu_type in _ICU_TYPES.items()
        if row[column] == 1
    ]
    if (offset_hours := row["HospAdmTime"]) is not None:
        # A positive offset is a hospital admission after the ICU admission, unknown until then.
        time = _compute_time(max(0, offset_hours))
        observations.append(
            {"code": "hospital_admission_offset", "value": offset_hours, "unit": "h", "time": time}
        )
    return observations


def _build_labels(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Label each prediction hour at which the patient is in the ICU and not yet septic."""
    recorded_hours = {row["ICULOS"] for row in rows}
    onset_hour = min((row["ICULOS"] for row in rows if row["SepsisLabel"]), default=float("inf"))
    return [
        {
            "task": "sepsis_within_24_hours",
            "as_of": _compute_time(hour),
            "value": onset_hour <= hour + _HORIZON_HOURS,
        }
        for hour in _PREDICTION_HOURS
        if hour in recorded_hours and hour < onset_hour
    ]
