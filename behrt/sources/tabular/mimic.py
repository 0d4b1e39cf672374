"""MIMIC-IV's `hosp/` and `icu/` tables."""

import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl
from polars import col, lit

from behrt.sources.layout import Layout
from behrt.sources.normalization.rows import MIMIC_FOLLOW_UP_DAYS
from behrt.sources.tabular.base import SourceFrames, TabularSource
from behrt.sources.tabular.table import Table, find_table
from behrt.terminology.codes import make_code_key

MIMIC_LAB_SYSTEM = "mimic-lab"
PLANNED_ADMISSION_TYPES = ("ELECTIVE", "SURGICAL SAME DAY ADMISSION")
CLINIC_MEASUREMENT_PATTERN = re.compile(r"(?i)^(BMI|Blood Pressure)")
REDACTED_TEXT = "___"
_PATIENT_COLUMNS = {"patient_id": col("subject_id"), "origin": col("origin")}
_STAY_COLUMNS = _PATIENT_COLUMNS | {"visit_id": col("hadm_id")}


class MimicSource(TabularSource):
    @staticmethod
    def can_read(path: Path, layout: Layout) -> bool:
        return bool(find_table(path / "hosp", "admissions"))

    def build_frames(self) -> SourceFrames:
        table = self._open_dated_table(
            "hosp/admissions",
            ("hadm_id", "admittime", "dischtime", "admission_type"),
            ("deathtime", "admission_location", "discharge_location", "hospital_expire_flag"),
            must_exist=True,
        )
        died = (
            table.parse_boolean("hospital_expire_flag").fill_null(False)
            | col("deathtime").is_not_null()
        )
        stays = table.frame.with_columns(died=died)
        icu_stays = self._open_dated_table("icu/icustays", ("intime", "outtime")).frame
        transfers = self._open_dated_table(
            "hosp/transfers", ("hadm_id", "eventtype", "careunit", "intime", "outtime")
        ).frame
        is_emergency = col("eventtype").str.to_lowercase().eq_missing("ed")
        frames_by_visit_type = {"icu": icu_stays, "emergency": transfers.filter(is_emergency)}
        visits = [
            stays.select(
                "died",
                **_STAY_COLUMNS,
                start="admittime",
                end="dischtime",
                planned=col("admission_type").str.to_uppercase().is_in(PLANNED_ADMISSION_TYPES),
            ),
            *(
                frame.select(**_PATIENT_COLUMNS, start="intime", end="outtime", type=lit(kind))
                for kind, frame in frames_by_visit_type.items()
            ),
        ]
        unit_transfers = self.remove_rows(
            transfers.remove(is_emergency), col("careunit").is_null(), "transfers to no care unit"
        )
        live_discharges = stays.remove(
            col("died") | (col("discharge_location").str.to_uppercase() == "DIED")
        )
        events = [
            *self._read_billing_codes(),
            *self._read_measurements(),
            self._read_prescriptions(),
            _make_observations(stays, "admission_type", "admission_type", col("admittime")),
            _make_observations(stays, "admitted_from", "admission_location", col("admittime")),
            _make_observations(
                live_discharges, "discharged_to", "discharge_location", lit(None, pl.String)
            ),
            _make_observations(unit_transfers, "care_unit", "careunit", col("intime")),
        ]
        deaths = stays.drop_nulls("deathtime").select(**_PATIENT_COLUMNS, time="deathtime")
        return SourceFrames(self._read_patients(), visits, events, deaths=[deaths])

    def read_descriptions(self) -> dict[str, str]:
        items = self.open_table(
            "hosp/d_labitems", ("itemid", "label"), ("fluid",), count_rows=False
        ).frame
        description = pl.concat_str("label", "fluid", separator=", ", ignore_nulls=True)
        rows = items.drop_nulls(["itemid", "label"]).select("itemid", description).collect().rows()
        return {make_code_key("labs", MIMIC_LAB_SYSTEM, item): text for item, text in rows}

    def _open_dated_table(
        self,
        name: str,
        required: tuple[str, ...],
        optional: tuple[str, ...] = (),
        must_exist: bool = False,
    ) -> Table:
        table = self.open_table(name, ("subject_id", *required), optional, must_exist=must_exist)
        table.normalize_dates(
            *(column for column in required + optional if column.endswith(("time", "date", "dod")))
        )
        return table

    def _read_patients(self) -> pl.LazyFrame:
        table = self._open_dated_table(
            "hosp/patients", ("gender", "anchor_age", "anchor_year", "dod"), must_exist=True
        )
        return table.frame.select(
            **_PATIENT_COLUMNS,
            sex="gender",
            birth_date=(table.parse_number("anchor_year") - table.parse_number("anchor_age")).cast(
                pl.Int32
            ),
            death_date=table.parse_time("dod"),
            follow_up_days=MIMIC_FOLLOW_UP_DAYS,
        )

    def _read_billing_codes(self) -> Iterator[pl.LazyFrame]:
        """Billing codes are assigned at discharge, so they have no `time`."""
        for kind, suffix in (("diagnoses", "cm"), ("procedures", "pcs")):
            columns = ("hadm_id", "seq_num", "icd_code", "icd_version")
            table = self._open_dated_table(
                f"hosp/{kind}_icd", columns, must_exist=kind == "diagnoses"
            )
            version, rank = (table.parse_number(name) for name in ("icd_version", "seq_num"))
            is_valid = version.is_in([9.0, 10.0]).fill_null(False)
            table.reject_rows(~is_valid, "icd_version", "should be 9 or 10")
            yield table.frame.select(
                **_STAY_COLUMNS,
                kind=lit(kind),
                code="icd_code",
                system="icd" + version.cast(pl.Int8).cast(pl.String) + suffix,
                primary=(rank == 1) & (kind == "diagnoses"),
            )

    def _read_measurements(self) -> Iterator[pl.LazyFrame]:
        columns = ("hadm_id", "itemid", "charttime", "storetime", "valuenum", "valueuom")
        labs = self._open_dated_table("hosp/labevents", columns, ("value",))
        value = labs.parse_number("valuenum")
        text = pl.coalesce(labs.parse_text_result("valuenum"), "value")
        yield labs.frame.select(
            **_STAY_COLUMNS,
            kind=lit("labs"),
            code=normalize_integer("itemid"),
            system=lit(MIMIC_LAB_SYSTEM),
            value=value,
            text=pl.when(value.is_null()).then(text.replace(REDACTED_TEXT, None)),
            unit="valueuom",
            # A result is available at `storetime`, or else at the end of its `charttime` day.
            time=pl.coalesce("storetime", col("charttime").str.head(10)),
            occurred_at="charttime",
        )
        omr = self._open_dated_table("hosp/omr", ("chartdate", "result_name", "result_value"))
        yield from extract_clinic_measurements(
            omr.frame.select(
                **_PATIENT_COLUMNS,
                time=omr.parse_time("chartdate"),
                code="result_name",
                text="result_value",
            )
        )
        is_unsupported = ~col("result_name").str.contains(CLINIC_MEASUREMENT_PATTERN.pattern)
        self.count_skipped_rows(
            omr.frame, is_unsupported, "clinic measurements other than BMI and blood pressure"
        )

    def _read_prescriptions(self) -> pl.LazyFrame:
        orders = self._open_dated_table(
            "hosp/prescriptions", ("hadm_id", "starttime", "drug"), ("drug_type",)
        )
        is_carrier_or_null = (
            col("drug_type").str.to_uppercase().eq_missing("BASE") | col("drug").is_null()
        )
        drugs = self.remove_rows(
            orders.frame, is_carrier_or_null, "prescriptions of a carrier fluid or of no drug"
        )
        return drugs.select(**_STAY_COLUMNS, kind=lit("medications"), code="drug", time="starttime")


def normalize_integer(column: str) -> pl.Expr:
    """Undo the formatting of an integer as 9201.0 by pandas, or as 9,201 by a spreadsheet."""
    return col(column).str.replace(r"[.,]00?$", "").str.replace_all(r"[.,'\s]", "")


def extract_clinic_measurements(rows: pl.LazyFrame) -> Iterator[pl.LazyFrame]:
    """Yield BMI and blood pressure events from rows with a name in `code` and a `text` value."""
    name, text = col("code").str.to_lowercase(), col("text")
    yield rows.filter(name.str.starts_with("bmi")).with_columns(
        kind=lit("bmi"), value=text.cast(pl.Float64, strict=False), text=None
    )
    for group, loinc in enumerate(("8480-6", "8462-4"), start=1):
        yield rows.filter(name.str.starts_with("blood pressure")).with_columns(
            kind=lit("observations"),
            code=lit(loinc),
            value=text.str.extract(r"^(\d+)/(\d+)$", group).cast(pl.Float64),
            unit=lit("mm[Hg]"),
            text=None,
        )


def _make_observations(rows: pl.LazyFrame, name: str, column: str, time: pl.Expr) -> pl.LazyFrame:
    code = f"{name}:" + col(column).str.to_lowercase()
    return rows.drop_nulls(column).select(
        **_STAY_COLUMNS, kind=lit("observations"), code=code, time=time
    )
