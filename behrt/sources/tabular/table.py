"""A delimited, workbook or Parquet table as lazy string columns, with parsers for them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from behrt.errors import InputError
from behrt.sources.layout import DecimalMark, Layout
from behrt.sources.tabular import dates, numbers
from behrt.sources.tabular.delimited import DelimitedFile, check_header, normalize_column_name
from behrt.sources.tabular.workbook import (
    WORKBOOK_SUFFIXES,
    Worksheet,
    read_sheet_names,
    restore_partial_times,
)
from behrt.system.text_files import get_format_suffix

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".parquet", *WORKBOOK_SUFFIXES)
_ROW_BITS = 40
_PREDICTION_TIME_COLUMNS = ("as_of", "prediction_time")
STRICT_NULL_MARKERS = ["", "NULL", "null", "\\N"]
_NULL_MARKERS = [*STRICT_NULL_MARKERS, "NA", "N/A", "n/a", "NaN", "nan", "NaT", "None", "#N/A"]
_BOOLEANS = dict.fromkeys(("1.0", "true", "t", "yes", "y"), True)
_BOOLEANS |= dict.fromkeys(("0.0", "false", "f", "no", "n"), False)


def find_table(directory: Path, name: str) -> list[Path]:
    """Return the file `name`, or the table files in the directory `name`, ignoring case.

    If `directory` is a workbook with a sheet `name`, return the workbook.
    """
    if directory.suffix.lower() in WORKBOOK_SUFFIXES and directory.is_file():
        sheet_names = map(normalize_column_name, read_sheet_names(directory))
        return [directory] if normalize_column_name(name) in sheet_names else []
    children = sorted(directory.iterdir()) if directory.is_dir() else []
    matches = [
        child
        for child in children
        if name.lower() in (child.name.lower(), child.name.lower().partition(".")[0])
        and (child.is_dir() or get_format_suffix(child) in TABLE_SUFFIXES)
    ]
    if len(matches) > 1:
        first, second = matches[0].name, matches[1].name
        raise InputError(f"{directory}: {first} and {second} are the same table; keep one")
    if matches and matches[0].is_dir():
        files = iter_visible_files(matches[0])
        return [file for file in files if get_format_suffix(file) in TABLE_SUFFIXES]
    return matches


def iter_visible_files(directory: Path) -> Iterator[Path]:
    """Yield the files under `directory`, except hidden files, job markers and lock files."""
    for file in sorted(directory.rglob("*")):
        if file.is_file() and all(
            part[0] not in "._~" for part in file.relative_to(directory).parts
        ):
            yield file


def open_text_table(
    path: Path, required: Collection[str], unquoted_tsv: bool = False
) -> DelimitedFile | Worksheet:
    if get_format_suffix(path) in WORKBOOK_SUFFIXES:
        return Worksheet(path, required)
    return DelimitedFile(path, required, unquoted_tsv)


def read_header(path: Path, required: Collection[str]) -> list[str]:
    if get_format_suffix(path) == ".parquet":
        return [*map(normalize_column_name, _read_parquet_schema(path))]
    return open_text_table(path, required).header


class TableContext(NamedTuple):
    """State shared by the tables of one source."""

    layout: Layout
    temporary_directory: Path
    files: list[Path]
    """The files opened so far. An `origin` packs an index into this list and a row number."""
    row_errors: list[pl.LazyFrame]
    """Rows that cause their patient to be rejected, with the error messages."""


def format_origin(files: Sequence[Path], origin: int) -> str:
    return f"{files[origin >> _ROW_BITS]}, row {origin % 2**_ROW_BITS}"


def get_file_index(origins: pl.Expr) -> pl.Expr:
    return origins // (1 << _ROW_BITS)


class Table:
    """`frame` has `origin` and each requested column, which is null if the file omits it."""

    def __init__(
        self,
        paths: Sequence[Path],
        required: Collection[str],
        optional: Collection[str],
        context: TableContext,
        column_map: Mapping[str, str] | None = None,
        unquoted_tsv: bool = False,
    ) -> None:
        """`required` starts with the patient id. `column_map` gives the site's column names."""
        self._layout, self._temporary_directory, self._files, self._row_errors = context
        self._unquoted_tsv = unquoted_tsv
        self._column_map = {
            column: normalize_column_name((column_map or {}).get(column, column))
            for column in (*required, *optional)
        }
        self._required = [self._column_map[name] for name in required]
        self.present_columns: set[str] = set()
        self.extra_columns: set[str] = set()
        """The file's columns that were not requested."""
        self._numeric_files: dict[str, list[int]] = {name: [] for name in self._column_map}
        """The indices of the Parquet files that store each column as numbers."""
        self._numeric_origins = {name: pl.Series(dtype=pl.Int64) for name in self._column_map}
        """The workbook rows that store each column as a number."""
        self._text_columns: set[str] = set()
        self._decimal_marks: dict[str, DecimalMark] = {}
        self._separators: set[str] = set()
        empty_frame = pl.LazyFrame(
            schema=dict.fromkeys(self._column_map, pl.String) | {"origin": pl.Int64}
        )
        frames = [empty_frame]
        for path in paths:
            self._files.append(path)
            frames += (
                self._scan_parquet if get_format_suffix(path) == ".parquet" else self._scan_text
            )(path)
        # "NA" is a valid code (sodium) or id, so those columns have fewer null markers.
        self.frame = pl.concat(frames, how="diagonal").with_columns(
            pl.col(name)
            .str.strip_chars()
            .replace(
                STRICT_NULL_MARKERS if name.endswith(("code", "patient_id")) else _NULL_MARKERS,
                None,
            )
            for name in self._column_map
            if name in self.present_columns
        )

    def normalize_dates(self, *columns: str) -> None:
        """Convert `columns` to ISO 8601. Unparsable text is kept, for validation to reject."""
        parts_by_column = {
            name: self.frame.select(name)
            .filter(dates.needs_conversion(pl.col(name)))
            .select(dates.split_timestamp(pl.col(name)))
            .unnest(name)
            .select("date", "zone")
            .unique()
            .collect()
            for name in columns
            if name in self.present_columns
        }
        columns = tuple(name for name, parts in parts_by_column.items() if len(parts))
        if not columns:
            return
        date_texts, zone_texts = (
            texts.drop_nulls().unique().sort().to_list()
            for texts in pl.concat(parts_by_column.values())
        )
        try:
            iso_dates = dates.convert_dates_to_iso(date_texts, self._layout.date_order)
            zones = dates.resolve_zones(zone_texts, self._layout.time_zones)
        except dates.AmbiguousDateError as error:
            for name in columns:
                part = dates.split_timestamp(pl.col(name)).struct.field(error.part)
                self.reject_rows(part == error.text, name, error.message)
            raise
        for name in columns:
            text, parts = pl.col(name), pl.col("_parts")
            is_date = ~parts.struct.field("date").is_in(dates.find_null_dates(date_texts))
            timestamp = pl.coalesce(dates.join_timestamp(parts, iso_dates, zones), text)
            self.frame = (
                self.frame.with_columns(
                    _parts=dates.split_timestamp(pl.when(dates.needs_conversion(text)).then(text))
                )
                .with_columns(pl.when(is_date.fill_null(True)).then(timestamp).alias(name))
                .drop("_parts")
            )

    def parse_time(self, column: str, group: pl.Expr | None = None) -> pl.Expr:
        """Return `column`, as dates if all its times, or all of a `group`'s, are midnight."""
        group = pl.lit("") if group is None else group.fill_null("")
        groups = self._collect_distinct(dates.has_time_of_day(pl.col(column)), group)
        return pl.when(group.is_in(groups)).then(column).otherwise(strip_midnight(pl.col(column)))

    def is_all_midnights(self, column: str) -> bool:
        return not self._collect_distinct(dates.has_time_of_day(pl.col(column)), pl.lit(""))

    def is_stored_as_number(self, column: str) -> pl.Expr:
        origin = pl.col("origin")
        if not (self._numeric_files[column] or len(self._numeric_origins[column])):
            return pl.lit(False)
        return get_file_index(origin).is_in(self._numeric_files[column]) | origin.is_in(
            self._numeric_origins[column].implode()
        )

    def parse_number(self, column: str) -> pl.Expr:
        """Parse `column` as floats, with null for text that is not a finite number."""
        text = pl.col(column)
        if column in self._text_columns:
            digits = numbers.normalize_digits(text)
            converted = numbers.convert_to_decimal_point(digits, self._get_decimal_mark(column))
            text = pl.when(self.is_stored_as_number(column)).then(text).otherwise(converted)
        number = text.cast(pl.Float64, strict=False)
        return pl.when(number.is_finite()).then(number)

    def parse_text_result(self, column: str) -> pl.Expr:
        """Return the values that are no plain number, with a decimal point in any bound."""
        if column not in self._text_columns:
            return pl.lit(None, pl.String)
        text = pl.when(self.parse_number(column).is_null()).then(pl.col(column))
        parts = text.str.extract_groups(numbers.QUALIFIED_NUMBER)
        number = numbers.convert_to_decimal_point(
            pl.field("number"), self._get_decimal_mark(column)
        )
        parts = parts.struct.with_fields(text=pl.field("prefix") + number + pl.field("suffix"))
        return pl.coalesce(parts.struct.field("text"), text)

    def parse_boolean(self, column: str) -> pl.Expr:
        if column not in self.present_columns:
            return pl.lit(None, pl.Boolean)
        number = pl.col(column).cast(pl.Float64, strict=False).cast(pl.String)
        lowercase_text = pl.coalesce(number, pl.col(column).str.to_lowercase())
        message = f"{self._column_map[column]}: should be true or false, or 1 or 0"
        invalid_rows = self.frame.filter(~lowercase_text.is_in([*_BOOLEANS]))
        patient_id = pl.col(next(iter(self._column_map))).alias("patient_id")
        self._row_errors.append(invalid_rows.select(patient_id, "origin", message=pl.lit(message)))
        return lowercase_text.replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)

    def reject_rows(self, is_invalid: pl.Expr, column: str, message: str) -> None:
        """Raise `InputError` for the first row where `is_invalid` is true, if any."""
        first_origin = self.frame.filter(is_invalid).select(pl.col("origin").min()).collect().item()
        if first_origin is not None:
            raise InputError(
                f"{format_origin(self._files, first_origin)}: {self._column_map[column]}: {message}"
            )

    def _get_decimal_mark(self, column: str) -> DecimalMark:
        """Return the decimal mark of `column`, rejecting any number that has the other mark."""
        if column not in self._decimal_marks:
            is_text = ~self.is_stored_as_number(column)
            text = numbers.normalize_digits(pl.when(is_text).then(pl.col(column)))
            mark = self._layout.decimal or self._detect_decimal_mark(column, text)
            other_mark = numbers.GROUP_MARKS[mark]
            self.reject_rows(
                text.str.contains(rf"^[+-]?\d*[{other_mark}]\d+$")
                & ~text.str.contains(rf"^[+-]?[1-9]\d{{0,2}}[{other_mark}]\d{{3}}$"),
                column,
                f"the column's decimal mark is '{mark}', not '{other_mark}'",
            )
            self._decimal_marks[column] = mark
        return self._decimal_marks[column]

    def _detect_decimal_mark(self, column: str, text: pl.Expr) -> DecimalMark:
        # Extraction is slow, and most values repeat.
        values = self.frame.group_by(text.alias("text")).len()
        match_counts = values.with_columns(numbers.extract_number(pl.col("text"))).select(
            pl.col("len").filter(pl.col("text").str.contains(pattern)).sum().alias(mark)
            for mark, pattern in numbers.DECIMAL_MARK_PATTERNS.items()
        )
        dot_count, comma_count = match_counts.collect().row(0)
        if not (dot_count or comma_count):
            marks = ".," if ";" in self._separators else ","
            message = "the mark could be for decimals or for thousands; set decimal in layout.toml"
            is_ambiguous = numbers.extract_number(text).str.contains(rf"^[+-]?\d+[{marks}]\d{{3}}$")
            self.reject_rows(is_ambiguous, column, message)
        return "," if comma_count > dot_count else "."

    def _collect_distinct(self, predicate: pl.Expr, expression: pl.Expr) -> list[str]:
        values = (
            self.frame.filter(predicate).with_columns(_value=expression).select("_value").unique()
        )
        return values.drop_nulls().collect().to_series().to_list()

    def _index_columns(self, path: Path, header: list[str]) -> dict[str, int]:
        check_header(path, header, self._required)
        if duplicates := [name for name in self._column_map.values() if header.count(name) > 1]:
            raise InputError(f"{path}: duplicate column {duplicates[0]} in the header")
        column_indices = {
            column: header.index(name)
            for column, name in self._column_map.items()
            if name in header
        }
        self.present_columns |= column_indices.keys()
        self.extra_columns |= {*header} - {"", *self._column_map.values()}
        return column_indices

    def _scan_text(self, path: Path) -> Iterator[pl.LazyFrame]:
        file = open_text_table(path, self._required, self._unquoted_tsv)
        column_indices = self._index_columns(path, file.header)
        base_origin = len(self._files) - 1 << _ROW_BITS
        self._text_columns |= column_indices.keys()
        columns = {name: pl.nth(index) for name, index in column_indices.items()}
        if isinstance(file, Worksheet):
            numeric_rows = file.find_numeric_rows()
            for name, index in column_indices.items():
                self._numeric_origins[name].append(numeric_rows[index] + base_origin)
                # As a date, a prediction time of midnight would include the whole day.
                if name not in _PREDICTION_TIME_COLUMNS:
                    columns[name] = restore_partial_times(columns[name])
        else:
            self._separators.add(file.separator)
        staged_paths: list[Path] = []
        for index, batch in enumerate(file.iter_batches()):
            staged_paths.append(self._temporary_directory / f"{base_origin + index}.parquet")
            staged_batch = batch.select(**columns, origin=pl.col("row") + base_origin)
            staged_batch.write_parquet(staged_paths[-1], compression="lz4")
        if staged_paths:
            yield pl.scan_parquet(staged_paths, glob=False)

    def _scan_parquet(self, path: Path) -> Iterator[pl.LazyFrame]:
        frame = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        schema = [*_read_parquet_schema(path).items()]
        column_indices = self._index_columns(
            path, [normalize_column_name(name) for name, _ in schema]
        )
        for name, index in column_indices.items():
            if schema[index][1].is_numeric():
                self._numeric_files[name].append(len(self._files) - 1)
            else:
                self._text_columns.add(name)
        texts = (
            _cast_to_string(pl.nth(index), schema[index][1]).alias(name)
            for name, index in column_indices.items()
        )
        first_origin = (len(self._files) - 1 << _ROW_BITS) + 1
        numbered = frame.select(texts).with_row_index("origin")
        yield numbered.with_columns(pl.col("origin").cast(pl.Int64) + first_origin)


def _read_parquet_schema(path: Path) -> pl.Schema:
    try:
        return pl.scan_parquet(path, glob=False, hive_partitioning=False).collect_schema()
    except pl.exceptions.PolarsError:
        raise InputError(f"{path}: not a valid Parquet file") from None


def strip_midnight(times: pl.Expr) -> pl.Expr:
    return times.str.replace(dates.MIDNIGHT, "")


def _cast_to_string(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype.is_float():
        # pandas stores integer ids as floats if any is missing.
        return column.cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)
