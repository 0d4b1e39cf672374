"""Normalization of codes to canonical `system:code` keys, and of system names."""

import re
from functools import lru_cache

from behrt.terminology.icd10_who import (
    ICD10_GM,
    ICD10_WHO,
    WHO_SYSTEMS,
    find_who_system,
    normalize_who_code,
)

ICD10, ICD9, LOCAL = "icd10cm", "icd9cm", "local"
AMBIGUOUS_ICD = "icd?"
"""The placeholder system of a V or E code whose format is valid in both ICD revisions."""

CODE_PATTERNS = {
    ICD10: r"[A-Z][0-9A][0-9A-Z](\.?[0-9A-Z]{1,4})?\.?",
    ICD9: r"(([0-9]{3}|V[0-9]{2}|E[0-9]{3})\.?|[0-9]{1,2}\.)[0-9]{0,2}",
    "icd10pcs": "|".join(  # A digit is required, so that a seven-letter word does not match.
        ["[0-9][0-9A-HJ-NP-Z]{6}"]
        + [f"[BCDFGHX][A-HJ-NP-Z]{{{n}}}[0-9][0-9A-HJ-NP-Z]{{{5 - n}}}" for n in range(6)]
    ),
    "icd9pcs": r"([0-9]{2}\.?|[0-9]\.)[0-9]{0,2}",
    "loinc": r"[0-9]{1,7}-[0-9]",
    "snomed": r"[0-9]{6,18}",
    "rxnorm": r"[0-9]{1,7}",
    "cpt": r"[0-9]{4}[0-9A-Z]",
}
OMOP_VOCABULARIES = {
    "icd10cm": (ICD10, "diagnoses"),
    "icd10": (ICD10_WHO, "diagnoses"),
    "icd10gm": (ICD10_GM, "diagnoses"),
    "icd9cm": (ICD9, "diagnoses"),
    "icd10pcs": ("icd10pcs", "procedures"),
    "icd9proc": ("icd9pcs", "procedures"),
    "cpt4": ("cpt", "procedures"),
    "loinc": ("loinc", "labs"),
    "rxnorm": ("rxnorm", "medications"),
    "snomed": ("snomed", "observations"),
}
"""The system and default entry kind of each OMOP vocabulary. MEDS uses the same names."""
_CODE_REGEXES = {system: re.compile(pattern) for system, pattern in CODE_PATTERNS.items()}
_HYPHENS = str.maketrans(dict.fromkeys("\u2010\u2011\u2013\u2212", "-"))
_FORMATTED_CODE_REGEXES = {
    kind: re.compile(
        rf"(?:(?P<system>{system})[:| ] ?)?(?P<code>{code})(:? [-:(]? ?[A-Z]{{2}}[^=]*)?"
    )
    for kind, system, code in (
        ("diagnoses", r"ICD-?(9|10)(-?CM)?", r"[A-Z\d]\d\w{1,5}([.,]\d\w{0,3})?"),
        ("labs", "LOINC", r"\d{3,7}-\d"),
        ("observations", "LOINC", r"\d{3,7}-\d"),
    )
}
"""A standard code, with an optional system prefix and an optional trailing description."""
_DIGITS_BEFORE_DOT = {ICD9: 3, "icd9pcs": 2, ICD10: 0, "icd10pcs": 0}
_SYSTEM_BY_URI = {
    "hl7.org/fhir/sid/icd-10-cm": ICD10,
    "hl7.org/fhir/sid/icd-9-cm": ICD9,
    "www.cms.gov/medicare/coding/icd10": "icd10pcs",
    "www.cms.gov/medicare/coding/icd9": "icd9pcs",
    "snomed.info/sct": "snomed",
    "loinc.org": "loinc",
    "www.nlm.nih.gov/research/umls/rxnorm": "rxnorm",
    "www.ama-assn.org/go/cpt": "cpt",
    **{
        f"urn:oid:2.16.840.1.113883.6.{number}": system
        for number, system in zip(
            (90, 103, 4, 104, 1, 96, 88, 12),
            (ICD10, ICD9, "icd10pcs", "icd9pcs", "loinc", "snomed", "rxnorm", "cpt"),
            strict=True,
        )
    },
    **{
        f"mimic.mit.edu/fhir/mimic/codesystem/mimic-{name}": system
        for name, system in {
            "diagnosis-icd10": ICD10,
            "diagnosis-icd9": ICD9,
            "procedure-icd10": "icd10pcs",
            "procedure-icd9": "icd9pcs",
            "d-labitems": "mimic-lab",
            "medication-name": LOCAL,
        }.items()
    },
}
_SYSTEM_BY_NAME = {name: name for name in _CODE_REGEXES} | {
    "icd10": ICD10,
    "icd9": ICD9,
    "snomedct": "snomed",
}
# Sources often use one system name for ICD diagnoses and procedures; the entry kind disambiguates.
_SYSTEM_OVERRIDES = {("procedures", ICD9): "icd9pcs", ("procedures", ICD10): "icd10pcs"}
_DEFAULT_SYSTEMS = {
    "diagnoses": (ICD10, ICD9),
    "procedures": ("icd10pcs",),
    "labs": ("loinc",),
    "observations": ("loinc",),
}


@lru_cache(maxsize=2**16)
def make_code_key(kind: str, system: str | None, code: str) -> str:
    code = " ".join(code.split()).upper()
    system, code = _extract_standard_code(kind, system, code)
    if system:
        name = normalize_system(system)
        name = _SYSTEM_OVERRIDES.get((kind, name), name)
    else:
        matching_systems = [
            candidate
            for candidate in _DEFAULT_SYSTEMS.get(kind, ())
            if _CODE_REGEXES[candidate].fullmatch(code)
        ]
        if len(matching_systems) > 1:
            return f"{AMBIGUOUS_ICD}:{code.replace('.', '')}"
        name = matching_systems[0] if matching_systems else LOCAL
    if name in WHO_SYSTEMS:
        return f"{name}:{normalize_who_code(code)}"
    if name in _DIGITS_BEFORE_DOT:
        head, dot, tail = code.partition(".")
        # Restore the leading zeros that spreadsheets strip: 38.9 is 038.9, not 389.
        code = (head.zfill(_DIGITS_BEFORE_DOT[name]) if dot else head) + tail
    return f"{name}:{code if name in _CODE_REGEXES else code.casefold()}"


def _extract_standard_code(kind: str, system: str | None, text: str) -> tuple[str | None, str]:
    """Return the system and the code of a spelling such as ICD10:A41.9 or A41,9 - SEPSIS."""
    pattern = _FORMATTED_CODE_REGEXES.get(kind)
    if not pattern or not (match := pattern.fullmatch(text.translate(_HYPHENS))):
        return system, text
    named_system, code = system or match["system"], match["code"].replace(",", ".")
    if named_system:
        is_standard = normalize_system(named_system) in (ICD10, ICD9, "loinc", *WHO_SYSTEMS)
    else:
        # A separator is required, because "B12 deficiency" does not start with an ICD code.
        is_standard = not code.isalnum()
    return (named_system, code) if is_standard else (system, text)


@lru_cache(maxsize=2**10)
def normalize_system(system: str) -> str:
    name = system.strip().casefold()
    uri = re.sub(r"^https?://", "", name).rstrip("/")
    standard_system = _SYSTEM_BY_URI.get(uri) or _SYSTEM_BY_NAME.get(re.sub(r"[-_ ]", "", name))
    return standard_system or find_who_system(name) or uri.replace(":", "%3a")


def is_billing_system(system: str | None) -> bool:
    """Return whether the codes of `system` are assigned retrospectively, at the end of a visit."""
    return normalize_system(system or "") in (*_DIGITS_BEFORE_DOT, *WHO_SYSTEMS, "cpt")


def is_public_code(key: str) -> bool:
    """Return whether `key` has the format of a standard code, and so is not site-specific text."""
    system, _, code = key.partition(":")
    return system in _CODE_REGEXES and _CODE_REGEXES[system].fullmatch(code) is not None
