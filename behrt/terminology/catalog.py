"""What is known about codes: the ICD hierarchy, a site's maps and a model's trained codes."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from behrt.terminology.codes import AMBIGUOUS_ICD, ICD9, ICD10
from behrt.terminology.unit_map import UnitRule
from behrt.terminology.values import Scale

ICD10_GROUP = "icd10group"
"""The system of ICD-10-CM's blocks and chapters."""


class SiteMaps(NamedTuple):
    """The contents of a site's --code-map and --unit-map."""

    aliases: dict[str, str] = {}  # noqa: RUF012 - never modified
    unit_rules: tuple[UnitRule, ...] = ()


type TrainedCodes = dict[str, dict[str, dict[str, Scale]]]
"""Value scales by entry kind, key and unit. Keys are in descending order of frequency."""


@dataclass(eq=False)
class Catalog:
    keys: list[str]
    """Every code that has a description. Its 1-based index is its row in the knowledge table."""
    equivalents: dict[str, str]
    """Maps a key of another code system to its ICD-10-CM equivalent."""
    groups: dict[str, list[str]]
    """The block and the chapter of each ICD-10-CM category."""
    aliases: dict[str, str] = field(default_factory=dict)
    """A site's code map, from each local key to the key that replaces it."""
    unit_rules: tuple[UnitRule, ...] = ()
    """A site's unit map. Later rules override earlier ones."""
    trained_codes: TrainedCodes = field(default_factory=dict)
    """The codes and units that entries are converted to. Set by the tokenizer, and not stored."""

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Catalog":
        unit_rules = tuple(UnitRule(*rule) for rule in stored.get("unit_rules", ()))
        return cls(**{**stored, "unit_rules": unit_rules})

    def to_stored(self) -> dict[str, Any]:
        stored: dict[str, Any] = {
            name: getattr(self, name) for name in ("keys", "equivalents", "groups", "aliases")
        }
        if self.unit_rules:
            stored["unit_rules"] = [list(rule) for rule in self.unit_rules]
        return stored

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {key: row for row, key in enumerate(self.keys, start=1)}

    def __contains__(self, key: str) -> bool:
        return key in self._rows

    def with_site_maps(self, site_maps: SiteMaps) -> "Catalog":
        """Return a catalog in which `site_maps` overrides the stored maps."""
        if not any(site_maps):
            return self
        aliases = self.aliases | site_maps.aliases
        new_rules = tuple(
            rule._replace(key=aliases.get(rule.key, rule.key)) for rule in site_maps.unit_rules
        )
        kept_rules = tuple(rule for rule in self.unit_rules if rule not in new_rules)
        return replace(self, aliases=aliases, unit_rules=kept_rules + new_rules)

    def get_knowledge_row(self, key: str) -> int:
        """Return the knowledge row of `key` or of its nearest relative in the catalog, else 0."""
        relatives = (*_iter_key_and_parents(key), *self.get_lineage(key))
        return next(
            (self._rows[candidate] for candidate in relatives if candidate in self._rows), 0
        )

    def get_icd10_equivalent(self, key: str) -> str | None:
        """Return the ICD-10-CM key that `key` or its nearest parent maps to, or None."""
        if key.startswith(f"{ICD10}:"):
            return key
        return next(filter(None, map(self.equivalents.get, _iter_key_and_parents(key))), None)

    @lru_cache(maxsize=2**16)  # noqa: B019 - catalogs live as long as the process
    def get_lineage(self, key: str) -> tuple[str, ...]:
        """Return `key`, then its ICD-10-CM equivalent, parents, block and chapter."""
        lineage = [key]
        if equivalent := self.get_icd10_equivalent(key):
            parents = list(_iter_key_and_parents(equivalent))
            lineage += [parent for parent in parents if parent != key and parent in self._rows]
            lineage += self.groups.get(parents[-1], ())
        return tuple(lineage)

    def select_leaf_codes(self, keys: Collection[str]) -> list[str]:
        """Return the `keys` that are not an ancestor of any other of the `keys`."""
        ancestors = {ancestor for key in keys for ancestor in self.get_lineage(key)[1:]}
        return [key for key in keys if key not in ancestors]

    def resolve_icd_revision(self, key: str) -> str:
        """Assign an ambiguous V or E code to the revision that has the longer prefix match."""
        if not key.startswith(AMBIGUOUS_ICD):
            return key
        icd10_key, icd9_key = (key.replace(AMBIGUOUS_ICD, system) for system in (ICD10, ICD9))
        icd10_length, icd9_length = (
            self._get_match_length(icd10_key),
            self._get_match_length(icd9_key),
        )
        if icd10_length == icd9_length:
            return key if icd10_length else icd10_key
        return icd10_key if icd10_length > icd9_length else icd9_key

    def _get_match_length(self, key: str) -> int:
        longest_match = next(
            (candidate for candidate in _iter_key_and_parents(key) if candidate in self._rows), ":"
        )
        return len(longest_match.partition(":")[2])


def _iter_key_and_parents(key: str) -> Iterator[str]:
    """Yield `key` and then, for an ICD code, each shorter prefix down to the category."""
    yield key
    system, _, code = key.partition(":")
    if system in (ICD9, ICD10):
        category_length = 4 if system == ICD9 and code.startswith("E") else 3
        for length in range(min(len(code) - 1, 7), category_length - 1, -1):
            yield f"{system}:{code[:length]}"
