"""The resolution of an entry's system, code and unit to the term that a model reads."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

from behrt.terminology.analytes import Analyte, find_analyte, get_equivalent_keys
from behrt.terminology.catalog import Catalog
from behrt.terminology.codes import ICD10, LOCAL, make_code_key
from behrt.terminology.conversion import UnitConverter
from behrt.terminology.drugs import normalize_drug_name
from behrt.terminology.icd10_who import WHO_SYSTEMS, convert_who_to_cm
from behrt.terminology.text_results import parse_text_quantity
from behrt.terminology.units import IDENTITY, normalize_unit
from behrt.terminology.values import ValueRule, build_value_rule

ValueProblem = Literal["unknown_unit", "implausible_value", "text_value"]
_MEASUREMENT_KINDS = {"labs": ("labs", "observations"), "observations": ("observations", "labs")}


@dataclass(eq=False)
class Term:
    """What all entries with the same spelling have in common. Compared by identity, for speed."""

    entry_kind: str
    """The list of the visit that holds the entry."""
    kind: str
    """The kind that the model knows `key` under; a vital sign may be sent as a lab."""
    key: str
    unit: str = ""
    value_rule: ValueRule | None = None
    """None for an entry with no value."""
    problem: ValueProblem | None = None
    """Why the value cannot be read."""
    minimum: float = math.inf
    maximum: float = -math.inf
    """Values within these bounds need no call of `read_value`."""
    text_quantity: float | None = None
    """The value that a text result states, in the entry's unit."""

    def read_value(self, value: float) -> tuple["Term", float | None]:
        """Return `value` in `unit`, or a term that has a `problem` and no value."""
        assert self.value_rule
        converted = None if self.problem else self.value_rule.convert_value(value)
        return (self._unreadable_term, None) if converted is None else (self, converted)

    @cached_property
    def _unreadable_term(self) -> "Term":
        assert self.value_rule
        is_unit_known = len(self.value_rule.conversions) == 1
        problem: ValueProblem = "implausible_value" if is_unit_known else "unknown_unit"
        return self if self.problem else replace(self, problem=problem)


type ResolveTerm = Callable[[str, str | None, str, str | None, bool], Term]


@lru_cache(maxsize=8)
def get_term_resolver(catalog: Catalog) -> ResolveTerm:
    """Return a memoized function of (kind, system, code, unit, has_value)."""
    return lru_cache(maxsize=2**15)(_TermResolver(catalog).resolve_term)


class _TermResolver:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._trained_codes = catalog, catalog.trained_codes
        self._converter = UnitConverter(catalog.unit_rules)

    def resolve_term(
        self, entry_kind: str, system: str | None, code: str, unit: str | None, has_value: bool
    ) -> Term:
        key = self._make_key(entry_kind, system, code)
        if entry_kind == "diagnoses":
            diagnosis_key = self._resolve_diagnosis(key)
            return Term(entry_kind, entry_kind, diagnosis_key, minimum=-math.inf, maximum=math.inf)
        kind, model_key = self._find_trained_code(entry_kind, key) or (entry_kind, key)
        if kind == "medications" and not self._is_trained(kind, key):
            model_key = self._resolve_drug(key)
        problem: ValueProblem | None = None
        text_quantity = None
        if "=" in code and not self._is_trained(kind, model_key):
            # A text result, such as "hemolyzed", of a test that the model knows as a number.
            test_code, _, text = code.partition("=")
            test_key = self._make_key(entry_kind, system, test_code)
            test = self._find_trained_code(entry_kind, test_key)
            if test and self._trained_codes[test[0]][test[1]]:
                (kind, model_key), key = test, test_key
                text_quantity = None if has_value else parse_text_quantity(text, unit)
                problem = "text_value" if text_quantity is None else None
        if not (has_value or problem) and text_quantity is None:
            return Term(entry_kind, kind, model_key)

        scales = self._trained_codes.get(kind, {}).get(model_key, {})
        rule = build_value_rule(self._converter, key, normalize_unit(unit), model_key, scales)
        term = Term(
            entry_kind, kind, model_key, rule.unit, rule, problem, text_quantity=text_quantity
        )
        if rule.conversions == (IDENTITY,) and not problem:
            term.minimum, term.maximum = rule.minimum, rule.maximum
        return term

    def _make_key(self, kind: str, system: str | None, code: str) -> str:
        key = make_code_key(kind, system, code)
        return self._catalog.aliases.get(key, key)

    def _is_trained(self, kind: str, key: str) -> bool:
        return key in self._trained_codes.get(kind, ())

    def _resolve_diagnosis(self, key: str) -> str:
        """Choose an ambiguous code's ICD revision, and translate WHO ICD-10 to ICD-10-CM."""
        key = self._catalog.resolve_icd_revision(key)
        system, _, code = key.partition(":")
        if system in WHO_SYSTEMS:
            cm_code = convert_who_to_cm(code, self._is_cm_code, system)
            return f"{ICD10}:{cm_code or code[:3]}"
        # A category that ICD-10-CM lacks, such as I64, can only be WHO's.
        if system == ICD10 and not (
            self._is_cm_code(code[:3]) or self._is_trained("diagnoses", key)
        ):
            return f"{ICD10}:{convert_who_to_cm(code, self._is_cm_code) or code}"
        return key

    def _is_cm_code(self, code: str) -> bool:
        return f"{ICD10}:{code}" in self._catalog

    def _resolve_drug(self, key: str) -> str:
        """Return the key of a drug name without its dose, form or salt, as the model spells it."""
        key = _normalize_drug_key(key)
        return key if self._is_trained("medications", key) else self._trained_drugs.get(key, key)

    def _find_trained_code(self, entry_kind: str, key: str) -> tuple[str, str] | None:
        """Return the kind and key under which the model knows this code or its measurement."""
        kinds = _MEASUREMENT_KINDS.get(entry_kind, (entry_kind,))
        for kind in kinds:
            if self._is_trained(kind, key):
                return kind, key
        if entry_kind not in _MEASUREMENT_KINDS or not key.startswith("loinc:"):
            return None
        for equivalent_key in get_equivalent_keys(key):
            for kind in kinds:
                if self._is_trained(kind, equivalent_key):
                    return kind, equivalent_key
        analyte = find_analyte(key)
        is_generic = analyte is not None and key.removeprefix("loinc:") in analyte.loinc
        return self._trained_local_measurements.get(analyte) if is_generic else None

    @cached_property
    def _trained_drugs(self) -> dict[str, str]:
        """The most frequent trained key for each normalized drug key."""
        keys = reversed([*self._trained_codes.get("medications", ())])
        return {_normalize_drug_key(key): key for key in keys}

    @cached_property
    def _trained_local_measurements(self) -> dict[Analyte | None, tuple[str, str]]:
        """The most frequent trained code outside LOINC for each analyte, such as `heart_rate`."""
        return {
            find_analyte(key): (kind, key)
            for kind in _MEASUREMENT_KINDS
            for key in reversed([*self._trained_codes.get(kind, ())])
            if not key.startswith("loinc:")
        }


def _normalize_drug_key(key: str) -> str:
    system, _, name = key.partition(":")
    return f"{LOCAL}:{normalize_drug_name(name)}" if system == LOCAL else key
