"""The entries of a Bundle, and what the Bundle says about their completeness."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import ValidationError

from behrt.errors import FieldError, format_path
from behrt.sources.fhir.datatypes import get_resource_key, parse_instant
from behrt.sources.fhir.elements import Resource
from behrt.sources.fhir.resource_types import RESOURCE_TYPES
from behrt.sources.fhir.resources import RESOURCE_MODELS
from behrt.sources.normalization.rows import Origin

_ELEMENT_MEMBERS = {"id", "extension", "fhir_comments"}
_ENTRY_MEMBERS = _ELEMENT_MEMBERS | {"fullUrl", "link", "request", "resource", "response", "search"}
_BUNDLE_MEMBERS = _ELEMENT_MEMBERS | {
    *("resourceType", "meta", "implicitRules", "language", "identifier", "type", "timestamp"),
    *("total", "link", "entry", "signature"),
}
_FAILURE_CODES = ("incomplete", "too-costly", "timeout", "throttled", "transient", "exception")
_SUPPRESSION_CODES = ("suppressed", "forbidden")


class FailedSearchError(FieldError):
    """The server that produced a Bundle reports that it could not return all the resources."""


class BundleEntry(NamedTuple):
    """An unvalidated resource and its location."""

    origin: Origin
    key: str | None
    """`Type/id`, by which other resources refer to this one."""
    resource: dict[str, Any]
    urls: dict[str, str]
    """The resource key of each full URL in the Bundle."""

    @property
    def type(self) -> str:
        return str(self.resource["resourceType"])

    @property
    def patient(self) -> str | None:
        if self.type == "Patient":
            return self.key
        subject = self.resource.get("subject")
        url = subject.get("reference") if isinstance(subject, dict) else None
        return self.urls.get(url) or get_resource_key(url) if isinstance(url, str) else None

    def parse_resource(self) -> Resource:
        """Validate the resource. Raises `FieldError` or `UnknownModifierError`."""
        try:
            return RESOURCE_MODELS[self.type].model_validate(self.resource, context=self.urls)
        except ValidationError as error:
            raise FieldError.from_validation_error(error) from None


@dataclass
class BundleContents:
    entries: list[BundleEntry] = field(default_factory=list)
    deletions: dict[str, int | None] = field(default_factory=dict)
    """The instant at which each resource key was deleted, if it is stated."""
    match_keys: set[object] = field(default_factory=set)
    """The distinct entries that count towards the `total` of a search."""
    is_suppressed: bool = False
    """Whether the server's access policy removed resources."""

    def extend(self, other: "BundleContents") -> None:
        self.entries += other.entries
        self.deletions |= other.deletions
        self.match_keys |= other.match_keys
        self.is_suppressed |= other.is_suppressed


def read_bundle(document: Any, make_origin: Callable[[int | None], Origin]) -> BundleContents:
    """Read the entries of a Bundle, or any other resource as a single entry.

    `make_origin` receives the entry's index, or None for a single resource.
    """
    contents, urls = BundleContents(), dict[str, str]()

    def add_resource(resource: Any, raw_entry: dict[str, Any], index: int | None) -> None:
        resource_type = _get_resource_type(resource, index)
        if resource_type == "Bundle":
            raise FieldError.for_field(
                _format_resource_path(index), "Put a nested Bundle's entries in this one"
            )
        url = raw_entry.get("fullUrl") if isinstance(raw_entry.get("fullUrl"), str) else None
        if (key := _resolve_resource_key(resource, url)) and url:
            urls[url] = key
        contents.entries.append(BundleEntry(make_origin(index), key, resource, urls))
        if resource_type == "OperationOutcome":
            contents.is_suppressed |= _check_outcome(resource, index)
        elif "search" not in raw_entry or get_member(raw_entry, "search", "mode") != "include":
            contents.match_keys.add(key or object())

    if _get_resource_type(document, None) != "Bundle":
        add_resource(document, {}, None)
        return contents
    _check_members(document, _BUNDLE_MEMBERS)
    raw_entries = document.get("entry") or []
    if not isinstance(raw_entries, list) or not all(map(dict.__instancecheck__, raw_entries)):
        raise FieldError.for_field("entry", "Input should be an array of objects")
    for index, raw_entry in enumerate(raw_entries):
        _check_members(raw_entry, _ENTRY_MEMBERS, "entry", index)
        if get_member(raw_entry, "request", "method") == "DELETE":
            key = get_resource_key(str(get_member(raw_entry, "request", "url")))
            contents.deletions[key] = _get_deletion_instant(raw_entry, document)
            contents.match_keys.add(key)
            continue
        status = get_member(raw_entry, "response", "status")
        if status and not str(status).startswith("2"):
            raise FailedSearchError.for_field(
                f"entry[{index}].response.status",
                "This request failed, so the record is incomplete; repeat it",
            )
        if (resource := raw_entry.get("resource")) is not None:
            add_resource(resource, raw_entry, index)
    return contents


def get_member(element: dict[str, Any], parent_name: str, name: str) -> Any:
    """Return `element[parent_name][name]`, or None if the unvalidated `element` has none."""
    parent = element.get(parent_name)
    return parent.get(name) if isinstance(parent, dict) else None


def get_link_url(bundle: Any, *relations: str) -> str | None:
    links = bundle.get("link") if isinstance(bundle, dict) else None
    for link in links if isinstance(links, list) else ():
        if isinstance(link, dict) and link.get("relation") in relations:
            return str(link.get("url"))
    return None


def get_total(bundle: dict[str, Any]) -> int:
    """Return the number of matches that a search reports over all its pages, or 0."""
    total = bundle.get("total")
    return total if isinstance(total, int) else 0


def _check_members(element: dict[str, Any], valid_members: set[str], *path: str | int) -> None:
    if valid_members.issuperset(element):
        return
    for name, value in element.items():
        if value and name.removeprefix("_") not in valid_members:
            raise FieldError.for_field(
                format_path((*path, name)),
                "Not a supported member of a FHIR R4 Bundle; correct its spelling or remove it",
            )


def _check_outcome(outcome: dict[str, Any], index: int | None) -> bool:
    """Return whether results were suppressed. Raises `FailedSearchError` for a failure."""
    issues, is_suppressed = outcome.get("issue"), False
    for issue in filter(dict.__instancecheck__, issues if isinstance(issues, list) else ()):
        if issue.get("code") in _SUPPRESSION_CODES:
            is_suppressed = True
        elif issue.get("code") in _FAILURE_CODES or issue.get("severity") in ("error", "fatal"):
            raise FailedSearchError.for_field(
                _format_resource_path(index),
                "This OperationOutcome reports a failed search or export, so the record is "
                "incomplete; repeat the request",
            )
    return is_suppressed


def _get_deletion_instant(raw_entry: dict[str, Any], bundle: dict[str, Any]) -> int | None:
    return parse_instant(
        get_member(raw_entry, "response", "lastModified")
        or get_member(bundle, "meta", "lastUpdated")
        or bundle.get("timestamp")
    )


def _format_resource_path(index: int | None) -> str:
    return "" if index is None else f"entry[{index}].resource"


def _get_resource_type(resource: Any, index: int | None) -> str:
    resource_type = resource.get("resourceType") if isinstance(resource, dict) else None
    if not isinstance(resource_type, str):
        message = "A FHIR resource is an object with this field"
    elif resource_type not in RESOURCE_TYPES:
        message = "Not a resource type of FHIR R4; correct its spelling"
    else:
        return resource_type
    raise FieldError.for_field(f"{_format_resource_path(index)}.resourceType".lstrip("."), message)


def _resolve_resource_key(resource: dict[str, Any], url: str | None) -> str | None:
    """Return the resource's key. A missing id, as in a transaction, is set from `url`."""
    if url and not resource.get("id"):
        resource["id"] = url.replace(":", "/").rpartition("/")[2]
    return f"{resource['resourceType']}/{resource['id']}" if resource.get("id") else None
