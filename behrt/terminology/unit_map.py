"""A site's own unit conversions, as given with --unit-map."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from behrt.terminology.units import Conversion, normalize_unit

REQUIRED_COLUMNS = ("system", "code", "unit", "to_unit", "factor")


class UnitMapError(ValueError):
    """A unit map has an invalid or contradictory row."""


class UnitRule(NamedTuple):
    """A value of `key` in `unit` is `value * factor + offset` in `to_unit`."""

    key: str
    unit: str
    to_unit: str
    factor: float
    offset: float = 0.0

    @property
    def conversion(self) -> Conversion:
        return Conversion(self.factor, self.offset)


def parse_unit_map(
    rows: Iterable[Mapping[str, str | None]], build_key: Callable[[str, str], str]
) -> list[UnitRule]:
    """Validate the text rows of a unit map. `build_key(system, code)` returns a code's key.

    An empty `unit` applies to values that have no unit. Errors count the header as row 1.
    """
    rules: dict[tuple[str, str], UnitRule] = {}
    for row_number, row in enumerate(rows, start=2):
        if missing := [column for column in REQUIRED_COLUMNS if column not in row]:
            raise UnitMapError(f"Missing columns: {', '.join(missing)}")
        # A misspelled optional column would otherwise drop its offsets without an error.
        if "offset" not in row and any(str(name).lower().strip().startswith("of") for name in row):
            raise UnitMapError("The optional column must be named offset")
        try:
            rule = _parse_rule(row, build_key)
        except UnitMapError as error:
            raise UnitMapError(f"Row {row_number}: {error}") from None
        if rules.setdefault((rule.key, rule.unit), rule) != rule:
            raise UnitMapError(f"Row {row_number}: an earlier row has the same code and unit")
    return list(rules.values())


def _parse_rule(row: Mapping[str, str | None], build_key: Callable[[str, str], str]) -> UnitRule:
    system, code = (row["system"] or "").strip(), (row["code"] or "").strip()
    if not code:
        raise UnitMapError("code is empty")
    factor = _parse_number("factor", row["factor"] or "")
    if not 1e-30 < factor < 1e30:
        raise UnitMapError(f"factor must be between 1e-30 and 1e30, got {factor:g}")
    offset = _parse_number("offset", (row.get("offset") or "").strip() or "0")
    unit, to_unit = normalize_unit(row["unit"]), normalize_unit(row["to_unit"])
    return UnitRule(build_key(system, code), unit, to_unit, factor, offset)


def _parse_number(column: str, text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UnitMapError(f"{column} must be a finite number such as 0.5, got {text[:32]!r}")
    return number
