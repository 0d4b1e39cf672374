"""PhysioNet Challenge 2012: the first 48 hours of ICU stays, with three labels at hour 48."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.cohorts.measurements import build_measurement

# The data has no dates. Every stay starts at the same time and remains open, so that no date
# depends on an outcome.
_ADMISSION_TIME = datetime(2012, 7, 1, 12, tzinfo=UTC)
_PREDICTION_TIME = _ADMISSION_TIME + timedelta(hours=48)
_MISSING = -1
_SEXES = {0.0: "female", 1.0: "male"}
_ICU_TYPES = {1: "coronary_care", 2: "cardiac_surgery_recovery", 3: "medical", 4: "surgical"}


def read_journeys(directory: Path) -> Iterator[dict[str, Any]]:
    outcome_rows = pl.read_parquet(directory / "outcomes.parquet").iter_rows(named=True)
    outcomes = {row["RecordID"]: row for row in outcome_rows}
    readings = pl.read_parquet(directory / "records.parquet").filter(pl.col("Value") != _MISSING)
    for (record_id,), stay_readings in readings.group_by("RecordID", maintain_order=True):
        yield _build_journey(stay_readings, outcomes[record_id])


def _build_journey(readings: pl.DataFrame, outcome: dict[str, int]) -> dict[str, Any]:
    descriptors: dict[str, float] = {}
    labs, observations = [], []
    for elapsed_time, name, value in readings.select("Time", "Parameter", "Value").iter_rows():
        hours, minutes = map(int, elapsed_time.split(":"))
        time = _ADMISSION_TIME + timedelta(hours=hours, minutes=minutes)
        if name in ("RecordID", "Age", "Gender"):
            descriptors[name] = value
        elif name == "ICUType":
            observations.append({"code": f"icu_type:{_ICU_TYPES[int(value)]}", "time": time})
        elif name == "MechVent":
            observations.append({"code": f"mechanical_ventilation:{value:g}", "time": time})
        else:
            labs.append(build_measurement(name, value, time=time))
    age = timedelta(days=365.25 * (descriptors["Age"] + 0.5))
    return {
        "patient_id": str(outcome["RecordID"]),
        "sex": _SEXES.get(descriptors.get("Gender", _MISSING)),
        "birth_date": (_ADMISSION_TIME - age).date(),
        "as_of": _PREDICTION_TIME,
        "visits": [
            {"type": "icu", "start": _ADMISSION_TIME, "labs": labs, "observations": observations}
        ],
        "labels": _build_labels(outcome),
    }


def _build_labels(outcome: dict[str, int]) -> list[dict[str, Any]]:
    died_in_hospital = outcome["In-hospital_death"] == 1
    values = {
        "death_in_hospital": died_in_hospital,
        "death_within_1_year": died_in_hospital or 0 <= outcome["Survival"] <= 365,
    }
    if outcome["Length_of_stay"] != _MISSING:
        values["stay_over_7_days"] = outcome["Length_of_stay"] > 7
    return [
        {"task": task, "as_of": _PREDICTION_TIME, "value": value} for task, value in values.items()
    ]
