"""How the values of one code in one unit are converted to the unit that a model was trained on."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from behrt.terminology.analytes import Analyte
from behrt.terminology.conversion import UnitConverter
from behrt.terminology.plausibility import get_plausible_range, infer_cohort_unit
from behrt.terminology.units import IDENTITY, Conversion, normalize_unit

MAX_Z_SCORE = 4.0
"""The tokenizer clips asinh((value - center) / spread) to this magnitude."""
_UNITLESS_SPREADS = 10
"""How far from a scale's center a value with no unit may be, for a code of no known analyte."""


class Scale(NamedTuple):
    center: float
    spread: float


class ValueRule(NamedTuple):
    """A value is readable if exactly one of `conversions` puts it within the bounds."""

    unit: str
    """The unit of the converted value and of the bounds."""
    conversions: tuple[Conversion, ...]
    minimum: float = -math.inf
    maximum: float = math.inf
    training_range: tuple[float, float] | None = None
    """The plausible values that the model can distinguish. None if it has no scale for the code."""

    def convert_value(self, value: float) -> float | None:
        results = (conversion.apply(value) for conversion in self.conversions)
        plausible_results = [result for result in results if self.minimum <= result <= self.maximum]
        return plausible_results[0] if len(plausible_results) == 1 else None


def build_value_rule(
    converter: UnitConverter, key: str, unit: str, model_key: str, scales: Mapping[str, Scale]
) -> ValueRule:
    """Return the rule for `key` in `unit`, given the model's `scales` for `model_key`."""
    analyte = converter.find_analyte(model_key)
    if not scales:
        site_rule = converter.find_rule(key, unit)
        to_unit = site_rule.to_unit if site_rule else unit
        conversion = site_rule.conversion if site_rule else IDENTITY
        return ValueRule(to_unit, (conversion,), *get_plausible_range(analyte, to_unit))

    # Format 1 models may have several scales for one code, each trained on its own readings.
    stored_units = sorted(scales, key=lambda stored: (normalize_unit(stored) != unit, not stored))
    rules = []
    for stored_unit in stored_units:
        scale = scales[stored_unit]
        to_unit = normalize_unit(stored_unit) or infer_cohort_unit(analyte, scale.center) or ""
        minimum, maximum = get_plausible_range(analyte, to_unit)
        half_range = scale.spread * math.sinh(MAX_Z_SCORE)
        training_range = (
            max(minimum, scale.center - half_range),
            min(maximum, scale.center + half_range),
        )
        conversions: tuple[Conversion | None, ...]
        if unit or converter.find_rule(key, unit):
            conversions = (converter.find_conversion(key, unit, to_unit, model_key),)
        elif not normalize_unit(stored_unit):
            conversions = (IDENTITY,)
        elif not (conversions := _list_conversions(converter, key, to_unit, model_key, analyte)):
            conversions = (IDENTITY,) if len(scales) == 1 else ()
            minimum = max(minimum, scale.center - _UNITLESS_SPREADS * scale.spread)
            maximum = min(maximum, scale.center + _UNITLESS_SPREADS * scale.spread)
        distinct_conversions = tuple(dict.fromkeys(filter(None, conversions)))
        rules.append(ValueRule(stored_unit, distinct_conversions, minimum, maximum, training_range))
    return next((rule for rule in rules if rule.conversions), rules[0])


def _list_conversions(
    converter: UnitConverter, key: str, to_unit: str, model_key: str, analyte: Analyte | None
) -> tuple[Conversion, ...]:
    """Return the conversion to `to_unit` from each unit in which `analyte` is reported."""
    units = analyte.known_units if analyte else ()
    conversions = (converter.find_conversion(key, unit, to_unit, model_key) for unit in units)
    return tuple(filter(None, conversions))
