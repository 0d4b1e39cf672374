"""The MEDS source: one table of coded events, with visits paired from admissions and discharges."""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from pathlib import Path

import polars as pl
from polars import col, lit

from behrt.schema.parsing import load_json
from behrt.sources.layout import Layout
from behrt.sources.normalization.rows import MIMIC_FOLLOW_UP_DAYS, VisitRow
from behrt.sources.tabular.base import SourceFrames, TabularSource
from behrt.sources.tabular.meds.codes import VISIT_ROLES, CodeContext, ParsedCode, parse_meds_code
from behrt.sources.tabular.meds.visits import VisitEvent, build_visits
from behrt.sources.tabular.mimic import REDACTED_TEXT, extract_clinic_measurements
from behrt.sources.tabular.table import find_table, strip_midnight
from behrt.terminology.codes import make_code_key

_SPLITS = {"train": "train", "tuning": "validation"}
"""Every other split, including `held_out`, maps to `test`."""
_VISIT_ID_COLUMNS = ("hadm_id", "visit_id", "visit_occurrence_id")
_PATIENT_COLUMNS = {"patient_id": col("subject_id"), "origin": col("origin")}


class MedsSource(TabularSource):
    @staticmethod
    def can_read(path: Path, layout: Layout) -> bool:
        return (path / "data").is_dir() and any((path / "data").rglob("*.parquet"))

    def build_frames(self) -> SourceFrames:
        optional = ("numeric_value", "text_value", "unit", "icustay_id", "end", *_VISIT_ID_COLUMNS)
        table = self.open_table("data", ("subject_id", "time", "code"), optional)
        table.normalize_dates("time", "end")
        codes = table.frame.select("code").drop_nulls().unique().collect().to_series()
        parsed_codes = pl.LazyFrame(
            [(code, *self._parse_code(code)) for code in codes],
            {"code": pl.String}
            | dict.fromkeys(ParsedCode._fields, pl.String)
            | {"is_billing": pl.Boolean},
            orient="row",
        )
        family = col("code").str.extract(r"^(PROCEDURE//ICD|[^/]*)")
        rows = table.frame.with_columns(
            time=table.parse_time("time", family),
            value=table.parse_number("numeric_value"),
            visit_id=pl.coalesce(_VISIT_ID_COLUMNS),
        )
        rows = rows.join(parsed_codes, "code", "left")
        is_skipped = col("role").is_null() & col("code").is_not_null()
        self.count_skipped_rows(rows, is_skipped, "events that end, withhold or repeat another")

        clinic_rows = rows.filter(col("role") == "clinic").select(
            "time",
            **_PATIENT_COLUMNS,
            code="name",
            text=pl.coalesce("text_value", "numeric_value"),
        )
        deaths = rows.filter(col("role") == "death")
        return SourceFrames(
            self._read_patients(rows),
            [_read_visits(rows)],
            [self._read_events(rows), *extract_clinic_measurements(clinic_rows)],
            [*self._read_labels()],
            deaths=[deaths.select(**_PATIENT_COLUMNS, time=strip_midnight(col("time")))],
            skipped=[
                rows.filter(col("code").is_null()).select(
                    **_PATIENT_COLUMNS, reason=lit("events with no code")
                )
            ],
        )

    def read_descriptions(self) -> dict[str, str]:
        parsed_codes = (
            (self._parse_code(code), text)
            for code, (text, _) in self._code_metadata.items()
            if text
        )
        return {
            make_code_key(parsed_code.kind, parsed_code.system, parsed_code.name): text
            for parsed_code, text in parsed_codes
            if parsed_code.kind and parsed_code.name
        }

    @cached_property
    def _is_mimic(self) -> bool:
        metadata_path = self.directory / "metadata" / "dataset.json"
        return (
            metadata_path.is_file()
            and "mimic" in str(load_json(metadata_path.read_bytes()).get("dataset_name")).lower()
        )

    @cached_property
    def _code_metadata(self) -> dict[str, tuple[str | None, list[str] | None]]:
        if not (paths := find_table(self.directory / "metadata", "codes")):
            return {}
        rows = pl.read_parquet(paths).iter_rows(named=True)
        return {row["code"]: (row.get("description"), row.get("parent_codes")) for row in rows}

    @cached_property
    def _code_context(self) -> CodeContext:
        site_kinds, site_types = map(self.layout.get_value_map, ("kind", "type"))
        return CodeContext(site_kinds, site_types, self._is_mimic)

    def _parse_code(self, code: str) -> ParsedCode:
        description, parents = self._code_metadata.get(code, (None, None))
        return parse_meds_code(code, description, parents or [], self._code_context)

    def _read_events(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        # MEDS gives a static fact, such as race, a null time; no visit is missing for it.
        is_static = col("time").is_null() & col("visit_id").is_null()
        events = self.remove_rows(
            rows.drop_nulls("kind"),
            is_static & (col("kind") == "observations"),
            "events with no time and no known visit",
        )
        has_recorded_time = ~col("is_billing") | (self.layout.billing_times == "recorded")
        return events.select(
            "kind",
            "system",
            "value",
            "visit_id",
            **_PATIENT_COLUMNS,
            code="name",
            unit=pl.coalesce("code_unit", "unit"),
            text=pl.when(col("value").is_null()).then(
                col("text_value").replace(REDACTED_TEXT, None)
            ),
            time=pl.when(has_recorded_time).then("time"),
            occurred_at="time",
        )

    def _read_patients(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        def select_minimum(role: str, column: str) -> pl.Expr:
            return col(column).filter(col("role") == role).min()

        subjects = rows.group_by("subject_id").agg(col("origin").min())
        demographic_rows = rows.filter(col("role").is_in(["birth", "sex"])).group_by("subject_id")
        demographics = demographic_rows.agg(
            birth_date=strip_midnight(select_minimum("birth", "time")),
            sex=select_minimum("sex", "name"),
        )
        splits = self.open_table("metadata/subject_splits", ("subject_id", "split")).frame
        split = col("split").replace_strict(_SPLITS, default="test")
        return (
            subjects.join(demographics, "subject_id", "left")
            .join(splits.drop_nulls("split").select("subject_id", split), "subject_id", "left")
            .with_columns(
                **_PATIENT_COLUMNS, follow_up_days=MIMIC_FOLLOW_UP_DAYS if self._is_mimic else None
            )
        )

    def _read_labels(self) -> Iterator[pl.LazyFrame]:
        directory = self.directory / "labels"
        children = sorted(directory.iterdir()) if directory.is_dir() else []
        label_paths = {
            child.name.partition(".")[0]: Path("labels", child.name)
            for child in children
            if child.name[0] != "."
        }
        for task, label_path in (label_paths | self.layout.labels).items():
            table = self.open_table(
                str(label_path), ("subject_id", "prediction_time", "boolean_value"), must_exist=True
            )
            table.normalize_dates("prediction_time")
            yield table.frame.select(
                **_PATIENT_COLUMNS,
                task=lit(task),
                as_of="prediction_time",
                value=table.parse_boolean("boolean_value"),
            )


def _read_visits(rows: pl.LazyFrame) -> pl.LazyFrame:
    columns = ("subject_id", *VisitEvent._fields)
    events = (
        rows.filter(col("role").is_in(VISIT_ROLES))
        .select(columns)
        .unique([column for column in columns if column != "origin"])
        .sort("subject_id", "time", "role", "origin")
        .collect()
    )
    visit_rows = [
        (subject_id, *visit)
        for subject_id, subject_rows in groupby(events.iter_rows(), lambda row: row[0])
        for visit in build_visits(VisitEvent(*row[1:]) for row in subject_rows)
    ]
    return pl.LazyFrame(
        visit_rows, ["patient_id", *VisitRow._fields], orient="row", infer_schema_length=None
    )
