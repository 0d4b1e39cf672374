"""The translation of a source's word or code for a visit type."""

import re
from collections.abc import Mapping
from functools import lru_cache

from behrt.sources.normalization.errors import RowError
from behrt.sources.normalization.rows import VisitRow

# The abbreviations are those of HL7 v2 table 0004, HL7 v3 ActCode and OMOP's Visit vocabulary.
_SYNONYMS = {
    "inpatient": "i ip imp acute nonac ss erip inpt inpatienthospital admission hospitaladmission "
    "hospitalization hospitalisation emergencyroomandinpatient",
    "icu": "intensivecare intensivecareunit criticalcare inpatientcriticalcare itu micu sicu",
    "emergency": "e er ed emer obsenc observation emergencyroom emergencydepartment ae",
    "outpatient": "o op amb hh vr fld prenc outpt ambulatory clinic office outpatienthospital "
    "wellness urgentcare home homehealth virtual telehealth telemedicine telephone",
}
_TYPE_BY_SYNONYM = {
    synonym: visit_type
    for visit_type, synonyms in _SYNONYMS.items()
    for synonym in (visit_type, *synonyms.split())
}
_MAX_QUOTED_LENGTH = 40


def resolve_visit_type(visit: VisitRow, site_types: Mapping[str, str]) -> VisitRow:
    """Return `visit` with a standard type. `site_types` is the layout's `[values.type]`."""
    text = (visit.type or "").strip()
    visit_type = find_standard_type(site_types.get(text.lower(), text) or "inpatient")
    if visit_type is None:
        raise RowError(
            visit.origin,
            "type",
            f"Unknown visit type {text[:_MAX_QUOTED_LENGTH]!r}; map it to inpatient, icu, "
            "emergency or outpatient under [values.type] in the layout (--layout)",
        )
    return visit if visit_type == visit.type else visit._replace(type=visit_type)


@lru_cache(maxsize=256)
def find_standard_type(text: str) -> str | None:
    word = re.sub(r"[\W_]", "", text.lower())
    return _TYPE_BY_SYNONYM.get(re.sub(r"(visit|encounter|stay)$", "", word))
