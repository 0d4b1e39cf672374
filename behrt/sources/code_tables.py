"""Readers of a site's code tables: the code map, descriptions and embedding vectors.

The table readers are imported on use, so that a server with no such table does not load Polars.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from behrt.errors import InputError
from behrt.terminology.catalog import SiteMaps
from behrt.terminology.codes import make_code_key
from behrt.terminology.unit_map import REQUIRED_COLUMNS, UnitMapError, UnitRule, parse_unit_map


def read_site_maps(code_map: Path | None, unit_map: Path | None = None) -> SiteMaps:
    return SiteMaps(read_code_map(code_map), read_unit_map(unit_map))


def read_unit_map(path: Path | None) -> tuple[UnitRule, ...]:
    if not path:
        return ()
    from behrt.sources.tabular.numbers import DECIMAL_MARK_PATTERNS

    rows = [row for _, row in _iter_rows(path, REQUIRED_COLUMNS)]
    numbers = [(row, name) for row in rows for name in ("factor", "offset") if name in row]
    if any(re.match(DECIMAL_MARK_PATTERNS[","], row[name]) for row, name in numbers):
        if any("." in row[name] for row, name in numbers):
            raise InputError(f"{path}: the numbers contain both '.' and ','; use only a point")
        for row, name in numbers:
            row[name] = row[name].replace(",", ".")
    try:
        return tuple(parse_unit_map(rows, partial(make_code_key, "labs")))
    except UnitMapError as error:
        raise InputError(f"{path}: {error}") from None


def read_code_map(path: Path | None) -> dict[str, str]:
    """Return the target code key for each of the site's code keys."""
    code_map: dict[str, str] = {}
    for line_number, (system, code, *target) in _iter_columns(
        path, ("system", "code", "to_system", "to_code")
    ):
        if not (code and all(target)):
            raise InputError(f"{path}, row {line_number}: only system may be empty")
        target_key = make_code_key("", *target)
        if code_map.setdefault(make_code_key("", system, code), target_key) != target_key:
            raise InputError(
                f"{path}, row {line_number}: an earlier row maps this code to another; keep one"
            )
    return code_map


def read_descriptions(path: Path | None) -> dict[str, str]:
    rows = (row for _, row in _iter_columns(path, ("system", "code", "description")))
    return {make_code_key("", system, code): text for system, code, text in rows if code and text}


def read_vectors(path: Path) -> dict[str, NDArray[np.float32]]:
    """Read one vector per code. A `vector` cell is space-separated numbers or a JSON array."""
    vectors: dict[str, NDArray[np.float32]] = {}
    for line_number, (system, code, text) in _iter_columns(path, ("system", "code", "vector")):
        components = re.split(r"\s*,\s*" if text.startswith("[") else r"\s+", text.strip("[] "))
        try:
            vector = np.array(components, np.float32)
        except ValueError:
            vector = np.full(1, np.nan, np.float32)
        if not (code and np.isfinite(vector).all()):
            raise InputError(
                f"{path}, row {line_number}: expected a code, and finite numbers such as 0.5 -1.2"
            )
        if len(vector) != len(first_vector := next(iter(vectors.values()), vector)):
            raise InputError(
                f"{path}, row {line_number}: {len(vector)} numbers, not {len(first_vector)}"
            )
        if (vectors.setdefault(make_code_key("diagnoses", system, code), vector) != vector).any():
            raise InputError(f"{path}, row {line_number}: an earlier row has this code; keep one")
    return vectors


def _iter_columns(path: Path | None, columns: tuple[str, ...]) -> Iterator[tuple[int, list[str]]]:
    for line_number, row in _iter_rows(path, columns) if path else ():
        yield line_number, [row[column] for column in columns]


def _iter_rows(path: Path, required: tuple[str, ...]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's number, and its stripped cells by column name."""
    from behrt.sources.tabular.table import STRICT_NULL_MARKERS, open_text_table
    from behrt.sources.tabular.workbook import Worksheet

    file = open_text_table(path, required)
    if duplicates := [name for name in required if file.header.count(name) > 1]:
        raise InputError(f"{path}: duplicate column {duplicates[0]} in the header")
    numeric_rows = {}
    if isinstance(file, Worksheet):
        numeric_rows = dict(zip(file.header, map(set, file.find_numeric_rows()), strict=True))
    for batch in file.iter_batches():
        for *cells, line_number in batch.iter_rows():
            texts = ((cell or "").strip() for cell in cells)
            row = {
                name: "" if text in STRICT_NULL_MARKERS else text
                for name, text in zip(file.header, texts, strict=True)
            }
            for code, system in (("code", "system"), ("to_code", "to_system")):
                if system in row:
                    row[system] = unicodedata.normalize("NFKC", row[system]).removesuffix(".")
                if (
                    line_number in numeric_rows.get(code, ())
                    and "icd" in row.get(system, "").lower()
                ):
                    raise InputError(
                        f"{path}, row {line_number}: {code}: stored as a number, which loses its "
                        "zeros; store codes as text"
                    )
            yield line_number, row
