"""Parsing of MEDS codes. The standard defines only birth and death; the rest is convention.

The conventions are those of the MIMIC_IV_MEDS, OMOP_MEDS and meds_etl converters.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from behrt.sources.tabular.mimic import (
    CLINIC_MEASUREMENT_PATTERN,
    MIMIC_LAB_SYSTEM,
    PLANNED_ADMISSION_TYPES,
)
from behrt.sources.tabular.omop.concepts import PLACE_OF_SERVICE_VOCABULARIES, find_visit_type
from behrt.terminology.codes import OMOP_VOCABULARIES, is_billing_system

VISIT_ROLES = ("start", "end", "visit", "transfer", "disposition")


class ParsedCode(NamedTuple):
    role: str | None
    """event, birth, death, sex, clinic or one of `VISIT_ROLES`; None for a code that is skipped."""
    kind: str | None = None
    system: str | None = None
    name: str | None = None
    code_unit: str | None = None
    is_billing: bool = False
    visit_type: str | None = None
    flag: str | None = None
    """planned for an admission; died or alive for a discharge."""


class CodeContext(NamedTuple):
    """What the data set and its layout say about how to read a code."""

    site_kinds: Mapping[str, str]
    site_types: Mapping[str, str]
    is_mimic: bool


_LIFE_EVENTS = {"MEDS_BIRTH": "birth", "SNOMED/184099003": "birth"}
_LIFE_EVENTS |= {"MEDS_DEATH": "death", "SNOMED/419620001": "death"}
_VISIT_EVENTS = {
    "HOSPITAL_ADMISSION": ("start", "inpatient"),
    "HOSPITAL_DISCHARGE": ("end", "inpatient"),
    "ICU_ADMISSION": ("start", "icu"),
    "ICU_DISCHARGE": ("end", "icu"),
    "ED_REGISTRATION": ("start", "emergency"),
    "ED_OUT": ("end", "emergency"),
    "MIMIC_IV_ADMISSION": ("visit", "inpatient"),
    "MIMIC_IV_DISCHARGE_LOCATION": ("disposition", "inpatient"),
}
_FAMILY_SYNONYMS = {
    "ADMISSION": "HOSPITAL_ADMISSION",
    "DISCHARGE": "HOSPITAL_DISCHARGE",
    "UNIT_ADMISSION": "ICU_ADMISSION",
    "UNIT_DISCHARGE": "ICU_DISCHARGE",
}
_REDUNDANT_PREFIX = re.compile(r"(?i)^(DEMO(GRAPHICS?)?//(?=(SEX|GENDER)/)|VISIT//(?=VISIT/))")
_KINDS = {"diagnosis": "diagnoses", "procedure": "procedures", "hcpcs": "procedures", "lab": "labs"}
_KINDS |= dict.fromkeys(("medication", "infusion_start", "mimic_iv_drug"), "medications")
_SKIPPED_CODE_PATTERN = re.compile(
    r"INFUSION_END|PROCEDURE//END|LAB//SPECIMEN_COLLECTED//"
    r"|MEDICATION//(STOP//|.*//(NOT |HOLD|STOPPED|REMOVED|DELAYED[^/]*NOT))"
)
_ICU_NAME_PATTERN = re.compile(r"Intensive Care|\b\w*ICU\b|\bCCU\b")


def parse_meds_code(
    code: str, description: str | None, parents: Sequence[str], context: CodeContext
) -> ParsedCode:
    code = _REDUNDANT_PREFIX.sub("", code)
    prefix, *segments = code.split("//") if "//" in code else code.split("/", 1)
    family, detail = prefix.upper(), segments[0] if segments else ""
    if role := _LIFE_EVENTS.get(family) or _LIFE_EVENTS.get(code.upper()):
        return ParsedCode(role)
    if family in ("GENDER", "SEX", "MIMIC_IV_GENDER"):
        sex = {"f": "female", "m": "male"}.get(detail[:1].lower(), "unknown")
        return ParsedCode("sex", name=sex)
    measurement = code.removeprefix("MIMIC_IV_OMR/")
    if (context.is_mimic or measurement != code) and CLINIC_MEASUREMENT_PATTERN.match(measurement):
        return ParsedCode("clinic", name=measurement)
    if family in _VISIT_EVENTS:
        return _parse_visit_event(family, detail)
    if family in ("TRANSFER_TO", "MIMIC_IV_TRANSFER") and segments:
        return _parse_transfer(family, segments)
    if visit := _parse_visit(prefix, segments, description, context.site_types):
        return visit
    if family in _FAMILY_SYNONYMS and prefix.lower() not in context.site_kinds:
        return _parse_visit_event(_FAMILY_SYNONYMS[family], detail)
    if family == "VISIT_DETAIL" and len(segments) > 1:
        visit = _parse_visit(detail, segments[1:], description, context.site_types)
        return visit if visit and visit.visit_type == "icu" else ParsedCode(None)
    if _SKIPPED_CODE_PATTERN.match(code.upper()):
        return ParsedCode(None)
    return _parse_clinical_event(code, prefix, segments, parents, context)


def _parse_visit_event(family: str, detail: str) -> ParsedCode:
    role, visit_type = _VISIT_EVENTS[family]
    event = ParsedCode(role, visit_type=visit_type)
    if visit_type != "inpatient" or detail.upper() in ("", "UNK"):
        return event
    if role in ("start", "visit"):
        flag = "planned" if detail.upper() in PLANNED_ADMISSION_TYPES else None
        return event._replace(kind="observations", name=f"admission_type:{detail}", flag=flag)
    if detail.upper() in ("DIED", "EXPIRED", "DEAD"):
        return event._replace(flag="died")
    return event._replace(kind="observations", name=f"discharged_to:{detail}", flag="alive")


def _parse_transfer(family: str, segments: Sequence[str]) -> ParsedCode:
    event_type, care_unit = segments[0].upper(), segments[-1]
    if event_type in ("ED", "EMERGENCY DEPARTMENT"):
        return ParsedCode("transfer", visit_type="emergency")
    if event_type == "DISCHARGE":
        return ParsedCode("transfer")
    # meds_etl has no events for ICU stays other than these.
    is_icu = family == "MIMIC_IV_TRANSFER" and _ICU_NAME_PATTERN.search(care_unit)
    name = f"care_unit:{care_unit}"
    return ParsedCode("transfer", "observations", name=name, visit_type="icu" if is_icu else None)


def _parse_visit(
    vocabulary: str, segments: Sequence[str], description: str | None, site_types: Mapping[str, str]
) -> ParsedCode | None:
    """Parse an OMOP visit concept, or a code that the layout names as a visit type."""
    detail = segments[0] if segments else ""
    code = f"{vocabulary}/{detail}" if detail else vocabulary
    visit_type = site_types.get(code.lower())
    if not visit_type and vocabulary.lower() not in ("visit", *PLACE_OF_SERVICE_VOCABULARIES):
        return None
    visit_type = visit_type or site_types.get(detail.lower())
    visit_type = visit_type or find_visit_type(vocabulary, detail, description or detail)
    role = segments[-1] if segments and segments[-1] in ("start", "end") else "visit"
    # An unknown type is passed on as written, so that the error can name it.
    return ParsedCode(role, visit_type=visit_type or detail or code)


def _parse_clinical_event(
    code: str, prefix: str, segments: Sequence[str], parents: Sequence[str], context: CodeContext
) -> ParsedCode:
    family = prefix.upper()
    kind = context.site_kinds.get(prefix.lower()) or _KINDS.get(prefix.lower())
    if family == "LAB" and len(segments) > 1 and segments[0].upper() == "RESULT":
        segments = segments[1:]
    detail = segments[0] if segments else ""
    if family == "MIMIC_IV_LABITEM":
        return ParsedCode("event", "labs", MIMIC_LAB_SYSTEM, detail)
    if family in ("DIAGNOSIS", "PROCEDURE") and len(segments) == 3 and detail.upper() == "ICD":
        return ParsedCode("event", kind, f"icd{segments[1]}", segments[2], is_billing=True)
    if kind and len(segments) > 1 and detail.lower() in OMOP_VOCABULARIES:
        # In LAB//LOINC//2160-0//mg/dL, the first segment is the vocabulary and not the item.
        code, segments = f"{detail}/{segments[1]}", segments[1:]
    elif not segments and code.partition(":")[0].lower() in OMOP_VOCABULARIES:
        code = code.replace(":", "/", 1)
    unit = "//".join(segments[1:]) if family == "LAB" and len(segments) > 1 else None
    code_unit = "" if unit == "UNK" else unit
    # MIMIC codes are not mapped to parents, so they match a model trained on its tables.
    uses_parent = len(parents) == 1 and not context.is_mimic
    for candidate_code in (code, *parents) if uses_parent else (code,):
        vocabulary, _, name = candidate_code.partition("/")
        name = name.strip("/").removesuffix("//start")
        if vocabulary.lower() in OMOP_VOCABULARIES and name:
            if name.endswith("//end"):
                return ParsedCode(None)
            system, default_kind = OMOP_VOCABULARIES[vocabulary.lower()]
            is_billing = is_billing_system(system)
            return ParsedCode("event", kind or default_kind, system, name, code_unit, is_billing)
    if unit is not None:
        lab_system = MIMIC_LAB_SYSTEM if context.is_mimic else None
        return ParsedCode("event", kind, lab_system, detail, code_unit)
    if kind and segments:
        name = segments[1] if detail.upper() == "START" and len(segments) > 1 else detail
        if family not in ("MEDICATION", "PROCEDURE", "HCPCS", "INFUSION_START"):
            name = "//".join(segments)
        is_billing = kind == "diagnoses" or family == "HCPCS"
        return ParsedCode("event", kind, name=name, is_billing=is_billing)
    return ParsedCode("event", kind or "observations", name=code, is_billing=family == "DRG")
