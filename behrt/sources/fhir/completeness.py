"""Checks that a directory holds every page of a search, and every file of a bulk export."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from behrt.errors import InputError
from behrt.sources.fhir.bundles import BundleContents, get_link_url, get_total
from behrt.sources.fhir.resources import RESOURCE_MODELS


class Page(NamedTuple):
    """The summary of one Bundle."""

    location: str
    self_url: str | None
    next_url: str | None
    previous_url: str | None
    total: int
    match_count: int
    patient_keys: frozenset[str]
    resource_types: frozenset[str]


def summarize_page(location: str, bundle: dict[str, Any], contents: BundleContents) -> Page:
    return Page(
        location,
        _normalize_url(get_link_url(bundle, "self")),
        _normalize_url(get_link_url(bundle, "next")),
        _normalize_url(get_link_url(bundle, "previous", "prev")),
        get_total(bundle),
        len(contents.match_keys),
        frozenset(filter(None, (entry.patient for entry in contents.entries))),
        frozenset(entry.type for entry in contents.entries),
    )


def check_pages(pages: list[Page]) -> None:
    self_urls = {page.self_url for page in pages} - {None}
    previous_urls = {page.previous_url for page in pages} - {None}
    match_count = sum(page.match_count for page in pages)
    # A page with no `self` link can be matched only by its patients and resource types.
    last_page_types: dict[str | None, set[str]] = defaultdict(set)
    for page in pages:
        if not page.self_url and not page.next_url:
            for patient_key in (None, *page.patient_keys):
                last_page_types[patient_key] |= page.resource_types
    for page in pages:
        is_linked = page.next_url in self_urls or page.self_url in previous_urls
        has_next = not page.next_url or is_linked or _has_last_page(page, last_page_types)
        if not has_next or page.total > match_count:
            raise InputError(
                f"{page.location}: this Bundle is one page of several, and another is missing; "
                "pass a directory with all the pages"
            )


def check_manifests(manifests: Mapping[Path, Any], row_counts: Mapping[str, int]) -> None:
    """Compare the resources that were read with the `output` of Bulk Data manifests."""
    for path, manifest in manifests.items():
        outputs = manifest.get("output") if isinstance(manifest, dict) else None
        expected_counts = Counter[str]()
        for output in filter(dict.__instancecheck__, outputs if isinstance(outputs, list) else ()):
            count = output.get("count")
            expected_counts[str(output.get("type"))] += count if isinstance(count, int) else 1
        for resource_type, expected_count in expected_counts.items():
            row_count = row_counts.get(resource_type, 0)
            if resource_type in RESOURCE_MODELS and row_count < expected_count:
                raise InputError(
                    f"{path}: lists at least {expected_count:,} {resource_type} resources, but "
                    f"the files hold {row_count:,}; download the missing or truncated files"
                )


def check_subjects(
    name: str, subject_counts: Mapping[str, Counter[str | None]], patient_keys: Set[str | None]
) -> None:
    """Reject a resource type that largely joins no Patient. A subset of the Patients is valid."""
    for resource_type, counts in subject_counts.items():
        joined_keys = counts.keys() & patient_keys
        orphan_count = counts.total() - sum(counts[key] for key in joined_keys)
        if 2 * orphan_count > counts.total() and 2 * len(joined_keys) < max(1, len(patient_keys)):
            raise InputError(
                f"{name}: the subject of {orphan_count:,} of {counts.total():,} {resource_type} "
                "resources is no Patient in the data; add the Patients, or correct the references"
            )


def _has_last_page(page: Page, last_page_types: Mapping[str | None, set[str]]) -> bool:
    patient_key = next(iter(page.patient_keys)) if len(page.patient_keys) == 1 else None
    resource_types = last_page_types.get(patient_key, set())
    searched_type = (page.next_url or "").partition("?")[0]
    if searched_type in RESOURCE_MODELS:
        return searched_type in resource_types
    return bool(resource_types)


def _normalize_url(url: str | None) -> str | None:
    """Drop the host, which a proxy may rewrite, and the order and encoding of the query."""
    if url is None:
        return None
    path, _, query = url.partition("?")
    return f"{path.rstrip('/').rpartition('/')[2]}?{sorted(parse_qsl(query, True))}"
