"""The standard concepts that are known without a concept table."""

SEXES = {"8507": "male", "8532": "female"}
DIED, STILL_PATIENT, BMI = "4216643", "32220", "3038553"
PRIMARY_DIAGNOSES = ("32901", "32902", "32903")
ADMITTING_DIAGNOSES = ("32890", "32901")
COMPARATORS = {"4171756": "<", "4171754": "<=", "4172704": ">", "4171755": ">="}
FIRST_LOCAL_ID = 2_000_000_000

_VISIT_IDS = {
    "inpatient": "9201 262 8717 8892 8913 8920 8971 32254 32760 581383 581384 38004270 38004274 "
    "38004275 38004276 38004277 38004278 38004279 38004280 38004281 38004282 38004283 38004284 "
    "38004285 38004286 38004287 38004288 38004290 38004291 38004515",
    "icu": "32037 581379 581382 4148981 40481392 4305366 4149943 763903",
    "emergency": "9203 8870 581381 581385",
    # Care at home or in a nursing facility is no hospital stay, so it is also outpatient.
    "outpatient": "9202 5083 8536 8546 8676 8716 8756 8761 8782 8809 8827 8863 8883 8940 8949 8966 "
    "8668 8850 32036 32693 32759 "
    "581380 581458 581475 581476 581477 581478 581479 722455 38004207 42898160",
}
_VISIT_CODES = {
    "inpatient": "Visit/IP, Visit/ERIP, POS/21, POS/51, POS/61",
    "icu": "Visit/OMOP4822460",
    "emergency": "Visit/ER, POS/23",
    "outpatient": "Visit/OP, Visit/LTCP, Visit/HE, Visit/OMOP4822457, Visit/OMOP4822458, "
    "Visit/OMOP4822459, Visit/OMOP4822461, Visit/OMOP4822462",
}
_TYPE_BY_CODE = {
    code.lower(): visit_type
    for visit_type, codes in _VISIT_CODES.items()
    for code in codes.split(", ")
}
_TYPE_BY_NAME_PART = {
    "outpatient": "outpatient",
    "intensive care": "icu",
    "inpatient critical care": "icu",
    "inpatient": "inpatient",
    "emergency room": "emergency",
    "observation room": "emergency",
    **dict.fromkeys(
        ("ambula", "clinic", "office", "home", "tele", "laboratory", "pharmacy", "nursing"),
        "outpatient",
    ),
}
"""The first part that a concept's name contains decides its type."""

VISIT_TYPES = {
    concept_id: visit_type for visit_type, ids in _VISIT_IDS.items() for concept_id in ids.split()
}
PLACE_OF_SERVICE_VOCABULARIES = ("cms place of service", "place of service")


def find_visit_type(vocabulary: str, code: str, name: str | None) -> str | None:
    """Return the type of a concept of the Visit domain, by its code or else its name."""
    is_place_of_service = vocabulary.lower() in PLACE_OF_SERVICE_VOCABULARIES
    key = f"{'pos' if is_place_of_service else vocabulary}/{code}".lower()
    if key in _TYPE_BY_CODE:
        return _TYPE_BY_CODE[key]
    # Code 99 is "other", and no remaining two-digit place of service is a hospital bed.
    if is_place_of_service and code.isdecimal() and len(code) <= 2 and code != "99":
        return "outpatient"
    lowercase_name = (name or "").lower()
    visit_types = (value for part, value in _TYPE_BY_NAME_PART.items() if part in lowercase_name)
    return next(visit_types, None)
