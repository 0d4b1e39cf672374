"""The plain table source: patients, visits, events and labels, as exported by SQL."""

from difflib import SequenceMatcher
from pathlib import Path

import polars as pl
from polars import col, lit

from behrt.errors import InputError
from behrt.sources.layout import Layout, TableName
from behrt.sources.tabular.base import SourceFrames, TabularSource
from behrt.sources.tabular.delimited import normalize_column_name
from behrt.sources.tabular.ids import GENERATED_ID_PREFIX
from behrt.sources.tabular.stray_files import check_stray_headers
from behrt.sources.tabular.table import Table, find_table, strip_midnight

COLUMNS: dict[TableName, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "patients": (
        ("patient_id", "birth_date"),
        ("sex", "death_date", "observed_until", "deaths_observed_until", "as_of", "split"),
    ),
    "visits": (("patient_id", "start", "end"), ("visit_id", "type", "planned", "bmi", "smoking")),
    "events": (
        ("patient_id", "kind", "code"),
        ("visit_id", "system", "value", "comparator", "unit", "time", "primary", "historical"),
    ),
    "labels": (("patient_id", "task", "as_of", "value"), ()),
}
"""The required and the optional columns of each table."""
_DATE_COLUMNS = {"birth_date", "death_date", "observed_until", "deaths_observed_until", "as_of"}
_DATE_COLUMNS |= {"start", "end", "time"}
_KINDS = {"diagnosis": "diagnoses", "drug": "medications"}
_KINDS |= {kind: f"{kind}s" for kind in ("procedure", "medication", "lab", "observation")}
_MEASURED_KINDS = ["labs", "observations", "bmi"]
_COMPARATORS = {"=": None, "\u2264": "<=", "\u2265": ">=", "=<": "<=", "=>": ">="}
_COLUMN_SYNONYMS = {
    "comparator": {"operator"},
    "sex": {"gender"},
    "death_date": {"death", "dod", "deceased"},
    "visit_id": {"encounter", "hadm"},
    "type": {"class"},
    "planned": {"elective"},
    "system": {"vocabulary"},
    "value": {"result"},
    "time": {"date", "datetime", "timestamp"},
}


class PlainTableSource(TabularSource):
    @staticmethod
    def can_read(path: Path, layout: Layout) -> bool:
        return bool(find_table(path, layout.files.get("visits", "visits")))

    def build_frames(self) -> SourceFrames:
        patients, visits, events, labels = map(self._open_plain_table, COLUMNS)
        self._check_unread_files()
        # BMI and smoking become events, which need a `visit_id` to refer to their visit.
        visit_rows = visits.frame.with_columns(
            col("visit_id").fill_null(GENERATED_ID_PREFIX + col("origin").cast(pl.String)),
            start=visits.parse_time("start", col("type")),
            end=visits.parse_time("end", col("type")),
            planned=visits.parse_boolean("planned"),
        )
        event_rows = self._read_events(events)
        is_measured = col("kind").is_in(_MEASURED_KINDS)
        key_columns = ("origin", "patient_id", "visit_id")
        bmi_rows = visit_rows.select(
            *key_columns, kind=lit("bmi"), value=visits.parse_number("bmi")
        )
        smoking_rows = visit_rows.select(
            *key_columns, kind=lit("smoking"), code=self._map_values("smoking")
        )
        unread_values = (
            event_rows.filter(~is_measured & col("text").is_not_null()),
            visit_rows.filter(visits.parse_text_result("bmi").is_not_null()),
        )
        return SourceFrames(
            self._read_patients(patients),
            [visit_rows],
            [
                event_rows.with_columns(text=pl.when(is_measured).then("text")),
                bmi_rows.drop_nulls("value"),
                smoking_rows.drop_nulls("code"),
            ],
            [
                labels.frame.with_columns(
                    value=labels.parse_boolean("value"),
                    as_of=self._parse_label_time(labels, visits),
                )
            ],
            skipped=[
                rows.select("origin", "patient_id", reason=lit("values that are no number"))
                for rows in unread_values
            ],
        )

    def _read_patients(self, patients: Table) -> pl.LazyFrame:
        observed_until = patients.parse_time("observed_until")
        return patients.frame.with_columns(
            # pandas writes a column of years as floats if any is missing.
            birth_date=strip_midnight(col("birth_date")).str.replace(r"^(\d{4})\.0$", "$1"),
            sex=self._map_values("sex"),
            death_date=patients.parse_time("death_date"),
            visits_until=observed_until,
            deaths_until=pl.coalesce(patients.parse_time("deaths_observed_until"), observed_until),
            as_of=patients.parse_time("as_of"),
        )

    def _read_events(self, events: Table) -> pl.LazyFrame:
        kind = self._map_values("kind").replace(_KINDS)
        # SNOMED CT and OMOP ids never start with a zero, and CPT codes have five digits.
        system = col("system").fill_null("")
        is_intact = system.str.contains("(?i)snomed|omop") | (
            system.str.contains("(?i)cpt") & (col("code").str.len_chars() == 5)
        )
        events.reject_rows(
            events.is_stored_as_number("code")
            & kind.is_in(["diagnoses", "procedures"])
            & ~is_intact,
            "code",
            "stored as a number, which loses its zeros; store codes as text",
        )
        return events.frame.with_columns(
            kind=kind,
            system=col("system").str.normalize("NFKC").str.strip_suffix("."),
            value=events.parse_number("value"),
            text=events.parse_text_result("value"),
            comparator=col("comparator").replace(_COMPARATORS),
            time=events.parse_time("time", col("kind")),
            primary=events.parse_boolean("primary"),
            historical=events.parse_boolean("historical"),
        )

    def _check_unread_files(self) -> None:
        """Reject a file such as `labs.csv`, with the columns of a table under another name."""
        name: TableName
        for name in ("visits", "events"):
            if name not in self.layout.files:
                column_map = self.layout.columns.get(name, {})
                required = [
                    normalize_column_name(column_map.get(column, column))
                    for column in COLUMNS[name][0]
                ]
                check_stray_headers(
                    self.directory / name, required, self._context.files, self.layout.ignore
                )

    def _parse_label_time(self, labels: Table, visits: Table) -> pl.Expr:
        # Read midnight as date-only only if visit ends are too. Otherwise a label at a midnight
        # admission would include the whole first day in its input.
        return labels.parse_time("as_of") if visits.is_all_midnights("end") else col("as_of")

    def _open_plain_table(self, name: TableName) -> Table:
        required, optional = COLUMNS[name]
        column_map = self.layout.columns.get(name, {})
        if unknown_columns := column_map.keys() - {*required, *optional}:
            raise InputError(
                f"the layout maps {min(unknown_columns)}, which is not a column of {name}"
            )
        file_name = self.layout.files.get(name, name)
        # An optional column becomes required when the layout maps it.
        required = (*required, *(column for column in optional if column in column_map))
        optional = tuple(column for column in optional if column not in column_map)
        must_exist = name != "labels" or name in self.layout.files
        table = self.open_table(
            file_name, required, optional, must_exist=must_exist, column_map=column_map
        )
        for extra_column in sorted(
            table.extra_columns - {*map(normalize_column_name, self.layout.ignore)}
        ):
            for absent_column in sorted({*optional} - table.present_columns):
                synonyms = {
                    absent_column,
                    f"{absent_column}s",
                    *_COLUMN_SYNONYMS.get(absent_column, ()),
                }
                if (
                    synonyms & {*extra_column.split("_")}
                    or SequenceMatcher(None, absent_column, extra_column).ratio() > 0.75
                ):
                    raise InputError(
                        f"{self.directory / file_name}: is the column {extra_column} meant as "
                        f"{absent_column}? Rename it, or list it under columns or ignore"
                        " in layout.toml"
                    )
            self.skipped_rows[f"rows' {extra_column}, a column of {name} that is not read"] = (
                self.row_counts[file_name]
            )
        table.normalize_dates(*sorted(_DATE_COLUMNS & table.present_columns))
        return table

    def _map_values(self, column: str) -> pl.Expr:
        return col(column).str.to_lowercase().replace(self.layout.get_value_map(column))
