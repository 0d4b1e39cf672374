"""Text results that state a quantity."""

import re

_NEGATIVE_RESULTS = {"neg", "negative", "not detected", "undetectable"}
_COUNT_RANGE = re.compile(r"(\d{1,4}) ?- ?(\d{1,4})")
_MICROSCOPY_UNIT = re.compile(r"/ ?\[?[hl]pf\]?$", re.IGNORECASE)


def parse_text_quantity(text: str, unit: str | None) -> float | None:
    """Return 0 for a negative result, the midpoint of a count per microscope field, or None.

    A range in any other unit may be a reference range in the wrong column, so it is not read.
    """
    text = text.strip().removesuffix(".").lower()
    if text in _NEGATIVE_RESULTS:
        return 0.0
    if (match := _COUNT_RANGE.fullmatch(text)) and _MICROSCOPY_UNIT.search(unit or ""):
        return (int(match[1]) + int(match[2])) / 2
    return None
