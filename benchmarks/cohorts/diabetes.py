"""The Diabetes 130-US Hospitals file as journeys, with 30-day readmission at each discharge."""

from collections.abc import Iterator
from datetime import date, timedelta
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import polars as pl

_DEATH_OR_HOSPICE = ["11", "13", "14", "19", "20", "21"]
_CATEGORICAL_COLUMNS = (
    *("race", "weight", "payer_code", "medical_specialty", "max_glu_serum", "A1Cresult"),
    *("admission_type_id", "admission_source_id", "discharge_disposition_id"),
    *("change", "diabetesMed"),
)
_COUNT_COLUMNS = (
    *("num_lab_procedures", "num_procedures", "num_medications", "number_diagnoses"),
    *("number_outpatient", "number_emergency", "number_inpatient"),
)
# The file has no dates. Evenly spaced placeholders do not reveal the time to readmission.
_FIRST_VISIT_DATE, _VISIT_INTERVAL_DAYS = date(2000, 7, 1), 90


def read_journeys(directory: Path) -> Iterator[dict[str, Any]]:
    table = pl.read_csv(directory / "diabetic_data.csv.gz", infer_schema=False, null_values="?")
    drug_columns = table.columns[table.columns.index("metformin") : table.columns.index("change")]
    table = table.filter(~pl.col("discharge_disposition_id").is_in(_DEATH_OR_HOSPICE))
    table = table.sort(pl.col("patient_nbr", "encounter_id").cast(int))
    for patient_id, group in groupby(table.iter_rows(named=True), itemgetter("patient_nbr")):
        rows = list(group)
        visits = [
            _build_visit(row, visit_index, drug_columns) for visit_index, row in enumerate(rows)
        ]
        # Use only the first stay: a later age band would reveal that another stay follows.
        age = int(rows[0]["age"][1:].partition("-")[0]) + 5
        yield {
            "patient_id": patient_id,
            "sex": {"Female": "female", "Male": "male"}.get(rows[0]["gender"]),
            "birth_date": _FIRST_VISIT_DATE.year - age,
            "visits": visits,
            "labels": [
                {"task": "readmitted", "as_of": visit["end"], "value": row["readmitted"] == "<30"}
                for visit, row in zip(visits, rows, strict=True)
            ],
        }


def _build_visit(row: dict[str, Any], visit_index: int, drug_columns: list[str]) -> dict[str, Any]:
    start = _FIRST_VISIT_DATE + timedelta(visit_index * _VISIT_INTERVAL_DAYS)
    return {
        "start": start,
        "end": start + timedelta(int(row["time_in_hospital"])),
        "diagnoses": [
            {"code": _pad_icd9_code(code), "system": "icd9cm", "primary": rank == 1}
            for rank in (1, 2, 3)
            if (code := row[f"diag_{rank}"])
        ],
        "medications": [f"{drug}:{row[drug]}" for drug in drug_columns if row[drug] != "No"],
        "observations": [
            *(
                f"{name}:{row[name]}"
                for name in _CATEGORICAL_COLUMNS
                if row[name] not in (None, "None")
            ),
            *({"code": name, "value": int(row[name])} for name in _COUNT_COLUMNS),
        ],
    }


def _pad_icd9_code(code: str) -> str:
    """Restore leading zeros: the file stores 038 as 38."""
    category, dot, subcategory = code.partition(".")
    return category.zfill(3) + dot + subcategory
