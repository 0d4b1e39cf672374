"""The OMOP CDM 5.3 and 5.4 source. The concept table is optional."""

from functools import cached_property
from pathlib import Path

import polars as pl
from polars import col, lit

from behrt.sources.layout import Layout
from behrt.sources.normalization.rows import BMI_LOINC_CODE
from behrt.sources.tabular.base import SourceFrames, TabularSource
from behrt.sources.tabular.mimic import PLANNED_ADMISSION_TYPES, normalize_integer
from behrt.sources.tabular.omop import concepts
from behrt.sources.tabular.omop.coding import SOURCE_PATTERNS, add_coding
from behrt.sources.tabular.table import Table, find_table, strip_midnight
from behrt.terminology.codes import OMOP_VOCABULARIES, make_code_key

# By table: the entry kind, column prefix and date column prefix.
_EVENT_TABLES = {
    "condition_occurrence": ("diagnoses", "condition", "condition_start"),
    "procedure_occurrence": ("procedures", "procedure", "procedure"),
    "drug_exposure": ("medications", "drug", "drug_exposure_start"),
    "measurement": ("labs", "measurement", "measurement"),
    "observation": ("observations", "observation", "observation"),
}
_OPTIONAL_EVENT_COLUMNS = (
    "visit_occurrence_id",
    "condition_status_concept_id",
    "operator_concept_id",
    "value_as_number",
    "value_as_string",
    "value_as_concept_id",
    "value_source_value",
    "unit_source_value",
    "unit_concept_id",
)
_VITAL_SIGNS = ["8867-4", "9279-1", "8310-5", "8331-1", "2708-6", "59408-5", "85354-9", "8480-6"]
_VITAL_SIGNS += ["8462-4", "8478-0", "29463-7", "3141-9", "8302-2", "9843-4"]
"""The LOINC codes that OMOP stores as measurements, and FHIR in the category `vital-signs`."""
_BILLING_VOCABULARIES = ("cpt4", "hcpcs", "drg", "revenue code")
_PATIENT_COLUMNS = {"patient_id": col("person_id"), "origin": col("origin")}


class OmopSource(TabularSource):
    @staticmethod
    def can_read(path: Path, layout: Layout) -> bool:
        return bool(find_table(path, "person"))

    def build_frames(self) -> SourceFrames:
        patients, visits = self._read_patients(), [self._read_visits(), self._read_icu_stays()]
        events = [*map(self._read_events, _EVENT_TABLES)]
        deaths = self._open_dated_table("death", ("death",), ()).frame
        return SourceFrames(
            patients,
            visits,
            [frame.drop_nulls("code") for frame in events],
            deaths=[deaths.select(**_PATIENT_COLUMNS, time="death")],
            periods=[self._read_periods()],
            skipped=[
                frame.filter(col("code").is_null()).with_columns(reason=lit("events with no code"))
                for frame in events
            ],
        )

    def read_descriptions(self) -> dict[str, str]:
        conditions = self._concepts.filter(col("domain") == "Condition").drop_nulls("name")
        key = (
            pl.coalesce("system", lit("omop")),
            pl.when(col("system").is_null()).then("id").otherwise("code"),
        )
        rows = conditions.select(*key, "name").drop_nulls().collect().rows()
        return {make_code_key("diagnoses", system, code): name for system, code, name in rows}

    @cached_property
    def _concepts(self) -> pl.LazyFrame:
        """`system` is null for a vocabulary that is not in `OMOP_VOCABULARIES`."""
        stems = sorted({child.name.lower().partition(".")[0] for child in self.directory.iterdir()})
        names = [stem for stem in stems if stem.endswith("_concept") or stem == "concept"]
        columns = ("concept_id", "concept_name", "domain_id", "vocabulary_id", "concept_code")
        systems = {name: system for name, (system, _) in OMOP_VOCABULARIES.items()}
        # The published vocabularies are tab-separated, with literal quote characters.
        tables = (
            self.open_table(name, columns, count_rows=False, unquoted_tsv=True).frame
            for name in names or ["concept"]
        )
        vocabulary = col("vocabulary_id").str.to_lowercase()
        rows = pl.concat(tables).select(
            id=_parse_integer("concept_id"),
            name="concept_name",
            domain="domain_id",
            code="concept_code",
            vocabulary=vocabulary,
            system=vocabulary.replace_strict(systems, default=None),
        )
        return rows.unique("id").collect().lazy()

    @cached_property
    def _visit_types(self) -> dict[str, str]:
        """The visit type of each concept id. The layout overrides the standard."""
        rows = self._concepts.filter(col("domain").is_in(["Visit", "Place of Service"]))
        columns = ("id", "vocabulary", "code", "name")
        inferred_types = {
            concept_id: visit_type
            for concept_id, *concept in rows.select(columns).drop_nulls().collect().rows()
            if (visit_type := concepts.find_visit_type(*concept))
        }
        return inferred_types | concepts.VISIT_TYPES | self.layout.get_value_map("type")

    def _open_dated_table(
        self, name: str, date_prefixes: tuple[str, ...], required: tuple[str, ...], *optional: str
    ) -> Table:
        """Add a column for each of `date_prefixes`, and read concept 0 as null.

        A midnight time is date-only.
        """
        dates, datetimes = (
            [f"{prefix}_{suffix}" for prefix in date_prefixes] for suffix in ("date", "datetime")
        )
        required_dates = dates[-1:] if name == "observation_period" else dates
        optional_dates = [column for column in dates + datetimes if column not in required_dates]
        table = self.open_table(
            name,
            ("person_id", *required, *required_dates),
            (*optional, *optional_dates),
            must_exist=name == "visit_occurrence",
        )
        table.normalize_dates(*dates, *datetimes)
        concept_columns = [name for name in required + optional if name.endswith("concept_id")]
        table.frame = table.frame.with_columns(
            *map(_parse_integer, concept_columns),
            **{prefix: _select_time(prefix) for prefix in date_prefixes},
        )
        return table

    def _join_concepts(self, rows: pl.LazyFrame, column: str, prefix: str) -> pl.LazyFrame:
        concept_rows = self._concepts.select(pl.all().name.prefix(f"{prefix}_"))
        rows = rows.with_columns(col(column).alias(f"{prefix}_id"))
        return rows.join(concept_rows, f"{prefix}_id", "left")

    def _read_patients(self) -> pl.LazyFrame:
        birth_columns = ("month_of_birth", "day_of_birth")
        required = ("gender_concept_id", "year_of_birth")
        person = self._open_dated_table("person", (), required, *birth_columns).frame
        year = _parse_integer("year_of_birth")
        month, day = (_parse_integer(column).str.zfill(2) for column in birth_columns)
        return person.select(
            **_PATIENT_COLUMNS,
            sex=col("gender_concept_id").replace_strict(concepts.SEXES, default="unknown"),
            birth_date=pl.coalesce(year + "-" + month + "-" + day.fill_null("15"), year),
        )

    def _read_periods(self) -> pl.LazyFrame:
        start, end = "observation_period_start", "observation_period_end"
        periods = self._open_dated_table("observation_period", (start, end), ()).frame
        return periods.select(**_PATIENT_COLUMNS, start=start, end=end)

    def _read_visits(self) -> pl.LazyFrame:
        # Version 5.4 renamed the columns of admission and discharge.
        discharge_columns = ("discharge_to_concept_id", "discharged_to_concept_id")
        admission_columns = ("admitting_source_value", "admitted_from_source_value")
        rows = self._open_dated_table(
            "visit_occurrence",
            ("visit_start", "visit_end"),
            ("visit_occurrence_id", "visit_concept_id"),
            *discharge_columns,
            *admission_columns,
            "visit_type_concept_id",
            "visit_source_value",
            "visit_source_concept_id",
        ).frame
        # An unknown type is passed on as written, so that the error can name it.
        visit_type = pl.coalesce(
            col("visit_concept_id").replace(self._visit_types),
            lit(self._visit_types.get("0"), pl.String),
            "visit_source_value",
            lit("0"),
        )
        if self._is_mimic():
            # MIMIC's visit concept encodes the admission route, not inpatient status.
            is_admission = pl.coalesce(admission_columns).is_not_null()
            visit_type = pl.when(is_admission).then(lit("inpatient")).otherwise(visit_type)
        source_names = col("source_name", "visit_source_value").str.to_uppercase()
        return self._join_concepts(rows, "visit_source_concept_id", "source").select(
            **_PATIENT_COLUMNS,
            visit_id="visit_occurrence_id",
            start="visit_start",
            end="visit_end",
            type=visit_type,
            planned=pl.any_horizontal(source_names.is_in(PLANNED_ADMISSION_TYPES)),
            died=pl.coalesce(discharge_columns) == concepts.DIED,
            in_progress=_check_still_patient("visit_type_concept_id", *discharge_columns),
        )

    def _is_mimic(self) -> bool:
        cdm_source = self.open_table("cdm_source", (), ("cdm_source_name",), count_rows=False).frame
        mentions_mimic = col("cdm_source_name").str.contains("(?i)mimic").any()
        return bool(cdm_source.select(mentions_mimic).collect().item())

    def _read_icu_stays(self) -> pl.LazyFrame:
        start, end = "visit_detail_start", "visit_detail_end"
        concept, type_concept = "visit_detail_concept_id", "visit_detail_type_concept_id"
        rows = self._open_dated_table("visit_detail", (start, end), (concept,), type_concept).frame
        is_icu = col(concept).replace(self._visit_types).eq_missing("icu")
        return self.remove_rows(rows, ~is_icu, "visit details outside intensive care").select(
            **_PATIENT_COLUMNS,
            start=start,
            end=end,
            type=lit("icu"),
            in_progress=_check_still_patient(type_concept),
        )

    def _read_events(self, name: str) -> pl.LazyFrame:
        kind, prefix, date_column = _EVENT_TABLES[name]
        standard_id, source_id, source_value = (
            f"{prefix}_{suffix}" for suffix in ("concept_id", "source_concept_id", "source_value")
        )
        table = self._open_dated_table(
            name, (date_column,), (standard_id,), source_id, source_value, *_OPTIONAL_EVENT_COLUMNS
        )
        rows = table.frame.with_columns(source_value=source_value)
        rows = self._join_concepts(rows, source_id, "source")
        rows = self._join_concepts(rows, standard_id, "standard")
        rows = self._join_concepts(
            add_coding(rows, SOURCE_PATTERNS[prefix]), "unit_concept_id", "unit"
        )

        # Conditions and procedures are mostly billing codes, backdated to the admission.
        is_billing = lit(kind in ("diagnoses", "procedures"))
        if kind == "observations":
            vocabularies = col("source_vocabulary", "standard_vocabulary")
            is_billing = pl.any_horizontal(vocabularies.is_in(_BILLING_VOCABULARIES))
        status = col("condition_status_concept_id")
        has_recorded_time = status.is_in(concepts.ADMITTING_DIAGNOSES) | (
            self.layout.billing_times == "recorded"
        )
        return rows.select(
            "system",
            **_PATIENT_COLUMNS,
            **_select_result(table),
            visit_id="visit_occurrence_id",
            kind=_select_kind(kind),
            time=pl.when(is_billing.fill_null(False).not_() | has_recorded_time).then(date_column),
            occurred_at=date_column,
            primary=status.is_in(concepts.PRIMARY_DIAGNOSES),
        )


def _parse_integer(column: str) -> pl.Expr:
    """OMOP writes 0 for an unknown value."""
    return normalize_integer(column).replace("0", None)


def _select_time(prefix: str) -> pl.Expr:
    """The date is the required field, so a datetime in another year is a placeholder."""
    date, datetime = col(f"{prefix}_date"), col(f"{prefix}_datetime")
    is_placeholder = date.str.head(4) != datetime.str.head(4)
    return strip_midnight(pl.when(is_placeholder).then(date).otherwise(pl.coalesce(datetime, date)))


def _check_still_patient(*columns: str) -> pl.Expr:
    """The end of such a visit is the date of the extract. Any other visit's status is unknown."""
    return pl.when(pl.any_horizontal(col(columns) == concepts.STILL_PATIENT)).then(True)


def _select_kind(table_kind: str) -> pl.Expr:
    is_bmi = (col("standard_id") == concepts.BMI) | (col("code") == BMI_LOINC_CODE)
    is_vital_sign = (col("system") == "loinc") & col("code").is_in(_VITAL_SIGNS)
    kind = pl.when(is_bmi).then(lit("bmi")).when(is_vital_sign).then(lit("observations"))
    return kind.otherwise(lit(table_kind))


def _select_result(table: Table) -> dict[str, pl.Expr]:
    """A result is the number, else a bound in the source text, else the concept, else the text."""
    value = table.parse_number("value_as_number")
    text = pl.coalesce(
        table.parse_text_result("value_as_number"), "value_as_string", "value_source_value"
    )
    # An ETL fills in "Yes" for a billing code, which has no result.
    has_no_number = value.is_null() & ~col("system").str.contains("^(icd|cpt)").fill_null(True)
    is_bound = text.str.contains("^[<>≤≥]").fill_null(False)
    answer = pl.when(has_no_number & ~is_bound).then("value_as_concept_id")
    ucum_unit = pl.when(col("unit_vocabulary") == "ucum").then("unit_code")
    return {
        "code": col("code") + ("=" + answer).fill_null(""),
        "value": value,
        "text": pl.when(has_no_number & answer.is_null()).then(text),
        "comparator": col("operator_concept_id").replace_strict(concepts.COMPARATORS, default=None),
        "unit": pl.coalesce(ucum_unit, "unit_source_value", "unit_concept_id"),
    }
