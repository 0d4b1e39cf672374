"""Decompression, splitting and FHIR parsing of request bodies."""

import gzip
import io
import re
import zlib
from collections import Counter
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import NamedTuple

from app.problems import check_content_size
from app.settings import Settings
from app.workers.protocol import RequestBody
from behrt import timestamps
from behrt.errors import FieldError
from behrt.schema.journey import AsOf, Journey, parse_as_of
from behrt.schema.parsing import load_json
from behrt.sources.fhir.bundles import get_link_url, get_total, read_bundle
from behrt.sources.fhir.request import build_chart, convert_chart_to_journey
from behrt.timeline.encounters import STAY_TYPES
from behrt.timeline.live import make_live_journey

_MAX_PART_BYTES = 2**19
_MAX_PART_JOURNEYS = 32


class FhirJourney(NamedTuple):
    journey: Journey
    set_aside: Counter[str]
    bundle_timestamp: date | None = None


def decompress_body(body: RequestBody, max_read_bytes: int) -> bytes:
    """Return the content. Decompression stops one byte after `max_read_bytes`."""
    if not body.is_gzipped:
        return body.content
    try:
        stream = gzip.GzipFile(fileobj=io.BytesIO(body.content))
        content = stream.read(min(max_read_bytes, body.max_bytes) + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise FieldError.for_field("", "The body is not valid gzip") from None
    check_content_size(len(content), body.max_bytes)
    return content


def partition_batch(items: list[bytes]) -> list[list[bytes]]:
    """Group consecutive journeys into parts that workers can score in parallel."""
    parts: list[list[bytes]] = []
    remaining_bytes = 0
    for item in items:
        if len(item) > remaining_bytes or len(parts[-1]) == _MAX_PART_JOURNEYS:
            parts.append([])
            remaining_bytes = _MAX_PART_BYTES
        parts[-1].append(item)
        remaining_bytes -= len(item)
    return parts


def parse_fhir_bundle(content: bytes, as_of: str, settings: Settings) -> FhirJourney:
    """Convert one patient's Bundle. `as_of` is the query parameter, and may be empty."""
    bundle, set_aside = load_json(content), Counter[str]()
    contents = read_bundle(bundle, lambda index: f"entry[{index}].resource")
    if bundle["resourceType"] != "Bundle":
        raise FieldError.for_field("resourceType", "Should be Bundle")
    lacks_matches = get_total(bundle) > len(contents.match_keys) and not contents.is_suppressed
    if lacks_matches or get_link_url(bundle, "next", "previous", "prev"):
        raise FieldError.for_field(
            "link", "This Bundle is one page of several; send the whole record"
        )
    chart = build_chart(contents, settings, settings.site_layout)
    journey = convert_chart_to_journey(chart, set_aside)
    # Only an open stay needs the timestamp, and `select_as_of` reports that it is missing.
    timestamp = None
    with suppress(ValueError):
        timestamp = timestamps.parse_timestamp(bundle.get("timestamp"))
    if as_of:
        prediction_time = _parse_as_of(as_of)
        if prediction_time == "now":
            journey = make_live_journey(journey, datetime.now(UTC))
        else:
            journey = journey.model_copy(update={"as_of": prediction_time})
    elif timestamp and _has_expected_discharge(journey, timestamps.to_latest_instant(timestamp)):
        instant = timestamps.to_latest_instant(timestamp)
        journey = make_live_journey(journey, timestamps.to_datetime(instant))
    return FhirJourney(journey, set_aside, timestamp)


def _has_expected_discharge(journey: Journey, instant: int) -> bool:
    """Return whether a stay has begun by `instant`, and has an end that is still to come."""
    return any(
        timestamps.to_earliest_instant(visit.start)
        <= instant
        < timestamps.to_earliest_instant(visit.end)
        for visit in journey.visits
        if visit.type in STAY_TYPES and visit.end
    )


def _parse_as_of(text: str) -> AsOf:
    try:
        # Query decoding turns the plus sign of a UTC offset into a space.
        return parse_as_of(re.sub(r"^([^T]*T.*) ", r"\1+", text))
    except ValueError as error:
        raise FieldError.for_field("as_of", str(error)) from None
