"""Physically plausible ranges, and the units that they imply for values that have none."""

import math
from collections.abc import Iterable
from functools import lru_cache

from behrt.terminology.analytes import Analyte
from behrt.terminology.conversion import convert_unit
from behrt.terminology.units import normalize_unit

UNBOUNDED = (-math.inf, math.inf)
_ROUNDING_TOLERANCE = 1e-6
_MAX_LOG_DISTANCE = math.log(4)
_MIN_ALTERNATIVE_LOG_DISTANCE = math.log(1.6)


@lru_cache(maxsize=2**12)
def get_plausible_range(analyte: Analyte | None, unit: str) -> tuple[float, float]:
    """Return the inclusive bounds of possible values in `unit`, or UNBOUNDED if not known.

    With no unit, the bounds span every known unit of `analyte`.
    """
    if analyte is None:
        return UNBOUNDED
    if not normalize_unit(unit):
        ranges = [get_plausible_range(analyte, known_unit) for known_unit in analyte.known_units]
        return min(low for low, _ in ranges), max(high for _, high in ranges)
    if (conversion := convert_unit(analyte.unit, unit, analyte)) is None:
        return (0.0, math.inf) if analyte.requires_qualifier else UNBOUNDED
    low, high = map(conversion.apply, analyte.range)
    return low - abs(low) * _ROUNDING_TOLERANCE, high + abs(high) * _ROUNDING_TOLERANCE


def is_plausible(analyte: Analyte | None, unit: str, value: float) -> bool:
    low, high = get_plausible_range(analyte, unit)
    return math.isfinite(value) and low <= value <= high


def find_candidate_units(analyte: Analyte | None, values: Iterable[float]) -> tuple[str, ...]:
    """Return the known units in which one patient's `values` are all plausible.

    Values that are impossible in every unit are no evidence, and are ignored.
    """
    known_units = analyte.known_units if analyte else ()
    fits = [{unit for unit in known_units if is_plausible(analyte, unit, v)} for v in set(values)]
    evidence = [units for units in fits if units]
    return tuple(unit for unit in known_units if evidence and all(unit in u for u in evidence))


def infer_cohort_unit(analyte: Analyte | None, center: float) -> str | None:
    """Return the unit of a cohort whose median or robust mean is `center`, if it is clear.

    Never use this on one patient's values: it would read an extreme value as a typical one.
    """
    candidates = find_candidate_units(analyte, [center])
    if len(candidates) == 1:
        return candidates[0]
    if not candidates or not analyte or not analyte.typical or center <= 0:
        return None
    distances = []
    for unit in candidates:
        if conversion := convert_unit(unit, analyte.unit, analyte):
            distances.append((abs(math.log(conversion.apply(center) / analyte.typical)), unit))
    (nearest, unit), (second_nearest, _) = sorted(distances)[:2]
    if second_nearest < _MIN_ALTERNATIVE_LOG_DISTANCE:
        return None
    return unit if nearest < min(_MAX_LOG_DISTANCE, second_nearest / 2) else None
