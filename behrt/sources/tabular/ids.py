"""Matching of rows to patients and visits by id, including ids that a spreadsheet rewrote."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl
from polars import col

from behrt.errors import InputError
from behrt.sources.normalization.visit_ids import ID_PADDING
from behrt.sources.tabular.table import format_origin, get_file_index

GENERATED_ID_PREFIX = "\t"
"""Marks a `visit_id` that a reader made up. No cell starts with it, since cells are stripped."""
_SCIENTIFIC = r"^\d(?:\.\d+[eE]\+?|[eE]\+)\d{1,2}$"
_PREFIXED_NUMBER = r"^[a-z]+[-_/:# ]?0*(\d+)$"
_MAX_UNROUNDED_EXPONENT = 10
"""Spreadsheets write numbers in full up to this exponent. R writes exactly 100000 as 1e+05."""
_MIN_UNMATCHED_ROWS = {"patient_id": 2, "visit_id": 3}
"""Fewer rows do not show a fault of the whole file, even if they are most of it."""
_ROUNDING_MESSAGE = (
    "is in scientific notation, which has lost digits; export the table again with ids as text"
)


class IdMatcher:
    """Numbers the patients, and counts the rows of each file that match no patient or visit."""

    def __init__(self, patients: pl.DataFrame, files: Sequence[Path]) -> None:
        self._files = files
        self._check_patient_ids(patients)
        self._numbers = patients.select("patient_id").with_row_index("number")
        self._numbers_by_key = self._numbers.select("number", key=_make_key(col("patient_id")))
        self._has_unique_keys = not self._numbers_by_key["key"].is_duplicated().any()
        self._visit_hashes = pl.Series(dtype=pl.UInt64)
        self._has_visit_ids = False
        self._row_type_by_file: dict[int, str] = {}
        self._counts: dict[str, list[pl.DataFrame]] = {"patient_id": [], "visit_id": []}

    def match_patients(self, rows: pl.DataFrame, row_type: str) -> pl.DataFrame:
        """Return the `rows` of known patients, with the patient's `number`."""
        rows = rows.join(self._numbers, "patient_id", "left")
        if rows["number"].has_nulls():
            rows = self._match_by_key(rows)
        counts = _count_by_file(rows.with_columns(row_count=1), col("number").is_null())
        # A row of a file can become rows of several types, and is counted as the first.
        files = [
            file
            for file in counts["file"]
            if self._row_type_by_file.setdefault(file, row_type) == row_type
        ]
        self._counts["patient_id"].append(counts.filter(col("file").is_in(files)))
        return rows.drop_nulls("number")

    def add_visits(self, visits: pl.DataFrame) -> None:
        """Record the ids of `visits`, a result of `match_patients`."""
        visits = visits.filter(_is_source_visit_id())
        self._has_visit_ids |= len(visits) > 0
        self._visit_hashes.append(visits.select(_hash_visit()).to_series())

    def count_visit_matches(self, events: pl.DataFrame) -> None:
        """Count the `events`, a result of `match_patients`, that name no recorded visit."""
        events = events.filter(_is_source_visit_id())
        if not self._has_visit_ids:
            events = events.filter(pl.coalesce("time", "occurred_at").is_null())
        if not self._visit_hashes.flags["SORTED_ASC"]:
            self._visit_hashes = self._visit_hashes.sort()
        references = events.group_by(
            get_file_index(col("origin")).alias("file"), "number", "visit_id"
        ).agg(col("origin").min(), row_count=pl.len())
        hashes = references.select(_hash_visit()).to_series()
        left, right = (self._visit_hashes.search_sorted(hashes, side) for side in ("left", "right"))
        references = references.with_columns(is_unmatched=left == right)
        is_rounded = (col("is_unmatched") & _is_rounded(col("visit_id"))).any().alias("is_rounded")
        self._counts["visit_id"].append(_count_by_file(references, col("is_unmatched"), is_rounded))

    def check_match_rates(self) -> None:
        """Raise `InputError` for a file in which most ids match nothing."""
        for column, min_count in _MIN_UNMATCHED_ROWS.items():
            if not self._counts[column]:
                continue
            totals = (
                pl.concat(self._counts[column])
                .group_by("file")
                .agg(col("origin").min(), pl.exclude("origin").sum())
                .filter(col("unmatched") * 2 > col("total"), col("unmatched") >= min_count)
            )
            if not len(totals):
                continue
            counts = totals.sort("file").row(0, named=True)
            target = "no patient" if column == "patient_id" else "no visit of their patient"
            remedy = "export every table for the same patients and visits, with ids as text"
            raise InputError(
                f"{format_origin(self._files, counts['origin'])}: {counts['unmatched']:,} of the "
                f"{counts['total']:,} rows with a {column} match {target}"
                + (f": the id {_ROUNDING_MESSAGE}" if counts.get("is_rounded") else f"; {remedy}")
            )

    def _match_by_key(self, rows: pl.DataFrame) -> pl.DataFrame:
        unmatched = rows.filter(col("number").is_null()).group_by("patient_id")
        ids = unmatched.agg(col("origin").min())
        self._check_patient_ids(ids)
        ids = ids.with_columns(key=_make_key(col("patient_id")))
        matches = ids.join(self._numbers_by_key, "key")
        self._check_prefixes(ids.join(self._numbers_by_key, "key", "anti"))
        if not self._has_unique_keys:
            self._reject_rows(
                matches,
                "patient_id matches a patient only without its zeros or letter case, which "
                "distinguish some patients; export the table again with ids as text",
            )
        rows = rows.join(matches.select("patient_id", key_number="number"), "patient_id", "left")
        return rows.with_columns(number=pl.coalesce("number", "key_number"))

    def _check_prefixes(self, unmatched_ids: pl.DataFrame) -> None:
        """MRN101 may be patient 101, so it can be neither matched nor skipped."""
        if unmatched_ids.is_empty():
            return
        key, patient_keys = col("key"), self._numbers_by_key["key"]
        unprefixed_keys = patient_keys.str.extract(_PREFIXED_NUMBER).drop_nulls()
        self._reject_rows(
            unmatched_ids.filter(
                key.str.extract(_PREFIXED_NUMBER).is_in(patient_keys.implode())
                | key.is_in(unprefixed_keys.implode())
            ),
            "patient_id differs from a patient's only by a prefix, as in MRN101 and 101; "
            "write ids the same way in every table",
        )

    def _check_patient_ids(self, rows: pl.DataFrame) -> None:
        self._reject_rows(
            rows.filter(col("patient_id").is_null()),
            "patient_id is empty; fill it in or remove the row",
        )
        self._reject_rows(
            rows.filter(_is_rounded(col("patient_id"))), f"patient_id {_ROUNDING_MESSAGE}"
        )

    def _reject_rows(self, rows: pl.DataFrame, message: str) -> None:
        if len(rows):
            first_origin = rows.select(col("origin").min()).item()
            raise InputError(f"{format_origin(self._files, first_origin)}: {message}")


def _make_key(ids: pl.Expr) -> pl.Expr:
    """Return a key that is the same for 101, 00101, 101.0, 1.01E+02, '101 and ="101"."""
    text = ids.str.to_lowercase().str.strip_chars(ID_PADDING)
    number = text.cast(pl.Float64, strict=False).round().cast(pl.Int64, strict=False)
    is_exact = text.str.contains(_SCIENTIFIC) & ~_is_rounded(text)
    text = pl.when(is_exact).then(number.cast(pl.String)).otherwise(text)
    is_grouped = text.str.contains(r"^[1-9]\d{0,2}(,\d{3})+$")
    text = pl.when(is_grouped).then(text.str.replace_all(",", "", literal=True)).otherwise(text)
    return text.str.replace(r"^0*(\d+?)(?:[.,]0+)?$", "$1")


def _is_rounded(ids: pl.Expr) -> pl.Expr:
    decimal_count = ids.str.extract(r"^\d[.,](\d+)[eE]").str.len_chars().fill_null(0)
    exponent = ids.str.extract(r"[eE]\+?(\d{1,2})$").cast(pl.Int32, strict=False)
    is_exact = (decimal_count >= exponent) & (exponent < 15)
    is_exact |= (decimal_count == 0) & (exponent <= _MAX_UNROUNDED_EXPONENT)
    return ids.str.replace(",", ".", literal=True).str.contains(_SCIENTIFIC) & ~is_exact


def _is_source_visit_id() -> pl.Expr:
    return ~col("visit_id").str.starts_with(GENERATED_ID_PREFIX)


def _hash_visit() -> pl.Expr:
    return pl.struct("number", _make_key(col("visit_id"))).hash()


def _count_by_file(rows: pl.DataFrame, is_unmatched: pl.Expr, *extra: pl.Expr) -> pl.DataFrame:
    row_count = col("row_count").cast(pl.Int64)
    return rows.group_by(get_file_index(col("origin")).alias("file")).agg(
        col("origin").filter(is_unmatched).min(),
        *extra,
        total=row_count.sum(),
        unmatched=row_count.filter(is_unmatched).sum(),
    )
