"""Results that are written as text: a bound, a number with a flag or a unit, or a word."""

import re
import unicodedata

from behrt.sources.normalization.rows import EventRow

_COMPARATORS = {"<": "<", "<=": "<=", "=<": "<=", "≤": "<=", "less than": "<", "=": None}
_COMPARATORS |= {">": ">", ">=": ">=", "=>": ">=", "≥": ">=", "greater than": ">"}
_COMPARATORS |= {"lt": "<", "gt": ">"}
_FLAG = r"[(\[]?(?:hh?|ll?|aa?|n|c|hi|lo|high|low|(?:ab)?normal|critical|[*!↑↓])[*!]*[)\]]?"
_LEADING_FLAG = r"(?:hh?|ll?|high|low) |[*↑↓] ?"
"""Narrower than `_FLAG`, because N1, C3 and L4 are text results."""
_REFERENCE_RANGE = r"[(\[](?:[<>]=?|[\d.,]+ ?-) ?[\d.,]+[)\]]"
_NUMERIC_RESULT = re.compile(
    rf"(?:{_LEADING_FLAG})?(?P<comparator>{'|'.join(_COMPARATORS)})? ?"
    r"(?P<number>[+-]?(?:\d+(?:[.,]\d+)*|[.,]\d+))"
    rf"(?: ?(?P<unit>%|[^\W\d_]\S*/\S+|mmhg|bpm|kg|°[cf]))??(?: ?{_FLAG}){{0,2}}"
    rf"(?: ?{_REFERENCE_RANGE})?",
    re.IGNORECASE,
)
_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2},(?!000)\d{3}")
_MAX_TEXT_LENGTH = 64


def read_text_result(event: EventRow) -> EventRow:
    """Move `event.text` to `value` and `comparator`, or else append it to `code`."""
    text = " ".join(unicodedata.normalize("NFKC", event.text or "").split())
    event = event._replace(text=None)
    if not text or event.value is not None or event.kind not in ("labs", "observations", "bmi"):
        return event
    match = _NUMERIC_RESULT.fullmatch(text.replace("\u2212", "-"))
    if match and (value := _parse_number(match["number"])) is not None:
        comparator = _COMPARATORS.get((match["comparator"] or "").lower())
        return event._replace(
            value=value, comparator=comparator or event.comparator, unit=match["unit"] or event.unit
        )
    code = event.code and f"{event.code}={text[:_MAX_TEXT_LENGTH]}"
    return event._replace(code=code, comparator=None)


def _parse_number(text: str) -> float | None:
    """Return None if a comma could be either a decimal mark or a thousands separator."""
    if _AMBIGUOUS_NUMBER.fullmatch(text):
        return None
    if _GROUPED_NUMBER.fullmatch(text):
        text = text.replace(",", "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None
