"""The tokens that a model has embeddings for, and the scales of the values that it reads."""

from functools import cached_property
from typing import get_args

from pydantic import BaseModel

from behrt.schema.journey import ENTRY_KINDS, Sex, Smoking
from behrt.timeline.timeline import ENCOUNTER_PHASES

SPECIAL_TOKENS = ("[PAD]", "[CLS]", "[SEP]", "[MASK]", "[NO DIAGNOSIS]", "[UNKNOWN DIAGNOSIS]")
PAD, CLS, SEP, MASK, NO_DIAGNOSIS, UNKNOWN_DIAGNOSIS = range(len(SPECIAL_TOKENS))

_DAY_KNOTS = (0, 0.25, 1, 2, 3, 5, 7, 14, 30, 60, 90, 180, 365, 730, 1825, 3650)
_COUNT_KNOTS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256)
KNOTS: dict[str, tuple[float, ...]] = {
    "age": (0, 1, 2, 5, 10, 14, 18, *range(25, 101, 5)),
    "bmi": (15, 18.5, 22, 25, 30, 35, 40, 50),
    "position": _COUNT_KNOTS,
    "stays": _COUNT_KNOTS,
    "days_ago": _DAY_KNOTS,
    "days_long": _DAY_KNOTS,
    "days_in_stay": _DAY_KNOTS,
    "days_in_icu": _DAY_KNOTS,
    "days_since_discharge": _DAY_KNOTS,
    "days_since_entry": _DAY_KNOTS,
}
"""A numeric feature is embedded by linear interpolation between its two nearest knots."""
CATEGORIES: dict[str, tuple[str, ...]] = {
    "sex": get_args(Sex),
    "smoking": get_args(Smoking),
    "segment": ("a", "b"),
    "type": ("inpatient", "emergency", "outpatient"),
    "moment": ENCOUNTER_PHASES,
    **dict.fromkeys(("primary", "open", "planned", "icu", "latest_stay"), ("yes",)),
    **{f"unknown_{kind}": ("yes",) for kind in ENTRY_KINDS[1:]},
}
DIRECTIONS = ("high", "low", "trend")
"""Each pair of code and unit has one embedding per direction, weighted by the value."""


def make_token_name(*parts: object) -> str:
    return "\t".join(map(str, parts))


CONTEXT_TOKENS = {
    family: [make_token_name(family, member) for member in members]
    for family, members in (KNOTS | CATEGORIES).items()
}


class Vocabulary(BaseModel):
    tokens: list[str] = [
        *SPECIAL_TOKENS,
        *(name for names in CONTEXT_TOKENS.values() for name in names),
    ]
    """A token's index is its id. Codes follow the fixed tokens, in descending frequency."""
    scales: dict[str, tuple[float, float]] = {}
    """The center and spread that normalize the values of each kind, code and unit."""
    patients: dict[str, int] = {}
    """The training patient count of each code, omitted if small enough to identify a patient."""
    shares: dict[str, float] = {}
    """Each context token's relative frequency in its family, over the training examples."""
    open_stay_kinds: list[str] = []
    """The event kinds that the training data contained during open stays."""

    @cached_property
    def ids(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.tokens)}

    def get_code_ids(self, kind: str) -> dict[str, int]:
        """Map the key of each code of `kind` to its token id."""
        parts = ((name.split("\t"), index) for name, index in self.ids.items())
        return {name[1]: index for name, index in parts if name[0] == kind and len(name) == 2}
