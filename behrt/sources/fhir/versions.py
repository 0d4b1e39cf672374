"""Selection of the current version of each resource, as in a series of incremental exports."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from behrt.errors import FieldError
from behrt.sources.fhir.bundles import BundleEntry, get_member
from behrt.sources.fhir.datatypes import parse_instant
from behrt.sources.fhir.elements import UnknownModifierError


class CurrentVersions(NamedTuple):
    entries: list[BundleEntry]
    conflicts: list[BundleEntry]
    """Those of `entries` that differ from another copy, with no `meta` to order the two."""


def select_current_versions(
    entries: Iterable[BundleEntry], deletions: Mapping[str, int | None]
) -> CurrentVersions:
    latest: dict[str | int, BundleEntry] = {}
    conflicting_keys = set[str | int]()
    for index, entry in enumerate(entries):
        if entry.key and entry.key in deletions and _is_deleted(entry, deletions[entry.key]):
            continue
        key = entry.key or index
        previous = latest.setdefault(key, entry)
        if previous is entry:
            continue
        order = _compare_versions(entry, previous)
        if order > 0:
            latest[key] = entry
            conflicting_keys.discard(key)
        elif order == 0 and not _has_same_content(entry, previous):
            conflicting_keys.add(key)
    conflicts = [entry for key, entry in latest.items() if key in conflicting_keys]
    return CurrentVersions([*latest.values()], conflicts)


def _get_update_instant(entry: BundleEntry) -> int | None:
    return parse_instant(get_member(entry.resource, "meta", "lastUpdated"))


def _get_version_number(entry: BundleEntry) -> int | None:
    version = str(get_member(entry.resource, "meta", "versionId"))
    return int(version) if version.isdecimal() and len(version) <= 64 else None


def _is_deleted(entry: BundleEntry, deletion_instant: int | None) -> bool:
    """Return False only if this version was created after the deletion."""
    update_instant = _get_update_instant(entry)
    return not (deletion_instant and update_instant and update_instant > deletion_instant)


def _compare_versions(first: BundleEntry, second: BundleEntry) -> int:
    """Return a positive number if `first` is newer, a negative one if `second` is, or else 0."""
    # FHIR does not require `versionId` to increase, so it is only the tiebreaker.
    for get_order in (_get_update_instant, _get_version_number):
        first_order, second_order = get_order(first), get_order(second)
        if first_order is not None and second_order is not None and first_order != second_order:
            return first_order - second_order
    return 0


def _has_same_content(first: BundleEntry, second: BundleEntry) -> bool:
    try:
        return first.resource == second.resource or (
            first.parse_resource() == second.parse_resource()
        )
    except (FieldError, UnknownModifierError):
        return False
