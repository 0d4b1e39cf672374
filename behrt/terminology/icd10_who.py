"""WHO ICD-10 and its national modifications, and their equivalents in ICD-10-CM."""

import re
from collections.abc import Callable

from behrt.terminology.tables import load_table

ICD10_WHO, ICD10_GM, ICD10_AM, ICD10_CA = "icd10who", "icd10gm", "icd10am", "icd10ca"
WHO_SYSTEMS = (ICD10_WHO, ICD10_GM, ICD10_AM, ICD10_CA)

_CATEGORY_LENGTH, _SUBCATEGORY_LENGTH = 3, 4
_CODE = r"[A-Z]\d[\dA-Z](?:\.?\d[\dA-Z]{0,3}|\.[A-W][\dA-Z]{0,3})?"
_SUFFIX = r"(?:\.?X|[.-]{0,3}) ?[†‡+*!#]?"
# German outpatient claims append the certainty and the side. G is confirmed and Z is a past
# condition; V (suspected) and A (excluded) do not match, so they never read as the disease.
_CODE_FIELD = re.compile(rf"[†+*]?({_CODE}){_SUFFIX}(?: ?[GZLRB]){{0,2}}(?:[ ,]*{_CODE}{_SUFFIX})?")
_WHO_FIFTH_CHARACTER = re.compile(r"(B18|I70|J96|[MSTV-Y]\d\d)\d\d")


def find_who_system(system: str) -> str | None:
    """Return the member of WHO_SYSTEMS that a FHIR URI, an OID or a name denotes.

    The bare name "ICD10" is not matched, because US exports use it for ICD-10-CM.
    """
    address = re.sub(r"^(https?://|urn:oid:)|\|.*|/+$", "", system.strip().casefold())
    spellings = {address, re.sub(r"[-_ ]", "", address)}
    systems = load_table("icd10_who")["systems"]
    return next((name for name in WHO_SYSTEMS if spellings & {name, *systems[name]}), None)


def normalize_who_code(code: str) -> str:
    """Return `code` upper-case, without its dot, filler, or dagger, asterisk and "!" marks.

    A dagger and asterisk pair gives its first code. Text that is no code is only upper-cased.
    """
    text = " ".join(code.upper().split())
    match = _CODE_FIELD.fullmatch(text)
    return match[1].replace(".", "") if match else text


def convert_who_to_cm(
    code: str, is_cm_code: Callable[[str], bool], system: str = ICD10_WHO
) -> str | None:
    """Return the ICD-10-CM code that means the same as `code` or includes it, or None.

    `is_cm_code` takes a category or subcategory without its dot, and the result has none either.
    """
    code = normalize_who_code(code)
    if not re.fullmatch(_CODE, code) or (system == ICD10_GM and code.endswith(("V", "A"))):
        return None
    # US senders often label ICD-10-CM with WHO's URI. A code that WHO cannot have is one of theirs.
    is_too_long = len(code) > _SUBCATEGORY_LENGTH and not _WHO_FIFTH_CHARACTER.fullmatch(code)
    if system == ICD10_WHO and is_too_long and is_cm_code(code):
        return code

    table = load_table("icd10_who")
    listed = (
        differences[prefix]
        for differences in (table.get(system, {}), table["differences"])
        for prefix in _list_prefixes(code)
        if prefix in differences
    )
    # Characters past the fourth are national, and mean something else in ICD-10-CM. So does the
    # fourth character of an external cause, which WHO uses for the place of occurrence.
    is_external_cause = "V" <= code < "Y35"
    default = code[: _CATEGORY_LENGTH if is_external_cause else _SUBCATEGORY_LENGTH]
    return next(filter(is_cm_code, _list_prefixes(next(listed, default))), None)


def _list_prefixes(code: str) -> list[str]:
    return [code[:length] for length in range(len(code), _CATEGORY_LENGTH - 1, -1)]
