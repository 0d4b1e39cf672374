"""The common analytes and vital signs: their codes, descriptions, units and plausible ranges."""

import re
from dataclasses import dataclass, field
from functools import cache, lru_cache

from behrt.terminology.tables import load_table

_BLOOD_SPECIMEN = re.compile(r"\b(in )?(serum or plasma|serum|plasma|whole blood|blood)\b")


@dataclass(frozen=True, eq=False)
class Analyte:
    """One entry of analytes.toml, whose header documents the fields."""

    name: str
    description: str
    unit: str
    range: list[float]
    typical: float | None = None
    other_units: list[str] = field(default_factory=list)
    molar_mass: float | None = None
    valence: int | None = None
    conversions: dict[str, list[float]] = field(default_factory=dict)
    requires_qualifier: bool = False
    same_substance: str | None = None
    loinc: list[str] = field(default_factory=list)
    loinc_variants: dict[str, str] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    mimic_items: list[int] = field(default_factory=list)

    @property
    def known_units(self) -> tuple[str, ...]:
        return (self.unit, *self.other_units)


@cache
def load_analytes() -> dict[str, Analyte]:
    return {name: Analyte(name, **entry) for name, entry in load_table("analytes").items()}


@lru_cache(maxsize=2**14)
def find_analyte(key: str, description: str = "") -> Analyte | None:
    """Return the analyte of a `system:code` key, by code, by local name or by `description`.

    A name must match in full, so "Creatinine, Urine" is not creatinine.
    """
    system, _, code = key.partition(":")
    index = _build_index()
    if system == "loinc":
        return index.get(key)
    if "mimic" in system and (analyte := index.get(f"mimic:{code}")):
        return analyte
    return index.get(_normalize_name(code)) or index.get(_normalize_name(description))


def get_description(key: str) -> str | None:
    """Return a short clinical description of a LOINC key, if the table has it."""
    if not key.startswith("loinc:") or not (analyte := find_analyte(key)):
        return None
    return analyte.loinc_variants.get(key.removeprefix("loinc:"), analyte.description)


def get_equivalent_keys(key: str) -> tuple[str, ...]:
    """Return the other LOINC keys for the same measurement, such as its molar form."""
    analyte = find_analyte(key)
    if not analyte or key not in (f"loinc:{code}" for code in analyte.loinc):
        return ()
    analytes = [analyte]
    if analyte.same_substance:
        analytes.append(load_analytes()[analyte.same_substance])
    keys = (f"loinc:{code}" for entry in analytes for code in entry.loinc)
    return tuple(other for other in keys if other != key)


def _normalize_name(name: str) -> str:
    return re.sub(r"[^\w%#]|_", "", _BLOOD_SPECIMEN.sub("", name.casefold().replace("_", " ")))


@cache
def _build_index() -> dict[str, Analyte]:
    index: dict[str, Analyte] = {}
    for analyte in load_analytes().values():
        keys = [
            *(f"loinc:{code}" for code in (*analyte.loinc, *analyte.loinc_variants)),
            *(f"mimic:{item}" for item in analyte.mimic_items),
            *map(_normalize_name, analyte.names),
        ]
        index |= dict.fromkeys(keys, analyte)
    return index
