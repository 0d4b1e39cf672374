"""One name for a drug, whatever its dose, form, route, salt or common brand."""

import re
import unicodedata
from functools import cache, lru_cache

from behrt.terminology.tables import load_table

MAX_DRUG_NAME_LENGTH = 512

_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_INSULIN_MIX = re.compile(r"\b(70[/-]30|75[/-]25|50[/-]50)\b")
_NUMBERED_NAME = re.compile(
    r"\b(b|omega|factor|(?<=vitamin )[dk])[ -](\d{1,2})\b(?! ?(%|mc?g|ml|i?u)|[.,]\d)"
)
_APPLICATION_NUMBER = re.compile(r"^a?nda\d+ ")
_HEPARIN_FLUSH = re.compile(r"(?=.*heparin).*\b(flush|lock|dwell)\b")
_DOSE = re.compile(
    r"(?:(?<![a-z\d])|(?<=[a-z]{5}))\.?\d[\d.,:]*+ ?"
    r"(%|(m?c?g|ug|gm|grams?|m?l|meq|mmol|i?u|unt|units?|hrs?|h|hours?|days?|actuat)\b|(?![a-z]))"
)
_INSTRUCTIONS = re.compile(r"(?<=\S) (for|prn|as needed|take|give|apply|inject) .*")
_SEPARATOR = re.compile(r"\bw/|[-/+&;]|\b(?:and|with|in)\b")
_WORD = re.compile(r"[^\W_]+")


@lru_cache(maxsize=2**14)
def normalize_drug_name(name: str) -> str:
    """Return the ingredients of `name`, lower-case, sorted and joined by "-".

    Unrecognized words are kept, so an unfamiliar name stays distinct from every other drug. A name
    with no ingredient, such as a numeric code, is only case-folded.
    """
    folded = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    if len(folded) > MAX_DRUG_NAME_LENGTH:
        return folded
    # A catheter flush is not anticoagulation, and its dose often separates the two words.
    if _HEPARIN_FLUSH.match(folded):
        return "heparin flush"
    text = _APPLICATION_NUMBER.sub("", folded)
    text = text.replace("\N{GREEK SMALL LETTER MU}", "u").replace("'", "").replace("e.r.", "er")
    ingredients = _find_ingredients(_BRACKETED.sub(_keep_modifiers, text))
    return "-".join(ingredients or _find_ingredients(text)) or folded


def _keep_modifiers(match: re.Match[str]) -> str:
    """Reduce bracketed text to the words that identify a different drug, as in "(Lispro)"."""
    return f" {' '.join(w for w in _WORD.findall(match[1]) if w in _load_words('modifiers'))} "


def _find_ingredients(text: str) -> list[str]:
    text = _NUMBERED_NAME.sub(r"\1\2", _INSTRUCTIONS.sub("", " ".join(text.split())))
    synonyms, synonym_pattern = _load_synonyms()
    text = synonym_pattern.sub(lambda match: synonyms[_join_words(match[0])], text)
    if "insulin" in text:
        text = _DOSE.sub(" ", _INSULIN_MIX.sub(" mix ", text)).replace("-", " ")
    # A dose ends an ingredient: "dextrose 5% sodium chloride 0.9%" has two.
    parts = _SEPARATOR.split(_DOSE.sub("/", text))
    ingredients = set(filter(None, map(_normalize_ingredient, parts)))
    # A salt that a dose or a hyphen separated from its drug is no ingredient, unless of a mineral.
    if ingredients.isdisjoint(_load_words("minerals")):
        ingredients = ingredients - _load_words("salts") or ingredients
    ingredients = ingredients - _load_words("carriers") or ingredients
    combination = _load_combinations().get(frozenset(_WORD.findall(" ".join(ingredients))))
    return combination or sorted(ingredients)


def _normalize_ingredient(text: str) -> str:
    abbreviations = load_table("drugs")["abbreviations"]
    words = [
        abbreviations.get(word, word)
        for word in _WORD.findall(text)
        if word not in _load_words("ignored")
    ]
    words = list(dict.fromkeys(words))
    if "insulin" in words:
        types = sorted(set(words) - {"insulin", "human", "zinc"})
        return " ".join(["insulin", *(types or ["regular"] * ("human" in words))])
    salts, minerals = _load_words("salts"), _load_words("minerals")
    if not words or words[0] in salts or words[0] in minerals:
        return " ".join(words)
    return " ".join(word for word in words if word not in salts and word not in minerals)


def _join_words(text: str) -> str:
    return " ".join(_WORD.findall(text))


@cache
def _load_words(name: str) -> frozenset[str]:
    return frozenset(load_table("drugs")[name])


@cache
def _load_synonyms() -> tuple[dict[str, str], re.Pattern[str]]:
    synonyms = {
        _join_words(synonym): name
        for name, name_synonyms in load_table("drugs")["synonyms"].items()
        for synonym in name_synonyms
    }
    longest_first = "|".join(sorted(synonyms, key=len, reverse=True)).replace(" ", "[ ,/.#-]{1,3}")
    return synonyms, re.compile(rf"\b(?:{longest_first})\b")


@cache
def _load_combinations() -> dict[frozenset[str], list[str]]:
    """Return known combinations by their words, to match those written with no separator."""
    names = (name for name in load_table("drugs")["synonyms"] if "-" in name)
    return {frozenset(_WORD.findall(name)): sorted(name.split("-")) for name in names}
