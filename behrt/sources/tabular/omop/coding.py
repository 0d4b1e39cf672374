"""The choice of one code for an OMOP event, among its two concepts and its source value."""

import polars as pl
from polars import col, lit

from behrt.sources.tabular.omop.concepts import FIRST_LOCAL_ID
from behrt.terminology.codes import CODE_PATTERNS

type SourcePatterns = tuple[tuple[str | None, str], ...]
"""Each code system that a table's source values may have, with the format of its codes."""

_MISPLACED_DIAGNOSES = (
    ("icd10cm", r"Z\d\d(\.?\d\w{0,3})?|[A-UW-Y]\d\d\.\d\w{0,3}"),
    ("icd9cm", r"V\d\d\.\d{1,2}|E\d{3}\.\d"),
)
"""The vocabularies route many ICD diagnoses to the procedure and observation tables."""
SOURCE_PATTERNS: dict[str, SourcePatterns] = {
    # The ICD revision of a diagnosis is inferred later, from the visit's other codes.
    "condition": ((None, CODE_PATTERNS["icd10cm"]), (None, CODE_PATTERNS["icd9cm"])),
    "procedure": (
        *((system, CODE_PATTERNS[system]) for system in ("icd10pcs", "icd9pcs", "cpt")),
        *_MISPLACED_DIAGNOSES,
    ),
    "drug": (),
    "measurement": (("loinc", CODE_PATTERNS["loinc"]),),
    "observation": (("loinc", CODE_PATTERNS["loinc"]), *_MISPLACED_DIAGNOSES),
}
_READ_CODE = r"^\w{1,4}\.+$|\.\.|^\w{4}\.\w\w$"
"""Read codes are padded with dots to five characters, and otherwise resemble ICD codes."""
_PLAIN_NUMBER = r"^[1-9]\d*$"


def add_coding(rows: pl.LazyFrame, patterns: SourcePatterns) -> pl.LazyFrame:
    """Add `system` and `code`, preferring the source's, since SNOMED loses the ICD hierarchy.

    `rows` has `source_value`, and the `id`, `vocabulary`, `system` and `code` of each concept,
    prefixed with `source_` or `standard_`.
    """
    is_usable = _check_source_values(rows, patterns)
    candidates = [
        (col("source_system").is_not_null(), col("source_system"), col("source_code")),
        *(
            (is_usable & _match_format(pattern), lit(system, pl.String), col("source_value"))
            for system, pattern in patterns
        ),
        (col("standard_system").is_not_null(), col("standard_system"), col("standard_code")),
        (col("standard_id").is_not_null(), lit("omop"), col("standard_id")),
        (col("source_value").is_not_null(), lit("local"), col("source_value")),
    ]
    coding = pl.coalesce(
        pl.when(condition).then(pl.struct(system=system, code=code))
        for condition, system, code in candidates
    )
    return rows.with_columns(coding=coding).unnest("coding")


def _check_source_values(rows: pl.LazyFrame, patterns: SourcePatterns) -> pl.Expr:
    """Return whether a source value in a standard format is a code of that standard.

    A local id such as 1629 is also a valid ICD-9 code, so the rest of the table decides.
    """
    if not patterns:
        return lit(False)
    value, source_id = col("source_value"), col("source_id").cast(pl.Int64, strict=False)
    is_local = source_id.fill_null(0) >= FIRST_LOCAL_ID
    is_foreign = value.str.contains(_READ_CODE) | (
        col("source_vocabulary").is_not_null() & col("source_system").is_null()
    )
    has_format = pl.any_horizontal(_match_format(pattern) for _, pattern in patterns) & ~is_local
    is_standard = col("source_system").is_not_null() | (
        has_format & ~is_foreign & (source_id.is_not_null() | ~value.str.contains(_PLAIN_NUMBER))
    )
    counts = rows.select(standard=is_standard.sum(), foreign=(has_format & is_foreign).sum())
    standard_count, foreign_count = counts.collect().row(0)
    if standard_count < foreign_count:
        return lit(False)
    has_no_alternative = col("standard_id").is_null()
    return ~is_local & ~is_foreign & (has_no_alternative | lit(standard_count > foreign_count))


def _match_format(pattern: str) -> pl.Expr:
    return col("source_value").str.to_uppercase().str.contains(f"^(?:{pattern})$")
