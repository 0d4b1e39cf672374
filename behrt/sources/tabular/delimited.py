"""A reader of delimited text that detects the separator and the header line."""

import csv
import io
import re
from collections import deque
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path

import polars as pl

from behrt.errors import InputError
from behrt.system.text_files import read_blocks

MAX_HEADER_ROW = 30
_SEPARATORS = ",;\t|^~"
_BLOCK_SIZE = 2**23
_FAST_PATH_WIDTHS = range(2, 200)
"""A footer looks like a row of one column, and more columns make the row pattern too large."""
_BLANK_CHARACTERS = " \t\n-+\x1a"
"""A row of only these is empty, an SQL client's rule below the header, or DOS's end of file."""
_SQL_FOOTER = re.compile(r"\(\d+ rows?( affected)?\)|\d+ rows? selected\.|Completion time: \S+")


def normalize_column_name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lower())


def check_header(path: Path, header: list[str], required: Collection[str]) -> None:
    if missing := [name for name in required if name not in header]:
        raise InputError(f"{path}: missing required columns: {', '.join(missing)}")


class DelimitedFile:
    def __init__(self, path: Path, required: Collection[str], unquoted_tsv: bool = False) -> None:
        """The header is the first line that matches the most `required` columns.

        With `unquoted_tsv`, quote characters in a tab-separated file are literal.
        """
        self.path = path
        # Text fields such as notes exceed the csv module's default limit.
        csv.field_size_limit(2**26)
        lines = next(self._read_blocks(), "").split("\n", MAX_HEADER_ROW)[:MAX_HEADER_ROW]
        candidates = (
            (next(csv.reader([line], delimiter=separator, skipinitialspace=True)), index, separator)
            for index, line in enumerate(lines)
            for separator in _SEPARATORS
        )
        self._header_fields, header_index, self.separator = max(
            candidates,
            key=lambda candidate: len({*required} & {*map(normalize_column_name, candidate[0])}),
        )
        self.header = [*map(normalize_column_name, self._header_fields)]
        check_header(path, self.header, required)
        self._header_line, self._header_line_number = lines[header_index], header_index + 1
        self._quote = None if unquoted_tsv and self.separator == "\t" else '"'
        self._schema = {str(index): pl.String for index in range(len(self.header))}
        self._row_width = 0

    def iter_batches(self) -> Iterator[pl.DataFrame]:
        """Yield the data rows: one text column for each header field, then the `row` number."""
        blocks = self._read_blocks()
        skip_count = self._header_line_number
        first_block = "".join(next(blocks, "").split("\n", skip_count)[skip_count:])
        line_number, remaining_blocks = skip_count + 1, chain([first_block], blocks)
        for block in filter(None, remaining_blocks):
            lines = pl.read_lines(block.encode()).to_series()
            if self._is_rectangular(lines):
                batch, line_count = self._parse_lines(block, lines, line_number), len(lines)
            else:
                batch, line_count = self._parse_records(block, remaining_blocks, line_number)
            yield batch
            line_number += line_count

    def _read_blocks(self) -> Iterator[str]:
        # bcp writes an empty string as NUL, and fixed-width exports pad with it.
        return (block.replace("\0", "") for block in read_blocks(self.path, _BLOCK_SIZE))

    def _is_rectangular(self, lines: pl.Series) -> bool:
        """Return whether each of `lines` is one well-quoted record as wide as the header.

        Polars pads short rows and does not count lines, so it can parse only such a block.
        """
        separator = rf"\x{ord(self.separator):02x}"
        field = f'(?:[^"{separator}]*|"(?:[^"]|"")*")' if self._quote else f"[^{separator}]*"
        pattern = f"^{field}(?:{separator}{field}){{{len(self.header) - 1}}}$"
        return len(self.header) in _FAST_PATH_WIDTHS and lines.str.contains(pattern).all()

    def _parse_lines(self, block: str, lines: pl.Series, line_number: int) -> pl.DataFrame:
        batch = pl.read_csv(
            block.encode(),
            has_header=False,
            separator=self.separator,
            quote_char=self._quote,
            schema=self._schema,
        )
        is_blank = lines.str.strip_chars(f'{_BLANK_CHARACTERS}{self.separator}"') == ""
        batch = batch.with_columns(row=pl.int_range(pl.len()) + line_number)
        batch = batch.filter(~is_blank & (lines != self._header_line))
        if len(batch):
            self._row_width = self._row_width or len(self.header)
        return batch

    def _parse_records(
        self, block: str, remaining_blocks: Iterator[str], first_line_number: int
    ) -> tuple[pl.DataFrame, int]:
        """Return the rows of `block` and the number of lines consumed.

        If a quoted field continues past `block`, this consumes from `remaining_blocks`.
        """
        pending_lines = deque(io.StringIO(block))

        def iter_lines() -> Iterator[str]:
            for next_block in chain([""], remaining_blocks):
                pending_lines.extend(io.StringIO(next_block))
                while pending_lines:
                    yield pending_lines.popleft()

        reader = csv.reader(
            iter_lines(),
            delimiter=self.separator,
            quotechar=self._quote,
            skipinitialspace=True,
            strict=True,
        )
        rows, line_numbers = [], []
        while pending_lines:
            line_number = first_line_number + reader.line_num
            try:
                if self._is_data_row(row := next(reader)):
                    self._check_width(row)
                    rows.append(row)
                    line_numbers.append(line_number)
            except csv.Error as error:
                raise InputError(f"{self.path}, row {line_number}: {error}") from None
        columns = {name: [row[index] for row in rows] for index, name in enumerate(self._schema)}
        batch = pl.DataFrame(columns, self._schema)
        return batch.with_columns(row=pl.Series(line_numbers, dtype=pl.Int64)), reader.line_num

    def _is_data_row(self, row: list[str]) -> bool:
        text = "".join(row).strip(_BLANK_CHARACTERS)
        return bool(text) and row != self._header_fields and not _SQL_FOOTER.fullmatch(text)

    def _check_width(self, row: list[str]) -> None:
        header_width = len(self.header)
        # A trailing separator must be on every row, or it is a shifted field.
        self._row_width = self._row_width or len(row)
        is_expected_width = len(row) in (header_width, max(header_width, self._row_width))
        if not is_expected_width or "".join(row[header_width:]).strip():
            raise csv.Error(f"{len(row)} fields, but the header has {header_width}")
