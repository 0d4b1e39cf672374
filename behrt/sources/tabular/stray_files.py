"""Detection of files that may hold rows of a table, and that the source would not read."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from behrt.errors import InputError
from behrt.sources.tabular.table import TABLE_SUFFIXES, iter_visible_files, read_header
from behrt.system.text_files import get_format_suffix

_UNREADABLE_SUFFIXES = {".zip", ".7z", ".bz2", ".xz", ".zst", ".json", ".jsonl", ".ndjson", ".xml"}
_UNREADABLE_SUFFIXES |= {".arrow", ".feather", ".avro", ".orc", ".sas7bdat", ".dta", ".sav", ".rds"}
_PART_OR_COPY = r"([\W_]*(\d|v\d|(part|copy|new|old|final|extra|continued)(?![a-z])).*)?"


def check_stray_files(table_path: Path, paths: Collection[Path], ignore: Collection[str]) -> None:
    """Raise `InputError` for a file that is named as part of a table, and is not in `paths`."""
    name_pattern = re.compile(re.escape(table_path.name) + _PART_OR_COPY, re.IGNORECASE)
    read_paths = {*paths}
    for child in _iter_candidates(table_path.parent, read_paths, ignore):
        if not name_pattern.fullmatch(child.name.partition(".")[0]):
            continue
        for file in iter_visible_files(child) if child.is_dir() else [child]:
            if file in read_paths or file.name in ignore:
                continue
            if get_format_suffix(file) in _UNREADABLE_SUFFIXES:
                raise InputError(
                    f"{file}: may hold rows of {table_path.name}, in an unsupported format; "
                    "convert it to CSV or Parquet, or list it under ignore in layout.toml"
                )
            if get_format_suffix(file) in TABLE_SUFFIXES:
                raise _make_stray_file_error(file, table_path.name)


def check_stray_headers(
    table_path: Path, required: Collection[str], paths: Collection[Path], ignore: Collection[str]
) -> None:
    """Raise `InputError` for a file that has the `required` columns, and is not in `paths`."""
    for child in _iter_candidates(table_path.parent, {*paths}, ignore):
        if child.is_file() and get_format_suffix(child) in TABLE_SUFFIXES:
            try:
                header = read_header(child, required)
            except InputError:
                continue
            if {*required} <= {*header}:
                raise _make_stray_file_error(child, table_path.name)


def _iter_candidates(directory: Path, paths: set[Path], ignore: Collection[str]) -> Iterator[Path]:
    for child in sorted(directory.iterdir()) if directory.is_dir() else []:
        if child not in paths and child.name not in ignore and child.name[0] not in "._~":
            yield child


def _make_stray_file_error(file: Path, table_name: str) -> InputError:
    return InputError(
        f"{file}: may be a part or a copy of the table {table_name}; put all parts in a directory "
        f"named {table_name}, or remove the file, or list it under ignore in layout.toml"
    )
