"""Locale-dependent number formats."""

import polars as pl

from behrt.sources.layout import DecimalMark

GROUP_MARKS: dict[DecimalMark, str] = {".": ",", ",": "."}
DECIMAL_MARK_PATTERNS: dict[DecimalMark, str] = {
    mark: rf"^[+-]?((\d*[{mark}](\d{{1,2}}|\d{{4,}})|(0?|\d{{4,}})[{mark}]\d+)([eE].*)?"
    rf"|\d[{mark}]\d+[eE][+-]?\d+"
    rf"|[\d{group_mark}]+[{group_mark}]\d{{3}}[{mark}]\d+|\d+([{group_mark}]\d{{3}}){{2,}})$"
    for mark, group_mark in GROUP_MARKS.items()
}
"""Match the numbers whose decimal mark is certain: one before three digits could group them."""
QUALIFIED_NUMBER = (
    r"^(?<prefix>[<>=\u2264\u2265\s]*)(?<number>[+-]?[\d.,]*\d(?:[eE][+-]?\d+)?)"
    r"(?<suffix>\s*(?:[(\[*!%\p{L}].*)?)$"
)
"""Matches a number with any comparator before it, and any flag or unit after it."""


def normalize_digits(text: pl.Expr) -> pl.Expr:
    return text.str.normalize("NFKC").str.replace("\u2212", "-", literal=True)


def extract_number(text: pl.Expr) -> pl.Expr:
    """Return the number in `text`, without a comparator, a flag or spaces that group digits."""
    return text.str.replace_all(r"['\u2019\s](\d{3})", "$1").str.extract(QUALIFIED_NUMBER, 2)


def convert_to_decimal_point(text: pl.Expr, decimal_mark: DecimalMark) -> pl.Expr:
    """Remove digit grouping and write `decimal_mark` as a point. Null if another mark remains."""
    group_mark = GROUP_MARKS[decimal_mark]
    grouping = rf"[{group_mark}'\u2019\s]"
    is_grouped = text.str.contains(
        rf"^[+-]?[1-9]\d{{0,2}}({grouping}\d{{3}})+([{decimal_mark}]\d*)?$"
    )
    text = pl.when(is_grouped).then(text.str.replace_all(grouping, "")).otherwise(text)
    has_group_mark = text.str.contains(group_mark, literal=True)
    return pl.when(~has_group_mark).then(text.str.replace(",", ".", literal=True))
