"""Parse UCUM codes and everyday unit spellings into a dimension and a scale.

Factors come from unit_terms.toml, which is resolved through UCUM ahead of time, so no unit library
is imported here. Unlike in UCUM, dimensions never cancel: mg/g, mmol/mol and % are all different.
"""

import re
import unicodedata
from functools import cache, lru_cache
from typing import NamedTuple

from behrt.terminology.tables import load_table

MAX_UNIT_LENGTH = 64
_MAX_FACTOR = 1e30

_SUPERSCRIPTS = re.compile("[⁻⁰¹²³⁴-⁹]+")
_SYMBOLS = str.maketrans(
    {
        "\N{GREEK SMALL LETTER MU}": "u",
        "\N{MULTIPLICATION SIGN}": "x",
        "\N{MIDDLE DOT}": ".",
        "\N{MINUS SIGN}": "-",
    }
)
_QUALIFIERS = {
    "feu": re.compile(r"[({]?feu[)}]?"),
    "ddu": re.compile(r"[({]?d-?du[)}]?"),
    "per_1.73_m2": re.compile(r"(/|per)[({]?1[.,]73[_.*]?(m[\^*]?2|sq\.?m\.?|m)?[)}]?"),
}
_ANNOTATION = re.compile(r"\{([^{}]*)\}")
# UCUM ignores annotations, but senders also use them for multipliers, logarithms and nitrogen.
_SIGNIFICANT_ANNOTATION = re.compile(r"x?\d|log|thou|mil|cop|[nk]$")
_DIVISION = re.compile(r"/|per(?!cent|mille)")
_POWER_OF_TEN = (
    r"(?:10(?:\*\*|[*^]|exp|e|(?=\(|(?:3|6|9|12)(?!\d)))|1?e)\(?(?P<power>[+-]?\d\d?)\)?"
)
_NUMBER = r"(?P<number>\d+(?:\.\d+)?)"
_EXPONENT = r"(?:(?:\^|\*\*?)?(?P<exponent>-?[1-5])(?![\d^*]))?"


class Conversion(NamedTuple):
    """The linear function `value * factor + offset`."""

    factor: float = 1.0
    offset: float = 0.0

    def apply(self, value: float) -> float:
        return value * self.factor + self.offset

    def chain(self, following: "Conversion") -> "Conversion":
        """Return the conversion that applies this one and then `following`."""
        return Conversion(self.factor * following.factor, following.apply(self.offset))

    def invert(self) -> "Conversion":
        return Conversion(1 / self.factor, -self.offset / self.factor)


IDENTITY = Conversion()


class Unit(NamedTuple):
    numerator: tuple[str, ...]
    denominator: tuple[str, ...] = ()
    qualifiers: tuple[str, ...] = ()
    to_base: Conversion = IDENTITY

    @property
    def dimension(self) -> tuple[tuple[str, ...], ...]:
        return self.numerator, self.denominator, self.qualifiers


class _Term(NamedTuple):
    dimension: str | None
    to_base: Conversion = IDENTITY


@lru_cache(maxsize=2**12)
def normalize_unit(unit: str | None) -> str:
    """Return `unit` case-folded and without spaces, or "" if it is missing or a placeholder.

    A unit as stored in a format 1 bundle normalizes to the same text as its original spelling.
    """
    text = _SUPERSCRIPTS.sub(r"^\g<0>", unit or "").replace("º", "°").replace("˚", "°")
    text = "".join(unicodedata.normalize("NFKC", text).split()).casefold().translate(_SYMBOLS)
    text = text.removesuffix(".")
    return "" if text in load_table("unit_spellings")["missing"] else text


@lru_cache(maxsize=2**12)
def parse_unit(unit: str) -> tuple[Unit, ...]:
    """Return the possible meanings of `unit`: none if it is missing or not recognized."""
    text = normalize_unit(unit).removesuffix("(calc)")
    if not text or len(text) > MAX_UNIT_LENGTH:
        return ()
    qualifiers = tuple(name for name, pattern in _QUALIFIERS.items() if pattern.search(text))
    for name in qualifiers:
        text = _QUALIFIERS[name].sub("", text)
    text = _ANNOTATION.sub(
        lambda match: match[1] if _SIGNIFICANT_ANNOTATION.match(match[1]) else "", text
    )
    expressions = load_table("unit_spellings")["units"].get(text, [text])
    meanings = (_parse_expression(expression.casefold()) for expression in expressions)
    return tuple(meaning._replace(qualifiers=qualifiers) for meaning in meanings if meaning)


def _parse_expression(text: str) -> Unit | None:
    terms, pattern = _load_terms()
    if (term := terms.get(text)) and term.dimension:
        return Unit((term.dimension,), to_base=term.to_base)

    factor = 1.0
    numerator: list[str] = []
    denominator: list[str] = []
    for part_index, part in enumerate(_DIVISION.split(text)):
        is_grouped = part.startswith("(") and part.endswith(")")
        powers = _scan_product(part[1:-1] if is_grouped else part, terms, pattern)
        if powers is None:
            return None
        # UCUM reads a/b.c as (a/b).c, and people mean a/(b.c).
        if part_index and not is_grouped and sum(bool(term.dimension) for term, _ in powers) > 1:
            return None
        for (dimension, to_base), exponent in powers:
            if to_base.offset or not 1 / _MAX_FACTOR < to_base.factor < _MAX_FACTOR:
                return None
            signed_exponent = -exponent if part_index else exponent
            factor *= to_base.factor**signed_exponent
            dimensions = [dimension] * abs(exponent) if dimension else []
            if dimensions == ["length"] * 3:
                dimensions = ["volume"]
                factor *= 1e3 if signed_exponent > 0 else 1e-3
            (numerator if signed_exponent > 0 else denominator).extend(dimensions)
    if not 1 / _MAX_FACTOR < factor < _MAX_FACTOR:
        return None
    return Unit(tuple(sorted(numerator)), tuple(sorted(denominator)), to_base=Conversion(factor))


def _scan_product(
    text: str, terms: dict[str, _Term], pattern: re.Pattern[str]
) -> list[tuple[_Term, int]] | None:
    """Split a product into terms and their exponents, or return None if any text is left over."""
    powers = []
    position = 0
    while position < len(text):
        if not (match := pattern.match(text, position)):
            return None
        if match["term"]:
            powers.append((terms[match["term"]], int(match["exponent"] or 1)))
        elif match["number"] and position:
            # A number after the start of a product is an exponent that is out of range.
            return None
        else:
            number = 10.0 ** int(match["power"]) if match["power"] else float(match["number"])
            powers.append((_Term(None, Conversion(number)), 1))
        position = match.end()
    return powers


@cache
def _load_terms() -> tuple[dict[str, _Term], re.Pattern[str]]:
    """Return every term by spelling, and a pattern that matches one term or number."""
    spellings, resolved = load_table("unit_spellings"), load_table("unit_terms")
    prefixes = {"": [], **spellings["prefixes"]}
    prefixed: dict[str, _Term] = {}
    unprefixed: dict[str, _Term] = {}
    for dimension, table in spellings["terms"].items():
        for atom, names in table.get("metric", {}).items():
            for prefix, prefix_names in prefixes.items():
                term = _Term(dimension, Conversion(*resolved[dimension][prefix + atom]))
                for start in (prefix, *prefix_names):
                    prefixed |= {(start + name).casefold(): term for name in (atom, *names)}
        for code, names in table.get("other", {}).items():
            term = _Term(dimension, Conversion(*resolved[dimension][code]))
            unprefixed |= {name.casefold(): term for name in (code, *names) if name != "1"}
    terms = prefixed | unprefixed | dict.fromkeys(spellings["annotations"], _Term(None))
    terms |= {name: _Term(None, Conversion(n)) for name, n in spellings["multipliers"].items()}
    longest_first = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
    term_pattern = rf"(?P<term>{longest_first}){_EXPONENT}"
    number_pattern = rf"{_POWER_OF_TEN}(?!\d)|{_NUMBER}(?![\d^])"
    return terms, re.compile(rf"[.*x]?(?:{number_pattern}|{term_pattern})")
