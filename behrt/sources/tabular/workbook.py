"""A reader of the one sheet of a workbook that contains a table."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import fastexcel
import polars as pl

from behrt.errors import InputError
from behrt.sources.tabular.delimited import MAX_HEADER_ROW, check_header, normalize_column_name

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_sheet_names(path: Path) -> list[str]:
    with _open_workbook(path) as workbook:
        return workbook.sheet_names


def restore_partial_times(cells: pl.Expr) -> pl.Expr:
    """Remove the midnight that a cell adds to a date, and the day zero that it adds to a time."""
    return cells.str.strip_suffix(" 00:00:00").str.strip_prefix("1899-12-31 ")


class Worksheet:
    def __init__(self, path: Path, required: Collection[str]) -> None:
        """Select the sheet, and its header row, that matches the most `required` columns."""
        self.path = path
        with _open_workbook(path) as workbook:
            candidates = [
                ([normalize_column_name(cell or "") for cell in row], row_number, name)
                for name in workbook.sheet_names
                for row_number, row in enumerate(
                    _load_sheet(workbook, name, "string", MAX_HEADER_ROW).to_polars().rows(),
                    start=1,
                )
            ]
        self.header, self._header_row, self._name = max(
            candidates,
            key=lambda candidate: len({*required} & {*candidate[0]}),
            default=([], 0, ""),
        )
        check_header(path, self.header, required)
        names = {name for header, _, name in candidates if required and {*required} <= {*header}}
        if len(names) > 1:
            raise InputError(
                f"{path}: {len(names)} sheets have the columns {', '.join(required)}; keep one, or "
                "save each as a file in a directory named for the table"
            )

    def iter_batches(self) -> Iterator[pl.DataFrame]:
        """Yield the data rows: one text column for each header field, then the `row` number."""
        with _open_workbook(self.path) as workbook:
            batch, errors = _load_sheet(workbook, self._name, "string").to_arrow_with_errors()
        cells = pl.DataFrame(batch)
        # A failed formula is unreadable, not empty. #N/A is a null marker, as in delimited text.
        rows_by_column = defaultdict(list)
        for error in errors.errors if errors else ():
            if "Error(NA)" not in error.detail:
                row_index, column_index = error.offset_position
                rows_by_column[column_index].append(row_index)
        cells = cells.with_columns(
            cells.to_series(column_index).scatter(row_indices, "#ERROR")
            for column_index, row_indices in rows_by_column.items()
        )
        has_data = pl.any_horizontal(pl.exclude("row").str.strip_chars() != "")
        rows = cells.select(pl.all().str.normalize("NFC"), row=pl.int_range(pl.len()) + 1)
        yield rows.slice(self._header_row).filter(has_data)

    def find_numeric_rows(self) -> list[pl.Series]:
        """Return, for each column, the numbers of the rows whose cell is not stored as text."""
        # The float type would also parse text such as "0389". The datetime type does not.
        with _open_workbook(self.path) as workbook:
            cells = _load_sheet(workbook, self._name, "datetime").to_polars()
        return [column.is_not_null().arg_true().cast(pl.Int64) + 1 for column in cells]


@contextmanager
def _open_workbook(path: Path) -> Iterator[fastexcel.ExcelReader]:
    try:
        yield fastexcel.read_excel(path)
    except fastexcel.FastExcelError:
        raise InputError(
            f"{path}: the workbook is corrupt or encrypted; save it again without a password"
        ) from None


def _load_sheet(
    workbook: fastexcel.ExcelReader, name: str, dtype: fastexcel.DType, row_count: int | None = None
) -> fastexcel.ExcelSheet:
    # skip_rows=0 keeps leading empty rows, so that row numbers are those of the sheet.
    return workbook.load_sheet(name, header_row=None, skip_rows=0, n_rows=row_count, dtypes=dtype)
