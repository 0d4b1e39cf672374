"""The FHIR data types that are read."""

import re
from functools import cached_property, lru_cache
from typing import Annotated

import msgspec
from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from behrt import timestamps
from behrt.sources.fhir.elements import Element, Repeated
from behrt.sources.normalization.dates import get_partial_date_range
from behrt.terminology.analytes import find_analyte
from behrt.terminology.codes import is_billing_system, normalize_system
from behrt.terminology.icd10_who import WHO_SYSTEMS

MIMIC_BASE_URL = "http://mimic.mit.edu/fhir/mimic/"
_PREFERRED_SYSTEMS = (
    *("icd10cm", "icd10pcs", *sorted(WHO_SYSTEMS), "icd9cm", "icd9pcs"),
    *("loinc", "rxnorm", "snomed", "cpt"),
)
_GENERIC_LOINC_CODES = ("8716-3", "85353-1")
"""These mean "vital signs", and accompany the code of the measurement."""
_NULL_SYSTEMS = ("/v3-NullFlavor", "/data-absent-reason")
_MAX_CACHED_CONCEPT_BYTES = 1024
_MIDNIGHT = re.compile(r"T00:00:00(\.0+)?($|[Z+-])")


def get_resource_key(url: str) -> str:
    """Return `Type/id` for a relative, absolute or versioned URL. A URN or `#id` is unchanged."""
    return "/".join(url.partition("/_history/")[0].split("/")[-2:])


def _resolve_reference(url: str, info: ValidationInfo) -> str:
    """Return the key for `url`. `info.context` maps a Bundle's full URLs to resource keys."""
    return (info.context or {}).get(url) or get_resource_key(url)


def truncate_midnight(text: str) -> str:
    """Return only the date of a midnight timestamp, which is how EHRs write an unknown time."""
    return text[:10] if _MIDNIGHT.match(text, 10) else text


def parse_instant(text: object) -> int | None:
    """Return the earliest instant of `text`, or None if it is not a FHIR date or time."""
    if isinstance(text, str) and (day_range := get_partial_date_range(text)):
        text = day_range[0]
    try:
        return timestamps.to_earliest_instant(timestamps.parse_timestamp(text))
    except ValueError:
        return None


def is_earlier(first: str | None, second: str | None, min_days: float = 0) -> bool:
    """Return whether both times are valid and `first` is over `min_days` before `second`."""
    if not first or not second:
        return False
    start, end = parse_instant(first), parse_instant(second)
    return start is not None and end is not None and end - start > min_days * timestamps.DAY


Instant = Annotated[str, AfterValidator(truncate_midnight)]


class Reference(Element):
    unread_members = "type identifier"
    reference: Annotated[str, AfterValidator(_resolve_reference)] | None = None
    display: str | None = None


class Period(Element):
    start: str | None = None
    end: str | None = None


class EventPeriod(Element):
    start: Instant | None = None
    end: Instant | None = None


class Identifier(Element):
    unread_members = "use type period assigner"
    system: str = ""
    value: str | None = None


class Coding(Element):
    unread_members = "version userSelected"
    system: str | None = None
    code: str | None = None
    display: str | None = None


class CodeableConcept(Element):
    coding: Repeated[Coding] = ()
    text: str | None = None

    @cached_property
    def lowercase_codes(self) -> frozenset[str]:
        return frozenset((coding.code or "").strip().lower() for coding in self.coding)

    def has_code(self, *codes: str) -> bool:
        """Return whether any coding matches one of `codes`, which must be lowercase."""
        return not self.lowercase_codes.isdisjoint(codes)

    def select_codings(self) -> list[Coding]:
        """Return the most preferred coding, or else `text` as a local code.

        One concept can need several codes of a billing system, so all of those are returned.
        """
        codings = [
            coding
            for coding in self.coding
            if coding.code and not (coding.system or "").endswith(_NULL_SYSTEMS)
        ]
        if not codings:
            return [Coding(code=self.text)] if self.text else []
        if len(codings) == 1:
            return codings
        codings.sort(key=_rank_coding)
        system = normalize_system(codings[0].system or "")
        if not is_billing_system(codings[0].system):
            return codings[:1]
        codings_by_code = {
            coding.code: coding
            for coding in codings
            if normalize_system(coding.system or "") == system
        }
        return [*codings_by_code.values()]


def _reuse_concept(members: object) -> object:
    """Validate each distinct concept once: a record repeats a few codes thousands of times."""
    content = msgspec.json.encode(members)
    is_cacheable = isinstance(members, dict) and len(content) <= _MAX_CACHED_CONCEPT_BYTES
    return _parse_concept(content) if is_cacheable else members


@lru_cache(maxsize=1024)
def _parse_concept(content: bytes) -> CodeableConcept:
    return CodeableConcept.model_validate(msgspec.json.decode(content))


CachedConcept = Annotated[CodeableConcept, BeforeValidator(_reuse_concept)]


def _rank_coding(coding: Coding) -> tuple[bool, int, str, bool, str]:
    system, code = normalize_system(coding.system or ""), coding.code or ""
    is_generic = system == "loinc" and code in _GENERIC_LOINC_CODES
    is_analyte = system == "loinc" and find_analyte(f"loinc:{code}") is not None
    return is_generic, (*_PREFERRED_SYSTEMS, system).index(system), system, not is_analyte, code


class Quantity(Element):
    value: float | None = None
    comparator: str | None = None
    unit: str | None = None
    system: str | None = None
    code: str | None = None

    def get_unit(self) -> str | None:
        """Return the UCUM code. A code in another system says less than the display unit."""
        is_ucum = not self.system or "unitsofmeasure" in self.system
        return self.code or self.unit if is_ucum else self.unit or self.code

    def format_value(self) -> str:
        return "" if self.value is None else f"{self.value:g}"


class Range(Element):
    low: Quantity = Quantity()
    high: Quantity = Quantity()


class Ratio(Element):
    numerator: Quantity = Quantity()
    denominator: Quantity = Quantity()
