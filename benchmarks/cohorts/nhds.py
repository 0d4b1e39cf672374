"""The National Hospital Discharge Survey's adults as journeys, with three labels for each stay."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
from polars import col

_ADMISSION_COLUMNS = ("adm_type", "adm_origin", "payor_primary")
# Every stay gets the same times, so that its length is a label and never an input.
_YEAR, _START, _END = 2010, "2010-07-01T12:00:00Z", "2010-07-05T12:00:00Z"


def read_journeys(directory: Path) -> Iterator[dict[str, Any]]:
    table = pl.read_csv(directory / "nhds2010.csv.gz", infer_schema=False).filter(
        col("age_unit") == "years", col("age").cast(int) >= 18, col("dc_status") != "not_stated"
    )
    for row in table.iter_rows(named=True):
        died, is_long_stay = row["dc_status"] == "dead", int(row["care_days"]) > 3
        visit = {
            "start": _START,
            "end": _END,
            "diagnoses": [
                *_build_entries(row["dx_adm"], "icd9cm", time=_START),
                *(
                    entry
                    for rank in range(1, 16)
                    for entry in _build_entries(row[f"dx{rank:02}"], "icd9cm", primary=rank == 1)
                ),
            ],
            "procedures": [
                entry
                for rank in range(1, 9)
                for entry in _build_entries(row[f"pc{rank:02}"], "icd9pcs")
            ],
            "observations": [
                {"code": f"{name}:{row[name]}", "time": _START} for name in _ADMISSION_COLUMNS
            ],
        }
        yield {
            "patient_id": row["id"],
            "sex": row["sex"],
            "birth_date": _YEAR - int(row["age"]),
            "visits": [visit],
            "labels": [
                {"task": "death_at_admission", "as_of": _START, "value": died},
                {"task": "stay_over_3_days", "as_of": _START, "value": is_long_stay},
                {"task": "death_all_codes", "as_of": _END, "value": died},
            ],
        }


def _build_entries(code: str | None, system: str, **fields: object) -> list[dict[str, object]]:
    """Return one entry, or none if `code` is empty. The file pads short codes with dashes."""
    code = (code or "").rstrip("-")
    return [{"code": code, "system": system, **fields}] if code else []
