"""Convert values between units, by the site's unit map, by dimension and by analyte."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from behrt.terminology.analytes import Analyte, find_analyte
from behrt.terminology.unit_map import UnitRule
from behrt.terminology.units import IDENTITY, Conversion, Unit, normalize_unit, parse_unit

MAX_CACHED_CONVERSIONS = 2**14
_MOLAR_UNIT = "mmol/L"


class UnitConverter:
    """Finds conversions for `system:code` keys. `find_conversion` is memoized."""

    def __init__(
        self, rules: Iterable[UnitRule] = (), descriptions: Mapping[str, str] | None = None
    ) -> None:
        """Later `rules` override earlier ones. `descriptions` identify local keys' analytes."""
        self.rules = tuple(rules)
        self._descriptions = descriptions or {}
        self._rules_by_key: dict[str, list[UnitRule]] = {}
        for rule in reversed(self.rules):
            self._rules_by_key.setdefault(rule.key, []).append(rule)
        self.find_conversion = lru_cache(maxsize=MAX_CACHED_CONVERSIONS)(self._find_conversion)

    def __reduce__(self) -> tuple[object, ...]:
        return UnitConverter, (self.rules, self._descriptions)

    def find_analyte(self, key: str) -> Analyte | None:
        return find_analyte(key, self._descriptions.get(key, ""))

    def find_rule(self, key: str, unit: str) -> UnitRule | None:
        """Return the site's rule for `key` in any spelling of `unit`."""
        rules = self._rules_by_key.get(key, ())
        return next((rule for rule in rules if convert_unit(unit, rule.unit) == IDENTITY), None)

    def _find_conversion(
        self, key: str, unit: str, to_unit: str, to_key: str | None = None
    ) -> Conversion | None:
        """Return the conversion of `key` from `unit` to `to_unit`, or None if none is certain.

        `to_key` is one of `get_equivalent_keys(key)`, if the value is to be read under that code.
        """
        analyte = self.find_analyte(key)
        to_analyte = self.find_analyte(to_key) if to_key else analyte

        def convert_to_target(source_unit: str) -> Conversion | None:
            if to_analyte is analyte:
                return convert_unit(source_unit, to_unit, analyte)
            if not analyte or not to_analyte or analyte.same_substance != to_analyte.name:
                return None
            return _chain(
                convert_unit(source_unit, _MOLAR_UNIT, analyte),
                convert_unit(_MOLAR_UNIT, to_unit, to_analyte),
            )

        if rule := self.find_rule(key, unit):
            conversion = _chain(rule.conversion, convert_to_target(rule.to_unit))
            # A model trained before the rule existed may know only the rule's source unit.
            if conversion is None and convert_unit(unit, to_unit) == IDENTITY:
                return IDENTITY
            return conversion
        chained = (
            _chain(convert_unit(unit, rule.unit), rule.conversion, convert_to_target(rule.to_unit))
            for rule in self._rules_by_key.get(key, ())
        )
        return convert_to_target(unit) or next(filter(None, chained), None)


@lru_cache(maxsize=MAX_CACHED_CONVERSIONS)
def convert_unit(unit: str, to_unit: str, analyte: Analyte | None = None) -> Conversion | None:
    """Return the standard conversion, or None. Only `analyte` links different dimensions."""
    if normalize_unit(unit) == normalize_unit(to_unit):
        return IDENTITY
    pairs = [(source, target) for source in parse_unit(unit) for target in parse_unit(to_unit)]
    for source, target in pairs:
        if source.dimension == target.dimension:
            conversion = _chain(source.to_base, target.to_base.invert())
            is_ambiguous = analyte and analyte.requires_qualifier and not source.qualifiers
            return None if is_ambiguous and conversion != IDENTITY else conversion
    if analyte:
        for source, target in pairs:
            from_source, from_target = (_convert_to_reference(u, analyte) for u in (source, target))
            if from_source and from_target:
                return _chain(from_source, from_target.invert())
    return None


def _convert_to_reference(unit: Unit, analyte: Analyte) -> Conversion | None:
    """Return the conversion from `unit` to `analyte.unit`."""
    source = _reduce_to_moles(unit, analyte)
    for name, numbers in {analyte.unit: [1.0], **analyte.conversions}.items():
        target = _reduce_to_moles(parse_unit(name)[0], analyte)
        if source.dimension == target.dimension:
            return source.to_base.chain(target.to_base.invert()).chain(Conversion(*numbers))
    return None


def _reduce_to_moles(unit: Unit, analyte: Analyte) -> Unit:
    """Express a mass or equivalents in the numerator as moles, where `analyte` allows it."""
    per_mole = {"mass": analyte.molar_mass, "equivalents": analyte.valence}
    if not (divisor := per_mole.get(".".join(unit.numerator))):
        return unit
    return unit._replace(numerator=("amount",), to_base=Conversion(unit.to_base.factor / divisor))


def _chain(*steps: Conversion | None) -> Conversion | None:
    """Compose `steps`, rounded so that equal units give exactly IDENTITY; None if any is None."""
    result = IDENTITY
    for step in steps:
        if step is None:
            return None
        result = result.chain(step)
    return Conversion(float(f"{result.factor:.11g}"), round(result.offset, 9))
